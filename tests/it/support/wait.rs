//! Waiting on conditions.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Far more than anything needs, so that a loaded machine fails no test. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(45);
const LONGEST_PAUSE: Duration = Duration::from_millis(150);
/// Several of the dispatcher's polls: what was going to happen would have.
const A_WHILE: Duration = Duration::from_millis(700);

/// Asks until there is an answer.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(10);
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for: {what}");
        sleep(pause).await;
        pause = (pause * 3 / 2).min(LONGEST_PAUSE);
    }
}

/// Asks until it is true.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(())).await;
}

/// Shows that something does not happen: it is true now, and for a while.
pub async fn holds(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let end = Instant::now() + A_WHILE;
    loop {
        assert!(condition().await, "no longer true: {what}");
        if Instant::now() >= end {
            return;
        }
        sleep(LONGEST_PAUSE).await;
    }
}
