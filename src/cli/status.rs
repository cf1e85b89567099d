use anyhow::Result;

use super::client::{self, Client};
use super::terminal::{self, Column};

const REPLICA_COLUMNS: &[Column] = &[("REPLICA", "id"), ("LANES", "lanes"), ("STARTED", "startedAt")];
const QUEUE_COLUMNS: &[Column] = &[("QUEUE", "name"), ("LAST POLLED", "lastPolledAt")];

/// Show the backlog, the dead letters, the replicas and the queues
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fanhook status --json | jq .oldestDueSeconds")]
pub struct Args {
    #[command(flatten)]
    client: client::Options,
}

pub async fn run(args: Args) -> Result<()> {
    let client = Client::new(args.client)?;
    if client.has_owner() {
        return client.output.item(&client.read("stats").await?.get("deliveries").unwrap_or_default());
    }
    let status = client.read("status").await?;
    if client.output.json {
        return terminal::print_json(status.as_str());
    }
    let oldest_due = status.text("oldestDueSeconds").parse::<f64>().unwrap_or_default();
    terminal::print_fields([
        ("Version", status.text("version")),
        ("Deliveries waiting", status.text("waiting")),
        ("Longest overdue", format!("{oldest_due:.0} s")),
        ("Dead letters", status.text("deadLetters")),
        ("Not yet in the DLQ", status.text("dlqUnpublished")),
        ("Rejected messages", status.text("rejected")),
    ])?;
    terminal::print("")?;
    client.output.list("replica is dispatching", REPLICA_COLUMNS, &status.list("replicas"))?;
    terminal::print("")?;
    client.output.list("queue has been polled", QUEUE_COLUMNS, &status.list("queues"))
}
