use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::client::{self, Client, Paging};
use super::deliveries;
use super::filters::Period;
use super::json::Json;
use super::terminal::{self, Column, counted};

const COLUMNS: &[Column] =
    &[("ID", "id"), ("RECEIVED", "receivedAt"), ("OWNER", "ownerId"), ("TYPE", "type"), ("DATA", "data")];

const NOT_KEPT: &str = "\
An event is kept only if its owner has a subscription, and only for RETENTION_DAYS.
`fanhook rejected list` shows unreadable messages, and `fanhook explain` how one is read.";

/// Find events, see what became of them, and send one over HTTP
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fanhook events show evt_123")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    client: client::Options,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List kept events, newest first
    #[command(after_help = "Example:\n  fanhook events list --owner alice --since 1h --contains plan.pdf")]
    List {
        #[command(flatten)]
        search: Search,
        #[command(flatten)]
        paging: Paging,
    },
    /// What happened to an event: its deliveries and every attempt
    #[command(alias = "get", after_help = "Example:\n  fanhook events show evt_123")]
    Show { id: String },
    /// Give the daemon an event directly, without SNS
    #[command(after_help = "Example:\n  fanhook events send --owner alice --type file_uploaded --data '{\"size\":7}'")]
    Send(Event),
    /// List the types that an owner can subscribe to
    #[command(after_help = "Example:\n  fanhook events types --owner alice")]
    Types,
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
struct Search {
    /// Only those with this id
    #[arg(long = "event", alias = "event-id", value_name = "ID")]
    event_id: Option<String>,
    /// Only those of this type
    #[arg(long = "type", alias = "event-type", value_name = "TYPE")]
    event_type: Option<String>,
    /// Only those whose data holds this text
    #[arg(long, value_name = "TEXT")]
    contains: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    period: Period,
}

#[derive(clap::Args, Serialize)]
struct Event {
    /// Its type
    #[arg(long)]
    r#type: String,
    /// Its data
    #[arg(long, value_name = "JSON", default_value = "{}")]
    data: Json,
    /// Its id; a repeat of an id is not delivered again [default: a new one]
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    /// Its source
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let client = Client::new(args.client)?;
    match args.verb {
        Verb::List { search, paging } => client.list("events", client::fields(&search)?, paging, COLUMNS).await,
        Verb::Show { id } => show(&client, &id).await,
        Verb::Send(event) => {
            let sent = client.owned()?.post("events", &event).await?.list("events").pop().unwrap_or_default();
            let deliveries = counted(sent.count("deliveries"), "delivery");
            client.output.outcome(format!("Event {}: {}, {deliveries}.", sent.text("id"), sent.text("outcome")), &sent)
        }
        Verb::Types => {
            let types = client.read("event-types").await?.list("eventTypes");
            types.iter().try_for_each(|name| client.output.outcome(name.to_text(), &json!({"type": name})))
        }
    }
}

/// Several events may share an id, if their owners, sources or types differ.
async fn show(client: &Client, id: &str) -> Result<()> {
    let events = client.all("events", &json!({"eventId": id}), Ok).await?;
    ensure!(!events.is_empty(), "no kept event has the id {id}\n{NOT_KEPT}");
    for (index, event) in events.iter().enumerate() {
        let mut histories = Vec::new();
        for id in event.list("deliveries").iter().map(|delivery| delivery.text("id")) {
            let delivery = client.read(&format!("deliveries/{id}")).await?.without("payload")?;
            histories.push(History { delivery, attempts: deliveries::attempts(client, id).await? });
        }
        let story = Story { event: event.without("deliveries")?, deliveries: histories };
        if client.output.json {
            terminal::print_json(Json::of(&story)?.as_str())?;
        } else {
            terminal::write_out(if index > 0 { "\n" } else { "" })?;
            story.print(client)?;
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct Story {
    event: Json,
    deliveries: Vec<History>,
}

#[derive(Serialize)]
struct History {
    delivery: Json,
    attempts: Vec<Json>,
}

impl Story {
    fn print(&self, client: &Client) -> Result<()> {
        client.output.item(&self.event)?;
        if self.deliveries.is_empty() {
            terminal::write_out("\nNo subscription matched it. `fanhook explain` says why not.\n")?;
        }
        for History { delivery, attempts } in &self.deliveries {
            let text = |path| delivery.text(path);
            let detail = match (delivery.get("reason"), delivery.get("nextAttemptAt")) {
                // With no attempt to show it, the error is a template's.
                (Some(reason), _) if attempts.is_empty() && !text("lastError").is_empty() => {
                    format!(" ({}: {})", reason.to_text(), text("lastError"))
                }
                (Some(reason), _) => format!(" ({})", reason.to_text()),
                (_, Some(next)) => format!(", next attempt at {}", next.to_text()),
                _ => String::new(),
            };
            terminal::print("")?;
            let (id, subscription, status) = (text("id"), text("subscriptionId"), text("status"));
            terminal::print(format!("Delivery {id} to subscription {subscription}: {status}{detail}"))?;
            deliveries::print_attempts(client, attempts)?;
        }
        Ok(())
    }
}
