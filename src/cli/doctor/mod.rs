mod finding;
mod queues;

use std::path::Path;

use anyhow::{Result, ensure};

use self::finding::{Check, Finding, Level};
use super::terminal::{Output, counted};
use crate::daemon::database::{Database, Location};
use crate::daemon::hooks_file;
use crate::daemon::settings::{Flags, Settings};
use crate::dispatch::Sender;
use crate::store::{Store, StoreError};

const AFTER_HELP: &str = "\
It takes the variables and flags of `fanhook serve`, changes nothing, and exits 1 if it finds a problem.

Examples:
  fanhook doctor
  fanhook doctor --hooks-file new.toml";

/// Check the settings, the database, the hooks file and the queues, and say how to mend each fault
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP, mut_args(super::hide_setting))]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(Args { output, flags }: Args) -> Result<()> {
    let mut problems = 0;
    let mut report = |finding: Finding| {
        problems += usize::from(finding.level == Level::Problem);
        finding.print(output)
    };
    match flags.settings() {
        Err(error) => {
            report(
                Check("settings").problem(format!("{error:#}"), "Mend that, and run this again for the other checks."),
            )?;
        }
        Ok(settings) => {
            report(sending(&settings))?;
            settings.hooks_file.iter().try_for_each(|path| report(hooks(path, &settings)))?;
            report(database(&settings).await)?;
            queues::check(&settings.queue_urls, settings.dlq_url.as_deref()).await.into_iter().try_for_each(report)?;
        }
    }
    ensure!(problems == 0, "found {}", counted(problems, "problem"));
    Ok(())
}

fn sending(settings: &Settings) -> Finding {
    let check = Check("settings");
    match Sender::new(&settings.sender) {
        Err(error) => check.problem(format!("{error:#}"), "Mend that setting: the daemon will not start with it."),
        Ok(_) if settings.sender.egress.allow_private => check.warning(
            "ALLOW_PRIVATE_TARGETS lets any owner aim requests at your private network",
            "List the private receivers in ALLOWED_TARGETS instead.",
        ),
        Ok(_) => check.ok("valid"),
    }
}

fn hooks(path: &Path, settings: &Settings) -> Finding {
    let check = Check("hooks file");
    match hooks_file::read(path, &settings.api.rules) {
        Ok(hooks) => check.ok(counted(hooks.len(), "hook")),
        Err(error) => {
            check.problem(format!("{error:#}"), "Mend the file: a start fails on it, and a reload ignores it.")
        }
    }
}

async fn database(settings: &Settings) -> Finding {
    let check = Check("database");
    match (Database::existing(&settings.database, settings.keyring.clone()).await, &settings.database) {
        (Ok(Some(database)), _) => {
            let finding = schema(check, &database.store).await;
            database.close().await;
            finding
        }
        (Ok(None), Location::Memory) => {
            check.warning("it is thrown away when the daemon exits", "Set DATABASE_URL to a Postgres URL, or `local`.")
        }
        (Ok(None), _) => check.ok("the daemon's first start will create a private one in DATA_DIR"),
        (Err(error), Location::Server(_)) if error.is::<StoreError>() => check.problem(
            format!("{error:#}"),
            "See that Postgres is running and reachable, and that DATABASE_URL has its host, port, database and password.",
        ),
        (Err(error), _) => check.problem(format!("{error:#}"), "Mend that, or give DATABASE_URL another database."),
    }
}

async fn schema(check: Check<'_>, store: &Store) -> Finding {
    match store.pending_migrations().await {
        Ok(0) => match store.open().await {
            Ok(()) => check.ok("reachable, and its schema is current"),
            Err(error) => {
                check.problem(format!("{error:#}"), "Give SECRETS_KEY every key that is in use, newest first.")
            }
        },
        Ok(pending) => check.ok(format!("reachable; the next start will apply {}", counted(pending, "migration"))),
        Err(error) => {
            check.problem(format!("{error:#}"), "Use the fanhook, and the database user, that last migrated it.")
        }
    }
}
