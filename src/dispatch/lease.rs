//! Keeping this replica's lease, evicting replicas whose lease has lapsed, and sharing lanes with the others.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{LeaseLost, Session};
use crate::outage::Outage;

/// A request starts only within this time of the last renewal. Lanes move after it and their timeout.
pub const LEASE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// After a database outage every lease has lapsed. The first replica back gives the others time to renew.
const RENEWALS_BEFORE_EVICTING: u32 = 2;

pub async fn keep(session: &Session<'_>) -> LeaseLost {
    let (mut outage, mut renewals, mut pause) = (Outage::of("lease"), 0, RENEW_EVERY);
    let mut renewed_at = Instant::now();
    loop {
        sleep(pause).await;
        let (lanes, asked_at) = (session.board.lock().lanes_held(), Instant::now());
        let may_evict = renewals >= RENEWALS_BEFORE_EVICTING && asked_at - renewed_at < 2 * RENEW_EVERY;
        let result = session.store().renew_lease(session.id, lanes, LEASE, may_evict).await;
        pause = outage.pause_after(&result, RENEW_EVERY).min(RENEW_EVERY);
        match result {
            Ok(Some(renewal)) => {
                renewals = if renewed_at.elapsed() < 2 * RENEW_EVERY { renewals + 1 } else { 0 };
                renewed_at = asked_at;
                session.on_board(|board| {
                    board.lease_until = asked_at + LEASE;
                    board.clock.adjust(renewal.clock, asked_at.elapsed());
                    if renewal.replicas > 1 {
                        board.shed(renewal.lanes.div_ceil(renewal.replicas));
                    }
                });
            }
            Ok(None) => return LeaseLost,
            Err(_) => renewals = 0,
        }
    }
}
