//! `fanhook migrate`.

use anyhow::Result;

use super::terminal::{self, counted};
use crate::daemon::database::Database;
use crate::daemon::settings::Flags;
use crate::store::Store;

/// Brings the database's schema up to date, and encrypts all credentials under the newest SECRETS_KEY
#[derive(clap::Args)]
#[command(after_help = "Example:\n  DATABASE_URL=postgres://fanhook@db/fanhook SECRETS_KEY=$NEW,$OLD fanhook migrate")]
pub struct Args {
    /// Only say what it would do
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(Args { dry_run, flags }: Args) -> Result<()> {
    let settings = flags.settings()?;
    let database = Database::join(&settings.database, settings.keyring).await?;
    let report = if dry_run { foresee(&database.store).await } else { migrate(&database.store).await };
    database.close().await;
    report.map(terminal::note)
}

async fn migrate(store: &Store) -> Result<String> {
    let (migrations, resealed) = (store.migrate().await?, store.reseal().await?);
    Ok(format!("The schema is up to date. Migrations applied: {migrations}. Subscriptions re-encrypted: {resealed}."))
}

async fn foresee(store: &Store) -> Result<String> {
    Ok(match store.pending_migrations().await? {
        0 => format!("Would re-encrypt {}.", counted(store.count_to_reseal().await?, "subscription")),
        pending => format!("Would apply {}, then re-encrypt what needs it.", counted(pending, "migration")),
    })
}
