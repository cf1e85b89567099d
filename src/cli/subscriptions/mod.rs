mod fields;

use anyhow::{Result, ensure};
use serde_json::json;
use uuid::Uuid;

use self::fields::Fields;
use super::client::{self, Client};
use super::filters::Period;
use super::json::Json;
use super::terminal::{self, Column, counted};

const COLUMNS: &[Column] = &[
    ("ID", "id"),
    ("OWNER", "owner"),
    ("STATE", "state"),
    ("HEALTH", "health"),
    ("TYPES", "eventTypes"),
    ("URL", "url"),
];

/// List, create and change subscriptions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fanhook subscriptions list --owner alice")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    client: client::Options,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List subscriptions with their health
    #[command(after_help = "Example:\n  fanhook subscriptions list --owner alice")]
    List,
    /// Show one in full
    #[command(alias = "get", after_help = "Example:\n  fanhook subscriptions show $ID")]
    Show { id: Uuid },
    /// Create one, and print its secret this once
    #[command(
        mut_arg("url", |url| url.required(true)),
        mut_arg("event_types", |types| types.required(true)),
        after_help = "Example:\n  \
            fanhook subscriptions create --owner alice --url https://example.com/hook --event-types 'file_*'"
    )]
    Create {
        /// A signing secret of your own, of at least 32 bytes [default: a new one]
        #[arg(long)]
        secret: Option<String>,
        #[command(flatten)]
        fields: Fields,
    },
    /// Change the fields that are given
    #[command(after_help = "Example:\n  fanhook subscriptions update $ID --rate-limit 20 --clear filter")]
    Update {
        id: Uuid,
        /// Optional fields to remove, separated by commas
        #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
        clear: Vec<String>,
        #[command(flatten)]
        fields: Fields,
    },
    /// Hold its deliveries; new ones are still created
    #[command(after_help = "Example:\n  fanhook subscriptions pause $ID")]
    Pause { id: Uuid },
    /// Send again, whether it was paused or disabled
    #[command(after_help = "Example:\n  fanhook subscriptions resume $ID")]
    Resume { id: Uuid },
    /// Delete one and cancel its waiting deliveries; its history stays
    #[command(after_help = "Example:\n  fanhook subscriptions delete $ID --yes")]
    Delete { id: Uuid },
    /// Give it a new secret
    #[command(after_help = "Example:\n  fanhook subscriptions rotate-secret $ID --overlap-seconds 3600")]
    RotateSecret {
        id: Uuid,
        /// How long the old secret also signs [default: a day]
        #[arg(long, value_name = "N")]
        overlap_seconds: Option<u32>,
    },
    /// Send it a webhook.test event
    #[command(after_help = "Example:\n  fanhook subscriptions test $ID")]
    Test { id: Uuid },
    /// Deliver the kept events that match it and that it never got
    #[command(
        mut_arg("since", |it| it.required(true).help("Events received at or after this time, or an age such as 2h")),
        mut_arg("until", |it| it.help("Only events received before this time")),
        after_help = "Example:\n  fanhook subscriptions backfill $ID --since 2d --dry-run"
    )]
    Backfill {
        id: Uuid,
        #[command(flatten)]
        period: Period,
        /// Only count them
        #[arg(long)]
        dry_run: bool,
    },
}

