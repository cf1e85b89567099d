//! Starting the requests that the board has ready, and telling it how they ended.

use std::convert::Infallible;

use tokio::task::JoinSet;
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
    let mut requests = JoinSet::new();
    let (mut alarm, mut clerk_due) = (None, None);
    let mut stopped = std::pin::pin!(stop.cancelled());
    let mut is_stopping = false;
    loop {
        tokio::select! {
            Some(batch) = wakes.recv() => session.board.lock().wake(batch),
            Some(first) = requests.join_next() => {
                for joined in std::iter::once(first).chain(std::iter::from_fn(|| requests.try_join_next())) {
                    match joined {
                        Ok((job, sent)) => finish(session, job, sent),
                        Err(error) => std::panic::resume_unwind(error.try_into_panic().unwrap_or(Box::new("cancelled"))),
                    }
                }
            }
            () = session.launch_wanted.notified() => clerk_due = None,
            () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
            () = &mut stopped, if !is_stopping => {
                is_stopping = true;
                session.board.lock().close();
            }
        }
        let mut board = session.board.lock();
        let jobs;
        (jobs, alarm) = board.take_jobs();
        for job in jobs {
            let (sender, start_by) = (session.dispatcher.sender.clone(), board.lease_until);
            requests.spawn(async move {
                let sent = sender.send(&job, start_by).await;
                (job, sent)
            });
        }
        if std::mem::replace(&mut clerk_due, board.clerk_due()) != clerk_due {
            session.clerk_wanted.notify_one();
        }
        let metrics = &session.dispatcher.metrics;
        metrics.in_flight.set(board.in_flight() as i64);
        metrics.lanes_held.set(board.lanes_held() as i64);
    }
}

/// One wide log line for each attempt.
fn finish(session: &Session, job: Job, sent: Sent) {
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
