//! Waiting on a condition, with a limit.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Longer than a time-out and a retry, or a lease's hand-over.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// Waits until nothing is left. A slow machine may take its time, but the count must keep moving.
pub async fn until_none(what: &str, mut left: impl AsyncFnMut() -> Result<u64>) -> Result<()> {
    let (mut fewest, mut since) = (u64::MAX, Instant::now());
    loop {
        match left().await? {
            0 => return Ok(()),
            count if count < fewest => (fewest, since) = (count, Instant::now()),
            count => ensure!(since.elapsed() < PATIENCE, "{count} {what} after {PATIENCE:?} without progress"),
        }
        tokio::time::sleep(POLL).await;
    }
}

pub async fn until_some<T>(what: &str, mut look: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let since = Instant::now();
    loop {
        if let Some(found) = look().await? {
            return Ok(found);
        }
        ensure!(since.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        tokio::time::sleep(POLL).await;
    }
}
