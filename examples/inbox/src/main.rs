//! The inbox on the command line. `RANGEBASE_CLUSTER` names the masters, and `RUST_LOG=debug` shows what the client does.

use inbox::{Inbox, Message};
use rangebase_client::Client;
use std::error::Error;
use std::process::ExitCode;
use std::time::UNIX_EPOCH;
use tracing_subscriber::EnvFilter;

const USAGE: &str = "usage: inbox send FROM TO THREAD_NUMBER TEXT | inbox list USER [PAGE_TOKEN]";
const PAGE_SIZE: u64 = 10;

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_env_filter(EnvFilter::from_default_env()).with_writer(std::io::stderr).init();
    let Err(error) = run(&std::env::args().skip(1).collect::<Vec<_>>()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn run(words: &[String]) -> Result<(), Box<dyn Error>> {
    let masters = std::env::var("RANGEBASE_CLUSTER").unwrap_or_else(|_| "127.0.0.1:7460".to_owned());
    let open = async || Inbox::open(&Client::connect(&masters).await?).await;
    match words {
        [command, from, to, thread, text] if command == "send" => {
            let (thread, now) = (thread.parse().map_err(|_| USAGE)?, UNIX_EPOCH.elapsed()?);
            let (id, sent_ms) = (now.subsec_nanos().into(), now.as_millis().try_into()?);
            let message = Message { to: to.clone(), thread, id, sent_ms, from: from.clone(), text: text.clone() };
            open().await?.deliver(&message).await?;
        }
        [command, user, token @ ..] if command == "list" && token.len() <= 1 => {
            let (after, inbox) = (token.first().map(|token| token.parse()).transpose()?, open().await?);
            let (threads, next) = inbox.threads(user, PAGE_SIZE, after).await?;
            println!("{} unread", inbox.unread(user).await?);
            for thread in threads {
                println!("thread {}: {} unread, last from {:?}", thread.id, thread.unread, thread.from);
            }
            next.inspect(|token| println!("next page: {token}"));
        }
        _ => return Err(USAGE.into()),
    }
    Ok(())
}
