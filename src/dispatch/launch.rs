//! Starting the requests that the board has ready, and telling it how they ended.

use std::convert::Infallible;

use futures_util::FutureExt;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Session;
use super::lane::{Job, Sent};
use crate::delivery::Status;
use crate::store::settle::Fate;
use crate::subscription::Target;

/// Dropping this ends the requests in flight.
pub async fn run(session: &Session<'_>, stop: &CancellationToken) -> Infallible {
    let mut wakes = session.store().signals().listen_to_lanes();
    let (mut requests, mut alarm) = (JoinSet::new(), None);
    let mut stopped = std::pin::pin!(stop.cancelled().fuse());
    loop {
        tokio::select! {
            biased;
            () = &mut stopped => session.board.lock().close(),
            Some(batch) = wakes.recv() => session.board.lock().wake(batch),
            Some(joined) = requests.join_next() => finish(session, joined),
            () = session.launch_wanted.notified() => {}
            () = ring(alarm) => {}
        }
        while let Some(joined) = requests.try_join_next() {
            finish(session, joined);
        }
        alarm = launch(session, &mut requests);
    }
}

/// Returns when to launch again.
fn launch(session: &Session, requests: &mut JoinSet<(Job, Sent)>) -> Option<Instant> {
    let mut board = session.board.lock();
    for job in board.take_jobs() {
        let (sender, start_by) = (session.dispatcher.sender.clone(), board.lease_until);
        requests.spawn(async move {
            let sent = sender.send(&job, start_by).await;
            (job, sent)
        });
    }
    if board.clerk_due().is_some_and(|due| board.clock.instant_of(due) < *session.clerk_wakes_at.lock()) {
        session.clerk_wanted.notify_one();
    }
    let metrics = &session.dispatcher.metrics;
    metrics.in_flight.set(board.in_flight() as i64);
    metrics.lanes_held.set(board.lanes_held() as i64);
    board.launch_due().map(|due| board.clock.instant_of(due))
}

/// An alarm that is already due still lets the other tasks run first.
async fn ring(alarm: Option<Instant>) {
    match alarm {
        Some(alarm) if alarm > Instant::now() => sleep_until(alarm).await,
        Some(_) => tokio::task::yield_now().await,
        None => std::future::pending().await,
    }
}

/// One wide log line for each attempt.
fn finish(session: &Session, joined: Result<(Job, Sent), JoinError>) {
    let (job, sent) = joined.unwrap_or_else(|panic| std::panic::resume_unwind(Box::new(panic)));
    let (subscription, ticket, event) = (job.subscription.clone(), job.ticket, job.event.clone());
    let attempt = match &sent {
        Sent::Attempted { duration, reply, .. } => Some((*duration, reply.status(), reply.error())),
        Sent::Unrenderable(_) | Sent::Abandoned => None,
    };
    let fate = session.board.lock().finish(job, sent);
    let Some((duration, status_code, error)) = attempt else { return };
    let (outcome, reason) = match fate {
        Some(Fate::Delivered) => (Status::Delivered, None),
        Some(Fate::Dead(reason)) => (Status::DeadLetter, Some(reason.as_str())),
        _ => (Status::Retrying, None),
    };
    let metrics = &session.dispatcher.metrics;
    metrics.attempts(outcome.as_str()).inc();
    metrics.delivery_duration.observe(duration.as_secs_f64());
    tracing::info!(
        delivery_id = %ticket.delivery,
        subscription_id = %subscription.id,
        owner_id = event.owner.as_deref(),
        event_id = event.id.as_str(),
        event_type = event.kind.as_str(),
        host = subscription.target.as_ref().map(Target::host),
        attempt = ticket.attempts + 1,
        status_code,
        duration_ms = duration.as_millis() as u64,
        outcome = outcome.as_str(),
        reason,
        error = error.as_deref(),
        "attempt"
    );
}
