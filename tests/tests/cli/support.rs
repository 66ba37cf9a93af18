use rangebase_tests::{Cluster, Output, run};
use serde_json::Value;

/// Short forms for tests. A `line` is split at its spaces.
pub trait Shorthand {
    async fn run(&self, line: &str) -> Output;
    async fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Output;
    async fn json(&self, line: &str) -> Vec<Value>;
    /// What a `get` or `scan` finds, as `ROW COLUMN=VALUE`.
    async fn cells(&self, line: &str) -> Vec<String>;
    /// The row keys that a `scan` finds, with spaces between them.
    async fn keys(&self, line: &str) -> String;
    /// Writes a file into the folder that commands run in.
    fn save(&self, name: &str, content: impl AsRef<[u8]>);
    fn load(&self, name: &str) -> Vec<u8>;
}

impl Shorthand for Cluster {
    async fn run(&self, line: &str) -> Output {
        self.feed(line, "").await
    }

    async fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Output {
        let mut command = self.command(&words(line));
        command.current_dir(self.folder());
        run(command, input.as_ref()).await
    }

    async fn json(&self, line: &str) -> Vec<Value> {
        self.run(&format!("{line} --format json")).await.json()
    }

    async fn cells(&self, line: &str) -> Vec<String> {
        let of_row = |row: &Value| {
            let cell =
                |cell: &Value| format!("{} {}={}", text(&row["row"]), text(&cell["column"]), text(&cell["value"]));
            row["cells"].as_array().unwrap().iter().map(cell).collect::<Vec<_>>()
        };
        self.json(line).await.iter().flat_map(of_row).collect()
    }

    async fn keys(&self, line: &str) -> String {
        self.json(line).await.iter().map(|row| text(&row["row"])).collect::<Vec<_>>().join(" ")
    }

    fn save(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder().join(name), content).unwrap();
    }

    fn load(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.folder().join(name)).unwrap()
    }
}

pub fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// A standalone server with a table made by `create ARGUMENTS`.
pub async fn with_table(arguments: &str) -> Cluster {
    let cluster = Cluster::standalone().await;
    cluster.run(&format!("create {arguments}")).await.ok();
    cluster
}

/// A CSV of `rows` rows, `row00000` onwards, each with a value of `value_bytes`.
pub fn numbered_csv(rows: usize, value_bytes: usize) -> String {
    let lines = (0..rows).map(|row| format!("row{row:05},{row:0>value_bytes$}\n"));
    std::iter::once("id,v\n".to_owned()).chain(lines).collect()
}

/// Asserts a failure that prints nothing but one line, which has all of `parts`.
#[track_caller]
pub fn assert_refused(output: Output, code: i32, parts: &[&str]) {
    let Output { stdout, stderr, .. } = &output;
    assert!(output.code == Some(code) && stdout.is_empty() && stderr.lines().count() == 1, "{output:?}");
    assert!(stderr.starts_with("error: ") && parts.iter().all(|part| stderr.contains(part)), "{parts:?} in {output:?}");
}