pub async fn run(args: Args) -> Result<()> {
    let client = Client::new(args.client)?;
    match args.verb {
        Verb::List => list(&client).await,
        Verb::Show { id } => client.output.item(&client.read(&format!("subscriptions/{id}")).await?),
        Verb::Create { secret, fields } => {
            let mut body = fields.into_body(&[])?;
            if let Some(secret) = secret {
                body.insert("secret".into(), Json::of(&secret)?);
            }
            print_with_secret(&client, &client.owned()?.post("subscriptions", &body).await?)
        }
        Verb::Update { id, clear, fields } => {
            let body = fields.into_body(&clear)?;
            ensure!(!body.is_empty(), "name a field to change; --help lists them");
            Subscription::find(&client, id).await?.update(&body).await
        }
        Verb::Pause { id } => Subscription::find(&client, id).await?.update(&json!({"paused": true})).await,
        Verb::Resume { id } => {
            Subscription::find(&client, id).await?.update(&json!({"paused": false, "active": true})).await
        }
        Verb::Delete { id } => Subscription::find(&client, id).await?.delete().await,
        Verb::RotateSecret { id, overlap_seconds } => {
            let body = client::fields(&json!({"overlapSeconds": overlap_seconds}))?;
            print_with_secret(&client, &Subscription::find(&client, id).await?.act("rotate-secret", &body).await?)
        }
        Verb::Test { id } => {
            let delivery = Subscription::find(&client, id).await?.act("test", &json!({})).await?;
            let sentence = format!("Queued. To see how it went: fanhook deliveries show {}", delivery.text("id"));
            client.output.outcome(sentence, &delivery)
        }
        Verb::Backfill { id, period, dry_run } => {
            let mut body = client::fields(&period)?;
            body.insert("dryRun".into(), dry_run.into());
            let reply = Subscription::find(&client, id).await?.act("backfill", &body).await?;
            let verb = if dry_run { "Would create" } else { "Created" };
            client.output.outcome(format!("{verb} {}.", counted(reply.count("count"), "delivery")), &reply)
        }
    }
}

async fn list(client: &Client) -> Result<()> {
    let shown = |subscription| Ok(if client.output.json { subscription } else { row(&subscription)? });
    let subscriptions = client.all("subscriptions", &json!({}), shown).await?;
    client.output.list("subscriptions", COLUMNS, &subscriptions)
}

fn row(subscription: &Json) -> serde_json::Result<Json> {
    let text = |path| subscription.text(path);
    let state = match (text("active").as_str(), text("paused").as_str(), text("disabledReason").as_str()) {
        ("true", "true", _) => "paused".to_owned(),
        ("true", ..) => "active".to_owned(),
        (.., "") => "inactive".to_owned(),
        (.., reason) => format!("disabled ({reason})"),
    };
    let health = match subscription.count("health/consecutiveFailures") {
        0 => text("health/state"),
        failures => format!("{} ({} in a row)", text("health/state"), counted(failures, "failure")),
    };
    let owner = subscription.get("hookId").map_or_else(|| text("ownerId"), |hook| format!("(hook {})", hook.to_text()));
    Json::of(&json!({
        "id": text("id"), "owner": owner, "state": state, "health": health,
        "eventTypes": text("eventTypes"), "url": text("url"),
    }))
}

fn print_with_secret(client: &Client, subscription: &Json) -> Result<()> {
    client.output.item(subscription)?;
    if !client.output.json {
        terminal::note("\nGive the secret to the receiver now: it is not shown again.");
    }
    Ok(())
}

/// One subscription, reached as its owner. An admin need not say who that is.
struct Subscription {
    client: Client,
    path: String,
    current: Json,
}

impl Subscription {
    async fn find(client: &Client, id: Uuid) -> Result<Self> {
        let path = format!("subscriptions/{id}");
        let current = client.read(&path).await?;
        ensure!(current.get("hookId").is_none(), "this hook comes from the hooks file: change it there");
        let client = if client.has_owner() { client.clone() } else { client.for_owner(Some(current.text("ownerId"))) };
        Ok(Self { client, path, current })
    }

    async fn update(&self, body: &impl serde::Serialize) -> Result<()> {
        self.client.output.item(&self.client.patch(&self.path, body).await?)
    }

    async fn act(&self, action: &str, body: &impl serde::Serialize) -> Result<Json> {
        self.client.post(&format!("{}/{action}", self.path), body).await
    }

    async fn delete(&self) -> Result<()> {
        let (id, owner) = (self.current.text("id"), self.current.text("ownerId"));
        self.client.confirm(&format!("Delete subscription {id} of {owner} and cancel its waiting deliveries?"))?;
        self.client.output.outcome(format!("Deleted subscription {id}."), &self.client.delete(&self.path).await?)
    }
}
