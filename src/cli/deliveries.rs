use anyhow::Result;
use serde_json::json;
use uuid::Uuid;

use super::client::{self, Client, Paging};
use super::filters::{Filters, one_of};
use super::json::Json;
use super::terminal::{self, Column, counted};
use crate::delivery::Status;

const COLUMNS: &[Column] = &[
    ("ID", "id"),
    ("CREATED", "createdAt"),
    ("OWNER", "ownerId"),
    ("TYPE", "eventType"),
    ("STATUS", "status"),
    ("ATTEMPTS", "attempts"),
    ("CODE", "lastStatusCode"),
    ("LAST ERROR", "lastError"),
];

const ATTEMPT_COLUMNS: &[Column] = &[
    ("ATTEMPT", "number"),
    ("AT", "attemptedAt"),
    ("MS", "durationMs"),
    ("CODE", "statusCode"),
    ("ERROR", "error"),
    ("REPLY", "responseBody"),
];

const SUMMARY_COLUMNS: &[Column] = &[
    ("COUNT", "count"),
    ("SUBSCRIPTION", "subscriptionId"),
    ("OWNER", "ownerId"),
    ("HOST", "host"),
    ("REASON", "reason"),
    ("CODE", "statusCode"),
    ("NEWEST", "newestAt"),
    ("LAST ERROR", "lastError"),
];

/// Look into deliveries and their attempts, and replay them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fanhook deliveries list --owner alice --status retrying")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    client: client::Options,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List deliveries, newest first
    #[command(after_help = "Example:\n  fanhook deliveries list --status dead_letter --since 2h")]
    List {
        /// Only those with this status
        #[arg(long, value_parser = one_of(Status::ALL, Status::as_str), ignore_case = true)]
        status: Option<Status>,
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        filters: Filters,
    },
    /// Show one in full, with its attempts
    #[command(alias = "get", after_help = "Example:\n  fanhook deliveries show $ID")]
    Show { id: Uuid },
    /// List a delivery's attempts
    #[command(after_help = "Example:\n  fanhook deliveries attempts $ID --json")]
    Attempts { id: Uuid },
    /// Count deliveries by status
    #[command(after_help = "Example:\n  fanhook deliveries stats --owner alice")]
    Stats,
    /// Send a finished delivery again, under the same id
    #[command(after_help = "Example:\n  fanhook deliveries replay $ID")]
    Replay { id: Uuid },
    /// Count the database's dead letters by subscription and cause
    #[command(after_help = "Example:\n  fanhook deliveries summary --dead-since 1h")]
    Summary(Filters),
    /// Replay dead letters in the database alone; with a DLQ, use `dlq replay`
    #[command(after_help = "Example:\n  fanhook deliveries replay-dead --subscription $ID --dry-run")]
    ReplayDead(Selection),
    /// Give up on dead letters in the database alone; with a DLQ, use `dlq discard`
    #[command(after_help = "Example:\n  fanhook deliveries discard-dead --reason gone --yes")]
    DiscardDead(Selection),
}

/// Dead letters to act on. With no filter, all of them.
#[derive(clap::Args)]
pub struct Selection {
    /// Only count them
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub filters: Filters,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Resolution {
    Replay,
    Discard,
}

pub async fn run(args: Args) -> Result<()> {
    let client = Client::new(args.client)?;
    let (resolution, selection) = match args.verb {
        Verb::List { status, paging, filters } => {
            let mut query = client::fields(&filters)?;
            query.extend(status.map(|status| ("status".into(), status.as_str().into())));
            return client.list("deliveries", query, paging, COLUMNS).await;
        }
        Verb::Show { id } => return show(&client, id).await,
        Verb::Attempts { id } => return print_attempts(&client, &attempts(&client, id).await?),
        Verb::Stats => return client.output.item(&client.read("stats").await?.get("deliveries").unwrap_or_default()),
        Verb::Replay { id } => {
            let delivery = client.post(&format!("deliveries/{id}/replay"), &json!({})).await?;
            return client
                .output
                .outcome(format!("Queued. To see how it went: fanhook deliveries show {id}"), &delivery);
        }
        Verb::Summary(filters) => {
            let summary = client.get("dead-letters/summary", &client::fields(&filters)?).await?;
            return client.output.list("dead letters", SUMMARY_COLUMNS, &summary.list("groups"));
        }
        Verb::ReplayDead(selection) => (Resolution::Replay, selection),
        Verb::DiscardDead(selection) => (Resolution::Discard, selection),
    };
    let count = selection.resolve(&client, resolution).await?;
    client.output.outcome(selection.sentence(resolution, count), &json!({"count": count, "dryRun": selection.dry_run}))
}

async fn show(client: &Client, id: Uuid) -> Result<()> {
    client.output.item(&client.read(&format!("deliveries/{id}")).await?)?;
    if client.output.json {
        return Ok(());
    }
    terminal::print("")?;
    print_attempts(client, &attempts(client, id).await?)
}

pub async fn attempts(client: &Client, delivery_id: impl std::fmt::Display) -> Result<Vec<Json>> {
    Ok(client.read(&format!("deliveries/{delivery_id}/attempts")).await?.list("attempts"))
}

pub fn print_attempts(client: &Client, attempts: &[Json]) -> Result<()> {
    client.output.list("attempts yet", ATTEMPT_COLUMNS, attempts)
}

impl Selection {
    /// Replays or discards them in the database, and says how many.
    pub async fn resolve(&self, client: &Client, resolution: Resolution) -> Result<u64> {
        let call = async |verb: &str, dry_run: bool| {
            let mut body = client::fields(&self.filters)?;
            body.insert("dryRun".into(), dry_run.into());
            anyhow::Ok(client.post(&format!("dead-letters/{verb}"), &body).await?.count("count"))
        };
        let all = call("discard", true).await?;
        match resolution {
            Resolution::Replay => {
                let replayed = call("replay", self.dry_run).await?;
                if all > replayed {
                    let left = counted(all - replayed, "dead letter");
                    terminal::note(format!("Left: {left}. Those of deleted subscriptions can only be discarded."));
                }
                Ok(replayed)
            }
            Resolution::Discard if self.dry_run || all == 0 => Ok(all),
            Resolution::Discard => {
                client.confirm(&format!("Give up on {}?", counted(all, "dead letter")))?;
                call("discard", false).await
            }
        }
    }

    pub fn sentence(&self, resolution: Resolution, count: u64) -> String {
        let verb = match (resolution, self.dry_run) {
            (Resolution::Replay, true) => "Would replay",
            (Resolution::Replay, false) => "Replayed",
            (Resolution::Discard, true) => "Would discard",
            (Resolution::Discard, false) => "Discarded",
        };
        format!("{verb} {}.", counted(count, "dead letter"))
    }
}
