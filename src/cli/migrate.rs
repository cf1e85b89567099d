//! `fanhook migrate`.

use super::terminal;
use crate::daemon::database::Database;
use crate::daemon::settings::Flags;

/// Brings the database's schema up to date, and encrypts all credentials under the newest SECRETS_KEY
#[derive(clap::Args)]
#[command(after_help = "Example:\n  DATABASE_URL=postgres://fanhook@db/fanhook SECRETS_KEY=$NEW,$OLD fanhook migrate")]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(Args { flags }: Args) -> anyhow::Result<()> {
    let settings = flags.settings()?;
    let database = Database::join(&settings.database, settings.keyring).await?;
    let done = async { anyhow::Ok((database.store.migrate().await?, database.store.reseal().await?)) }.await;
    database.close().await;
    let (migrations, resealed) = done?;
    terminal::note(format!(
        "The schema is up to date. Migrations applied: {migrations}. Subscriptions re-encrypted: {resealed}."
    ));
    Ok(())
}
