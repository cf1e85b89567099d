//! Taking events in: from SQS, from `POST /events`, and from fanhook itself. All take the same path: each caller routes
//! its own events by cached subscriptions, and one committer stores whatever has arrived in a single statement.

mod backfill;
mod commit;
pub mod consumer;
mod messages;
mod notices;
mod plan;
mod routes;

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot};
use uuid::Uuid;

use crate::delivery::outcome::Policy;
use crate::event::{Event, Fields};
use crate::metrics::Metrics;
use crate::store::{Result, Store, StoreError};
use crate::subscription::{Catalogue, Subscription};
use commit::{Committed, Submission};
use plan::Plan;
use routes::RouteCache;

/// Callers wait for their commit, so they, not this, bound the memory.
const WAITING_SUBMISSIONS: usize = 1024;

pub struct Settings {
    pub fields: Fields,
    pub catalogue: Catalogue,
    pub policy: Policy,
}

pub struct Intake {
    settings: Arc<Settings>,
    store: Store,
    metrics: Arc<Metrics>,
    routes: Arc<RouteCache>,
    submissions: mpsc::Sender<Submission>,
    inbox: Mutex<mpsc::Receiver<Submission>>,
}

named! {
    /// What became of a message, from best to worst.
    #[schema(as = IntakeOutcome)]
    pub enum Outcome {
        Accepted = "accepted",
        Duplicate = "duplicate",
        Unmatched = "unmatched",
        Rejected = "rejected",
    }
}

#[derive(Clone, Copy)]
pub struct Receipt {
    pub outcome: Outcome,
    pub deliveries: usize,
}

impl Intake {
    pub fn new(settings: Settings, store: Store, metrics: Arc<Metrics>) -> Self {
        let (submissions, inbox) = mpsc::channel(WAITING_SUBMISSIONS);
        Self { settings: Arc::new(settings), store, metrics, routes: Arc::default(), submissions, inbox: inbox.into() }
    }

    /// Stores a producer's events and counts them. Returns a receipt for each once all are committed.
    pub async fn accept(&self, events: Vec<Event>) -> Result<Vec<Receipt>> {
        let receipts = self.submit(events).await?;
        receipts.iter().for_each(|receipt| _ = self.metrics.messages(receipt.outcome.as_str()).inc());
        Ok(receipts)
    }

    /// Sends an event to one subscription, whatever that selects. Returns the delivery's id.
    pub async fn send_to(&self, subscription: Subscription, event: Event) -> Result<Uuid> {
        let (plan, delivery) = Plan::direct(subscription, event, &self.settings.catalogue);
        self.commit(plan).await.map(|_| delivery)
    }

    /// In order, a bounded chunk at a time, however wide the fan-out.
    async fn submit(&self, events: Vec<Event>) -> Result<Vec<Receipt>> {
        let mut receipts = Vec::with_capacity(events.len());
        let mut waiting: VecDeque<_> = events.into_iter().map(Arc::new).collect();
        while !waiting.is_empty() {
            let (plan, prospects) = self.plan(&waiting).await?;
            if let Committed::Stored(repeats) = self.commit(plan).await? {
                waiting.drain(..prospects.len());
                receipts.extend(prospects.iter().map(|prospect| prospect.receipt(&repeats)));
            }
        }
        Ok(receipts)
    }

    async fn commit(&self, plan: Plan) -> Result<Committed> {
        let (reply, committed) = oneshot::channel();
        _ = self.submissions.send(Submission { plan, reply }).await;
        committed.await.map_err(|_| interrupted())?
    }
}

fn interrupted() -> StoreError {
    StoreError::Unavailable("intake was interrupted".into())
}
