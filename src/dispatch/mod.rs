//! Sending: lanes under a lease, the HTTP sender and the egress guard.
//!
//! Three loops share one [`Board`]: [`lease`] keeps the right to send, the [`Clerk`] does all reading and settling,
//! and [`launch`] runs the requests.

mod board;
mod budget;
mod clerk;
mod clock;
mod lane;
mod launch;
mod lease;
mod send;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::delivery::outcome::Policy;
use crate::metrics::{Metrics, Worker};
use crate::outage::Outage;
use crate::store::{Result, Store, StoreError};
use crate::subscription::health::Breaker;
use board::Board;
use clerk::Clerk;
use clock::Clock;
pub use send::{Sender, SenderSettings};

pub struct Settings {
    pub policy: Policy,
    pub breaker: Breaker,
    /// The most requests in flight.
    pub workers: usize,
    /// The most body bytes loaded.
    pub memory_bytes: usize,
}

pub struct Dispatcher {
    settings: Arc<Settings>,
    store: Store,
    sender: Arc<Sender>,
    metrics: Arc<Metrics>,
    /// The lease of a session that has not been wound up.
    lease: Mutex<Option<Uuid>>,
}

/// All that lives and dies with one lease.
struct Session<'a> {
    dispatcher: &'a Dispatcher,
    id: Uuid,
    board: Mutex<Board>,
    /// The clerk is notified only of work that is due before it would wake anyway.
    clerk_wakes_at: Mutex<Instant>,
    clerk_wanted: Notify,
    launch_wanted: Notify,
}

struct LeaseLost;

impl Dispatcher {
    pub fn new(settings: Settings, store: Store, sender: Sender, metrics: Arc<Metrics>) -> Self {
        Self { settings: Arc::new(settings), store, sender: Arc::new(sender), metrics, lease: Mutex::default() }
    }

    /// After `stop` it starts nothing, settles what is in flight, and frees its lanes.
    pub async fn run(&self, worker: &Worker, stop: &CancellationToken) {
        let mut outage = Outage::of("dispatch");
        while !stop.is_cancelled() {
            worker.beat();
            match self.open_session().await {
                Ok(session) => {
                    outage.succeeded();
                    if session.run(worker, stop).await.is_err() {
                        tracing::warn!("the lease has lapsed and its lanes have moved; taking a new one");
                    }
                }
                Err(error) => _ = stop.run_until_cancelled(sleep(outage.failed(&error))).await,
            }
        }
    }

    /// Frees the last session's lanes at once. Its requests must have ended or been dropped.
    pub async fn resign(&self) -> Result<()> {
        let lease = *self.lease.lock();
        if let Some(id) = lease {
            self.store.resign(id).await?;
        }
        *self.lease.lock() = None;
        Ok(())
    }

    async fn open_session(&self) -> Result<Session<'_>> {
        self.resign().await?;
        let (id, asked_at) = (Uuid::now_v7(), Instant::now());
        *self.lease.lock() = Some(id);
        self.store.register_replica(id, lease::LEASE).await?;
        let renewal = self.store.renew_lease(id, 0, lease::LEASE, false).await?;
        let renewal = renewal.ok_or_else(|| StoreError::Unavailable("a new lease lapsed at once".into()))?;
        let board = Board::new(self.settings.clone(), Clock::at(renewal.clock), asked_at + lease::LEASE);
        Ok(Session {
            dispatcher: self,
            id,
            board: board.into(),
            clerk_wakes_at: asked_at.into(),
            clerk_wanted: Notify::new(),
            launch_wanted: Notify::new(),
        })
    }
}

impl Session<'_> {
    async fn run(&self, worker: &Worker, stop: &CancellationToken) -> std::result::Result<(), LeaseLost> {
        tokio::select! {
            never = launch::run(self, stop) => match never {},
            lost = lease::keep(self) => Err(lost),
            ended = Clerk::new(self).run(worker) => ended,
        }
    }

    fn store(&self) -> &Store {
        &self.dispatcher.store
    }

    /// Changes the board in a way that may make requests ready.
    fn on_board(&self, change: impl FnOnce(&mut Board)) {
        change(&mut self.board.lock());
        self.launch_wanted.notify_one();
    }
}
