use crate::support::*;
use rangebase_tests::{command, rangebase, run};

#[tokio::test]
async fn a_script_runs_until_its_first_failure() {
    let db = with_table("t f").await;
    let script = "\u{feff}# a comment\r\nput t a\\x00 f:q 'two words'\n\nrangebase get t a\\x00 --raw\nget nope r\nput t b f:q v\n";
    let output = db.feed("shell", script).await;
    assert_eq!(output.stdout, "two words");
    assert!(output.failed().starts_with("error: line 5: "));
    assert_eq!(db.feed("shell --format json", "count t\nexit\nnonsense\n").await.ok(), "{\"rows\":1}\n");
    assert!(db.feed("shell", "help scan").await.ok().contains("--keys-only"));
    assert_eq!(db.feed("shell", "standalone --data x").await.code, Some(2));
}

#[tokio::test]
async fn completion_scripts_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(rangebase(&["completions", shell]), b"").await.ok();
        assert!(script.contains("decommission") && script.contains("keys-only"), "{shell}");
    }
    let script = run(rangebase(&["completions", "bash"]), b"").await.ok();
    let ask = "COMP_WORDS=(rangebase scan --rev); COMP_CWORD=2; _rangebase rangebase --rev scan; echo $COMPREPLY";
    assert_eq!(run(command("bash"), format!("{script}\n{ask}\n").as_bytes()).await.ok(), "--reverse\n");
}

/// util-linux's `script` provides the terminal.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_prompt_completes_asks_survives_errors_and_keeps_history() {
    use rangebase_tests::{Process, binary, wait_until};
    use std::io::Write;

    let db = with_table("visitors info").await;
    let (keyboard, mut keys) = std::io::pipe().unwrap();
    let mut terminal = command("script");
    terminal.args(["-qefc", "exec \"$RANGEBASE\" shell --timeout 60s", "/dev/null"]).stdin(keyboard);
    terminal.env("RANGEBASE", binary()).env("RANGEBASE_CLUSTER", db.address()).env("TERM", "xterm");
    terminal.env("RANGEBASE_HISTORY", db.folder().join("history"));
    let mut shell = Process::spawn(&mut terminal, &db.folder().join("screen"));

    let mut seen = 0;
    let mut answer = async |prompt: &str, typed: &str| {
        let shown = |screen: Vec<u8>| String::from_utf8_lossy(&screen[seen..]).contains(prompt);
        wait_until(prompt, async || shown(db.load("screen"))).await;
        seen = db.load("screen").len();
        keys.write_all(typed.as_bytes()).unwrap();
    };
    // The line editor turns on bracketed paste each time it starts to read.
    let ready = "\x1b[?2004h";
    answer(ready, "pu\tvis\tann in\tcity Oslo\r").await;
    answer(ready, "nonsense\r").await;
    answer(ready, "drop visitors\r").await;
    answer("Go ahead? [y/N]", "n\r").await;
    answer(ready, "truncate visitors\r").await;
    assert_eq!(db.cells("scan visitors").await, ["ann info:city=Oslo"]);
    answer("Go ahead? [y/N]", "y\r").await;
    answer(ready, "\x04").await;
    wait_until("the shell to end", async || shell.exit_status().is_some()).await;
    assert!(shell.exit_status().unwrap().success());
    assert_eq!(db.keys("scan visitors").await, "");
    assert!(String::from_utf8(db.load("history")).unwrap().contains("put visitors ann info:city Oslo\nnonsense\n"));
}
