//! Reading the operator's hooks file, and keeping the stored hooks in step with the last good one.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{Mutex, Notify};
use uuid::Uuid;

use super::settings::Settings;
use crate::metrics::Metrics;
use crate::store::{self, Store};
use crate::subscription::{Rules, Subscription, hooks};

const MAX_BYTES: u64 = 4 << 20;
/// Write for the group, and read or write for others.
const FORBIDDEN_MODE: u32 = 0o026;

/// Judges the open handle, so that the file cannot be swapped between the check and the read.
pub fn read(path: &Path, rules: &Rules) -> anyhow::Result<Vec<Subscription>> {
    let read = || {
        let mut file = File::open(path)?;
        let about = file.metadata()?;
        ensure!(about.is_file() && about.len() <= MAX_BYTES, "it must be a file of at most 4 MiB");
        let mode = about.mode() & 0o777;
        ensure!(
            mode & FORBIDDEN_MODE == 0,
            "it holds secrets, and its permissions ({mode:04o}) are too open: chmod it 0600, or 0640"
        );
        let mut text = String::new();
        file.read_to_string(&mut text)?;
        hooks::parse(&text, rules).map_err(|error| anyhow!(error))
    };
    read().with_context(|| format!("HOOKS_FILE {}", path.display()))
}

/// Gives nothing when `HOOKS_FILE` is unset.
pub fn read_if_set(settings: &Settings) -> anyhow::Result<Option<Vec<Subscription>>> {
    settings.hooks_file.as_ref().map(|path| read(path, &settings.api.rules)).transpose()
}

pub struct Hooks {
    /// Names this process's listing.
    replica: Uuid,
    store: Store,
    file: Option<(PathBuf, Rules, Gauge)>,
    /// The last good set, and whether it is yet to be stored.
    current: Mutex<(Vec<Subscription>, bool)>,
    reload_asked: AtomicBool,
    pub hint: Notify,
}

impl Hooks {
    /// `file` comes with the hooks that were read from it.
    pub fn new(file: Option<(PathBuf, Vec<Subscription>)>, rules: &Rules, store: Store, metrics: &Metrics) -> Self {
        let (path, hooks) = file.unzip();
        let file = path.map(|path| (path, rules.clone(), metrics.hooks_file_valid()));
        file.iter().for_each(|(_, _, is_valid)| _ = is_valid.set(1));
        let current = Mutex::new((hooks.unwrap_or_default(), true));
        Self {
            replica: Uuid::new_v4(),
            store,
            file,
            current,
            reload_asked: AtomicBool::new(false),
            hint: Notify::new(),
        }
    }

    pub fn ask_to_reload(&self) {
        self.reload_asked.store(true, Ordering::Relaxed);
        self.hint.notify_one();
    }

    pub async fn sync(&self) -> store::Result<()> {
        if let Some((path, rules, is_valid)) = &self.file {
            let (hooks, is_unsaved) = &mut *self.current.lock().await;
            if self.reload_asked.swap(false, Ordering::Relaxed) {
                let reread = read(path, rules);
                is_valid.set(reread.is_ok().into());
                match reread {
                    Ok(reread) => (*hooks, *is_unsaved) = (reread, true),
                    Err(error) => tracing::error!(
                        error = format!("{error:#}"),
                        "the hooks file is refused; keeping the last good set"
                    ),
                }
            }
            self.store.list_hooks(self.replica, hooks).await?;
            self.store.save_hooks(hooks, *is_unsaved).await?;
            self.store.retire_hooks(true, Timestamp::now()).await?;
            if std::mem::take(is_unsaved) {
                tracing::info!(hooks = hooks.len(), "the hooks file is loaded");
            }
            return Ok(());
        }
        self.store.retire_hooks(false, Timestamp::now()).await
    }

    pub async fn leave(&self) -> store::Result<()> {
        self.store.lapse_listing(self.replica).await
    }
}
