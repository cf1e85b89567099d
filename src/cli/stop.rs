//! Ctrl-C and SIGTERM, for commands that have something to put back before they go.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;

use crate::daemon::signals::StopSignals;

/// Whether the next signal is only noted. Any other ends the process.
static CATCHING: AtomicBool = AtomicBool::new(false);
static LISTENING: AtomicBool = AtomicBool::new(false);

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

impl Interrupted {
    /// What a shell reports for a command that Ctrl-C ended.
    pub const EXIT_CODE: u8 = 130;
}

/// While this lives, the first signal asks for a stop instead of ending the process.
pub struct Stop(());

impl Stop {
    pub fn catch() -> Result<Self> {
        CATCHING.store(true, SeqCst);
        if !LISTENING.swap(true, SeqCst) {
            let mut signals = StopSignals::listen()?;
            tokio::spawn(async move {
                loop {
                    signals.next().await;
                    if !CATCHING.swap(false, SeqCst) {
                        std::process::exit(Interrupted::EXIT_CODE.into());
                    }
                }
            });
        }
        Ok(Self(()))
    }

    pub fn is_requested(&self) -> bool {
        !CATCHING.load(SeqCst)
    }
}

impl Drop for Stop {
    fn drop(&mut self) {
        CATCHING.store(false, SeqCst);
    }
}
