//! The dispatcher's dealings with Postgres: one batched statement at a time, on behalf of all lanes. Because a settle
//! and a read never overlap, a read cannot return a delivery that has just been finished.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::{LeaseLost, Session};
use crate::event::time::after;
use crate::metrics::Worker;
use crate::outage::Outage;
use crate::store::settle::Settlement;
use crate::store::{Result, StoreError};

const POLL_EVERY: Duration = Duration::from_millis(100);
/// With very many lanes held, polls thin out so as to take a twentieth of the time, yet an edit still lands within a
/// second.
const POLL_AT_LEAST_EVERY: Duration = Duration::from_millis(600);
const EXPIRE_EVERY: Duration = Duration::from_millis(500);
const CHUNK: usize = 200;
/// A retry that is due this soon may already be in memory, and is not worth moving.
const HASTEN_MARGIN: Duration = Duration::from_secs(1);

pub struct Clerk<'a> {
    session: &'a Session<'a>,
    /// Each is kept until it is committed.
    settling: Vec<Settlement>,
    poll_at: Instant,
    expire_at: Instant,
    lease_lost: bool,
}

impl<'a> Clerk<'a> {
    pub fn new(session: &'a Session<'a>) -> Self {
        Self { session, settling: Vec::new(), poll_at: Instant::now(), expire_at: Instant::now(), lease_lost: false }
    }

    /// Ends once the board is closed and all is settled.
    pub async fn run(mut self, worker: &Worker) -> std::result::Result<(), LeaseLost> {
        let mut outage = Outage::of("dispatch");
        loop {
            worker.beat();
            match self.round().await {
                _ if self.lease_lost => return Err(LeaseLost),
                Ok(()) => outage.succeeded(),
                Err(error) => {
                    sleep(outage.failed(&error)).await;
                    continue;
                }
            }
            let due = {
                let board = self.session.board.lock();
                if board.is_closed() {
                    return Ok(());
                }
                board.clerk_due().map(|time| board.clock.instant_of(time))
            };
            let next = due.into_iter().chain([self.poll_at, self.expire_at]).min().unwrap_or(self.poll_at);
            *self.session.clerk_wakes_at.lock() = next;
            if next > Instant::now() {
                tokio::select! {
                    () = sleep_until(next) => {}
                    () = self.session.clerk_wanted.notified() => {}
                }
            } else {
                tokio::task::yield_now().await;
            }
        }
    }

    async fn round(&mut self) -> Result<()> {
        if self.poll_at <= Instant::now() {
            self.session.on_board(|board| board.tidy());
        }
        self.settle().await?;
        if self.poll_at <= Instant::now() {
            self.poll().await?;
        }
        self.claim().await?;
        self.read().await?;
        self.load().await?;
        if self.expire_at <= Instant::now() {
            let more = self.expire().await? | self.hasten().await?;
            self.expire_at = Instant::now() + if more { Duration::ZERO } else { EXPIRE_EVERY };
        }
        Ok(())
    }

    async fn settle(&mut self) -> Result<()> {
        if self.settling.is_empty() {
            self.session.on_board(|board| self.settling.extend(board.take_settlement()));
        }
        while let Some(mut batch) = self.settling.pop() {
            match self.session.store().settle(self.session.id, &batch).await {
                Ok(Some(woken)) => self.session.on_board(|board| board.settled(&batch.outcomes, woken)),
                Ok(None) => self.lease_lost = true,
                // One bad row must not hold back the others: halve the batch until it is alone.
                Err(StoreError::Refused(_)) if batch.len() > 1 && !batch.outcomes.is_empty() => {
                    let outcomes = batch.outcomes.split_off(batch.outcomes.len() / 2);
                    self.settling.extend([batch, Settlement { outcomes, ..Settlement::default() }]);
                }
                // Its delivery stays taken, so this replica does not send it again.
                Err(StoreError::Refused(error)) => {
                    let delivery_id = batch.outcomes.first().map(|it| tracing::field::display(it.ticket.delivery));
                    tracing::error!(delivery_id, error, "an outcome cannot be stored");
                }
                Err(error) => {
                    self.settling.push(batch);
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    async fn poll(&mut self) -> Result<()> {
        let began = Instant::now();
        let due = self.session.store().due_lanes(self.session.id).await?;
        let is_large = due.len() > CHUNK;
        self.session.on_board(|board| board.polled(due));
        let pause = if is_large { (began.elapsed() * 20).clamp(POLL_EVERY, POLL_AT_LEAST_EVERY) } else { POLL_EVERY };
        self.poll_at = Instant::now() + pause;
        Ok(())
    }

    async fn claim(&self) -> Result<()> {
        let asked = self.session.board.lock().take_claims();
        if !asked.is_empty() {
            let timeout = self.session.dispatcher.settings.policy.timeout;
            let claims = self.session.store().claim(self.session.id, &asked, timeout).await;
            let claims = claims.inspect_err(|_| self.session.board.lock().forget_handovers())?;
            self.session.on_board(|board| board.claimed(&asked, claims));
        }
        Ok(())
    }

    async fn read(&self) -> Result<()> {
        let (looks, known) = self.session.board.lock().take_looks();
        if !looks.is_empty() {
            let fronts = self.session.store().peek(&looks, &known).await?;
            self.session.on_board(|board| board.read(&looks, fronts));
        }
        Ok(())
    }

    async fn load(&self) -> Result<()> {
        let (lanes, ids) = self.session.board.lock().take_loads();
        if ids.is_empty() {
            return Ok(());
        }
        let events = self.session.store().load_events(&ids).await;
        self.session.on_board(|board| board.loaded(lanes, events.as_ref().ok()));
        events.map(drop)
    }

    /// Returns whether there may be more.
    async fn expire(&self) -> Result<bool> {
        let (now, ours) = self.session.board.lock().expiry();
        let (expired, woken) = self.session.store().expire(self.session.id, now, &ours, CHUNK).await?;
        if !woken.is_empty() {
            self.session.on_board(|board| board.expired(&expired, woken));
        }
        Ok(expired.len() == CHUNK)
    }

    /// Returns whether there may be more.
    async fn hasten(&self) -> Result<bool> {
        let Some(lane) = self.session.board.lock().lane_to_hasten() else { return Ok(false) };
        let later_than = after(self.session.board.lock().clock.now(), HASTEN_MARGIN);
        if self.session.store().hasten(self.session.id, lane, later_than, CHUNK).await? < CHUNK {
            self.session.board.lock().hastened(lane);
        }
        Ok(true)
    }
}
