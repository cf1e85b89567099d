//! The committer. Whatever arrived while the last commit ran goes into the next, so an idle daemon adds no delay and
//! a busy one pays one fsync for hundreds of events.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Intake;
use super::plan::{CHUNK_BYTES, CHUNK_ROWS, Plan};
use super::routes::Routes;
use crate::metrics::Worker;
use crate::store::admit::{Admission, Admitted};
use crate::store::{Result, StoreError};

const IDLE_HEARTBEAT: Duration = Duration::from_secs(5);

pub struct Submission {
    pub plan: Plan,
    pub reply: oneshot::Sender<Result<Committed>>,
}

#[derive(Clone)]
pub enum Committed {
    /// With the ids of the arrivals that were repeats.
    Stored(Arc<HashSet<Uuid>>),
    /// Nothing was stored. The cache has been refreshed, and the events must be routed again.
    Stale,
}

impl Intake {
    /// Stop it only after all that submits to it.
    pub async fn commit_all(&self, worker: &Worker, stop: &CancellationToken) {
        let mut inbox = self.inbox.lock().await;
        while let Some(first) = stop.run_until_cancelled(timeout(IDLE_HEARTBEAT, inbox.recv())).await {
            worker.beat();
            let (mut batch, mut rows, mut bytes, mut next) = (Vec::new(), 0, 0, first.ok().flatten());
            while let Some(submission) = next {
                (rows, bytes) = (rows + submission.plan.rows(), bytes + submission.plan.bytes());
                batch.push(submission);
                next = (rows < CHUNK_ROWS && bytes < CHUNK_BYTES).then(|| inbox.try_recv().ok()).flatten();
            }
            let mut batches = vec![batch];
            while let Some(batch) = batches.pop() {
                if !batch.is_empty() {
                    batches.extend(self.commit_batch(batch).await);
                }
            }
        }
    }

    /// Answers what it can, and returns the batches that are left to try.
    async fn commit_batch(&self, mut batch: Vec<Submission>) -> Vec<Vec<Submission>> {
        let result = match self.store.admit(&admission(&batch), &self.settings.policy).await {
            Ok(Admitted::Stored { repeats }) => {
                let new_types = batch.iter().flat_map(|submission| &submission.plan.new_types);
                new_types.for_each(|(routes, event)| routes.note_received(&event.kind));
                Ok(Committed::Stored(Arc::new(repeats)))
            }
            Ok(Admitted::Stale(owners)) => match self.store.subscriptions_of(&owners).await {
                Ok(loaded) => {
                    let is_stale = |(owner, routes): &(String, Arc<Routes>)| {
                        loaded.get(owner).is_some_and(|now| now.version != routes.version)
                    };
                    let stale: Vec<_> = batch.extract_if(.., |it| it.plan.routed_by.iter().any(is_stale)).collect();
                    self.routes.refresh(loaded);
                    answer(stale, &Ok(Committed::Stale));
                    return vec![batch];
                }
                Err(error) => Err(error),
            },
            // One caller's bad row must not fail the others.
            Err(StoreError::Refused(_)) if batch.len() > 1 => return vec![batch.split_off(batch.len() / 2), batch],
            Err(error) => Err(error),
        };
        answer(batch, &result);
        Vec::new()
    }
}

fn admission(batch: &[Submission]) -> Admission<'_> {
    let mut admission = Admission::default();
    for Submission { plan, .. } in batch {
        admission.versions.extend(plan.routed_by.iter().map(|(owner, routes)| (owner.as_str(), routes.version)));
        admission.arrivals.extend(&plan.arrivals);
        admission.rejected.extend(&plan.rejected);
        let types = plan.new_types.iter().filter_map(|(_, event)| Some((event.owner.as_deref()?, event.kind.as_str())));
        admission.new_types.extend(types);
    }
    admission
}

fn answer(batch: Vec<Submission>, result: &Result<Committed>) {
    batch.into_iter().for_each(|submission| _ = submission.reply.send(result.clone()));
}
