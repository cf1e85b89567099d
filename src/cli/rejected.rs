use anyhow::Result;
use serde::Serialize;

use super::client::{self, Client, Paging};
use super::filters::{Period, one_of};
use super::terminal::{Column, counted};
use crate::event::Reason;

const COLUMNS: &[Column] =
    &[("ID", "id"), ("REJECTED", "rejectedAt"), ("REASON", "reason"), ("DETAIL", "detail"), ("BODY", "body")];

/// See the messages that could not be read as events, and try them again
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fanhook rejected list --reason no_owner")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    client: client::Options,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List rejected messages, newest first
    #[command(after_help = "Example:\n  fanhook rejected list --limit 1 --json | jq -r .body | fanhook explain -")]
    List {
        #[command(flatten)]
        search: Search,
        #[command(flatten)]
        paging: Paging,
    },
    /// Read them again under the daemon's present settings
    #[command(after_help = "Example:\n  fanhook rejected retry --reason no_owner --dry-run")]
    Retry(Retry),
}

#[derive(clap::Args, Serialize)]
struct Search {
    /// Only those rejected for this reason
    #[arg(long, value_parser = one_of(Reason::ALL, Reason::as_str), ignore_case = true)]
    reason: Option<Reason>,
    #[command(flatten)]
    #[serde(flatten)]
    period: Period,
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
struct Retry {
    /// Only these, separated by commas
    #[arg(long, value_delimiter = ',')]
    ids: Option<Vec<uuid::Uuid>>,
    #[command(flatten)]
    #[serde(flatten)]
    search: Search,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let client = Client::new(args.client)?;
    let admin = client.across_owners()?;
    match args.verb {
        Verb::List { search, paging } => admin.list("rejected", client::fields(&search)?, paging, COLUMNS).await,
        Verb::Retry(retry) => {
            let reply = admin.post("rejected/retry", &client::fields(&retry)?).await?;
            let messages = counted(reply.count("count"), "message");
            let (recovered, left) = (reply.count("recovered"), reply.count("stillRejected"));
            let sentence = if retry.dry_run {
                format!("Would retry {messages}.")
            } else {
                format!("Recovered {recovered} of {messages}; {left} still rejected.")
            };
            admin.output.outcome(sentence, &reply)
        }
    }
}
