//! Where a backup lives: a folder, or a path in an S3 bucket.

use crate::values::usage;
use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use clap::Args;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use url::Url;

const S3_RETRIES: usize = 8;
const S3_RETRY_TIME: Duration = Duration::from_secs(120);
/// A part must get through in this time, even on a slow line.
const S3_REQUEST_TIME: &str = "5m";

#[derive(Args)]
#[command(next_help_heading = "S3, which also reads AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION")]
pub struct S3Options {
    /// An S3 server other than Amazon's, such as https://s3.example.com [default: AWS_ENDPOINT_URL]
    #[arg(long, value_name = "URL")]
    s3_endpoint: Option<String>,
    /// Take credentials from the role of this instance, container or pod
    #[arg(long)]
    s3_role: bool,
}

#[derive(Clone)]
pub struct Location {
    store: Arc<dyn ObjectStore>,
    /// Set for a local one, whose files `object_store` does not sync.
    folder: Option<PathBuf>,
}

impl Location {
    /// With `create`, a missing folder is made.
    pub fn open(url: &str, s3: &S3Options, create: bool) -> Result<Self> {
        let folder = match url.split_once("://") {
            None if url.is_empty() => return Err(usage("the location is empty: write a folder or s3://BUCKET/PATH")),
            None => PathBuf::from(url),
            Some(("file", _)) => Url::parse(url)
                .ok()
                .and_then(|url| url.to_file_path().ok())
                .ok_or_else(|| usage(format!("'{url}' is not a file URL: write file:///absolute/path")))?,
            Some(("s3" | "s3a", rest)) => return Ok(Self { store: bucket(rest, s3)?, folder: None }),
            Some((scheme, _)) => {
                return Err(usage(format!("{scheme}:// is not known: write a folder or s3://BUCKET/PATH")));
            }
        };
        if create {
            std::fs::create_dir_all(&folder)
                .with_context(|| format!("cannot create the folder {}", folder.display()))?;
        }
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        let folder = folder.canonicalize()?;
        let store = LocalFileSystem::new_with_prefix(&folder)?.with_automatic_cleanup(true);
        Ok(Self { store: Arc::new(store), folder: Some(folder) })
    }

    pub async fn exists(&self, path: &str) -> Result<bool> {
        match self.store.head(&Path::parse(path)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => found.map(|_| true).map_err(in_one_line),
        }
    }

    /// `None` if there is no such object.
    pub async fn read(&self, path: &str, most_bytes: u64) -> Result<Option<Bytes>> {
        let object = match self.store.get(&Path::parse(path)?).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(in_one_line)?,
        };
        ensure!(
            object.meta.size <= most_bytes,
            "{path} has {} bytes, and should have {most_bytes} at most",
            object.meta.size
        );
        object.bytes().await.map(Some).map_err(in_one_line)
    }

    /// Returns once it is durable.
    pub async fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.store.put(&Path::parse(path)?, bytes.into()).await.map_err(in_one_line)?;
        let Some(folder) = &self.folder else { return Ok(()) };
        // The file, and the folders up to the one that holds the backup's own.
        let (file, levels) = (folder.join(path), path.split('/').count() + 1);
        let sync = move || file.ancestors().take(levels).try_for_each(|path| std::fs::File::open(path)?.sync_all());
        Ok(tokio::task::spawn_blocking(sync).await??)
    }

    pub async fn remove(&self, path: &str) -> Result<()> {
        self.store.delete(&Path::parse(path)?).await.map_err(in_one_line)
    }
}

/// The library's messages end in the server's whole answer, which is XML or a proxy's page.
fn in_one_line(error: object_store::Error) -> anyhow::Error {
    let text = error.to_string();
    let Some((request, answer)) = text.split_once(": <") else { return error.into() };
    let element = |tag| Some(answer.split_once(tag)?.1.split_once('<')?.0.replace('\n', " "));
    let status = request.rsplit_once("status code: ").map_or(request, |(_, status)| status);
    let details: String =
        ["<Code>", "<Message>"].into_iter().filter_map(element).map(|text| format!(": {text}")).collect();
    anyhow!("the S3 server answered {status}{details}")
}

fn bucket(bucket_and_path: &str, options: &S3Options) -> Result<Arc<dyn ObjectStore>> {
    let (bucket, path) = bucket_and_path.split_once('/').unwrap_or((bucket_and_path, ""));
    if bucket.is_empty() || !bucket.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter)) {
        return Err(usage(format!("'{bucket}' is not a bucket's name: write s3://BUCKET/PATH")));
    }
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), S3_REQUEST_TIME)
        .with_retry(RetryConfig { max_retries: S3_RETRIES, retry_timeout: S3_RETRY_TIME, ..Default::default() });
    // Without keys the library asks the instance metadata service, which off EC2 is a long wait and an obscure error.
    ensure!(
        options.s3_role || builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_some(),
        "S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or pass --s3-role"
    );
    if let Some(endpoint) = options.s3_endpoint.clone().or(builder.get_config_value(&AmazonS3ConfigKey::Endpoint)) {
        let url = Url::parse(&endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| usage(format!("'{endpoint}' is not an S3 endpoint: write https://HOST[:PORT]")))?;
        builder = builder.with_endpoint(url.as_str().trim_end_matches('/')).with_allow_http(url.scheme() == "http");
    }
    Ok(Arc::new(PrefixStore::new(builder.build()?, Path::parse(path)?)))
}
