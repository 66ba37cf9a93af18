//! Who is calling, and with which rights. Only the SHA-256 of each token is kept, and compared in constant time.

use crate::config::{Config, Token};
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use rangebase_proto::net::Rights;
use rangebase_proto::{Code, Error};
use sha2::{Digest, Sha256};
use std::ops::RangeInclusive;
use std::path::Path;
use subtle::ConstantTimeEq;

/// Short tokens can be guessed; long ones do not fit a header.
const TOKEN_CHARACTERS: RangeInclusive<usize> = 16..=4096;

/// Someone who holds a token.
struct Holder {
    name: String,
    /// In lower-case hexadecimal.
    sha256: String,
    rights: Rights,
}

/// The tokens that a server accepts. With none, everybody is an administrator.
///
/// `load` reads files, at the start. After that it never changes, and the tasks of all calls read it without blocking.
#[derive(Default)]
pub struct Access {
    holders: Vec<Holder>,
    /// The token that this server shows when it calls others.
    pub server_token: Option<String>,
    /// Health and readiness probes need no token.
    pub open_probes: bool,
}

impl Access {
    pub fn load(config: &Config, standalone: bool) -> Result<Self> {
        let Some(auth) = &config.auth else { return Ok(Self::default()) };
        let server_token = match &auth.server_token_file {
            Some(path) => read_token(config, path, "the server token")?,
            None if standalone && auth.tokens.is_empty() => bail!("[auth] names no token, so nobody could connect"),
            // A standalone server calls only itself, so nobody else needs to know this token.
            None if standalone => format!("{:032x}", rand::random::<u128>()),
            None => bail!("[auth] needs server_token_file, the token that the servers show each other"),
        };
        let mut holders =
            vec![Holder { name: "server_token_file".to_owned(), sha256: digest(&server_token), rights: Rights::Admin }];
        for token in &auth.tokens {
            let holder = Holder::load(config, token)?;
            if let Some(twin) = holders.iter().find(|other| other.sha256 == holder.sha256) {
                bail!("'{}' and '{}' have the same token: give each its own", twin.name, holder.name);
            }
            holders.push(holder);
        }
        Ok(Self { holders, server_token: Some(server_token), open_probes: auth.open_probes })
    }

    /// The caller's rights, if they are at least `needed`.
    pub fn admit(&self, headers: &HeaderMap, needed: Rights) -> Result<Rights, Error> {
        if self.holders.is_empty() {
            return Ok(Rights::Admin);
        }
        let refuse = |reason: &'static str, error: Error| {
            metrics::counter!("rangebase_access_refused_total", "reason" => reason).increment(1);
            error
        };
        let Some(token) = presented_token(headers) else {
            return Err(refuse("no_token", Error::new(Code::Unauthenticated, "this cluster needs an access token")));
        };
        let sha256 = digest(&token);
        let Some(holder) = self.holders.iter().find(|holder| holder.sha256.as_bytes().ct_eq(sha256.as_bytes()).into())
        else {
            return Err(refuse("wrong_token", Error::new(Code::Unauthenticated, "the access token is not valid here")));
        };
        holder.rights.require(needed).map_err(|error| refuse("too_few_rights", error))?;
        Ok(holder.rights)
    }
}

impl Holder {
    fn load(config: &Config, token: &Token) -> Result<Self> {
        let name = token.name.escape_debug().to_string();
        let sha256 = match (&token.token_file, &token.sha256) {
            (Some(path), None) => digest(&read_token(config, path, &format!("the token '{name}'"))?),
            (None, Some(hex)) => Some(hex.trim().to_ascii_lowercase())
                .filter(|hex| hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
                .with_context(|| format!("the sha256 of the token '{name}' must be 64 hexadecimal digits"))?,
            _ => bail!("the token '{name}' needs either token_file or sha256"),
        };
        // A script that hashes an unset variable gets this digest, and anybody could show its token.
        ensure!(sha256 != digest(""), "the sha256 of the token '{name}' is that of an empty text");
        Ok(Self { name, sha256, rights: token.rights.into() })
    }
}

/// Whether clients may call this gRPC path. Any other, known today or not, is for servers alone.
pub fn is_for_clients(path: &str) -> bool {
    path.starts_with("/rangebase.v1.") || path.starts_with("/grpc.")
}

fn read_token(config: &Config, path: &Path, subject: &str) -> Result<String> {
    let token = config.read(path, subject)?.trim().to_owned();
    ensure!(
        TOKEN_CHARACTERS.contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{subject} in {} must be one word of {} to {} ASCII characters; `openssl rand -hex 32` makes one",
        path.display(),
        TOKEN_CHARACTERS.start(),
        TOKEN_CHARACTERS.end()
    );
    Ok(token)
}

fn digest(token: &str) -> String {
    format!("{:x}", Sha256::digest(token))
}

/// A bearer token, or the password that a browser asked its user for.
fn presented_token(headers: &HeaderMap) -> Option<String> {
    let (scheme, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().to_owned()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(credentials.trim()).ok()?;
            Some(str::from_utf8(&pair).ok()?.split_once(':')?.1.trim().to_owned())
        }
        _ => None,
    }
}
