//! One subscription's queue while this replica holds it. A state machine with no socket, clock or SQL: the board
//! tells it what happened and when, and asks what it wants next.

mod feed;
mod line;
mod pace;
mod result;
#[cfg(test)]
mod tests;
mod throttle;
mod window;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::budget::{Budget, Need, Share};
use crate::delivery::outcome::Policy;
use crate::event::Event;
use crate::event::time::after;
use crate::store::lanes::{Claim, Position, Ticket};
use crate::store::settle::{Fate, LaneReport, Outcome};
use crate::subscription::Subscription;
use crate::subscription::health::{Breaker, Health};
use line::{Line, Loading, Waiting};
use pace::Pace;
pub use result::Sent;
use throttle::BusyKeys;
use window::Window;

/// How long an idle lane is kept, in case more comes.
const LINGER: Duration = Duration::from_secs(3);
/// When to look again at a subscription that this replica cannot decrypt. Another replica may be able to.
const UNREADABLE_RETRY: Duration = Duration::from_secs(10);
/// `lastSuccessAt` alone is not worth a write more often.
const SUCCESS_REPORT_SECONDS: i64 = 5;
/// While fresh deliveries wait, one start in this many goes to a bulk replay or backfill.
const BULK_TURN: usize = 8;
/// At 2,000 a second, a bulk replay to a quick receiver leaves most of a core for other subscriptions.
const BULK_SPACING: Duration = Duration::from_micros(500);

pub struct Lane {
    subscription: Arc<Subscription>,
    owner: Arc<str>,
    policy: Policy,
    breaker: Breaker,
    /// The lane's revision when the subscription was loaded, and the newest revision and stamp heard of.
    loaded_revision: i64,
    latest_revision: i64,
    latest_stamp: Timestamp,
    /// Indexed by `Ticket::bulk`.
    lines: [Line; 2],
    /// Deliveries in flight or awaiting their settle, with their expiry.
    taken: HashMap<Uuid, Timestamp>,
    in_flight: usize,
    starts: usize,
    window: Window,
    pace: Pace,
    bulk_pace: Pace,
    busy_keys: BusyKeys,
    health: Health,
    health_epoch: i32,
    reported: LaneReport,
    active_at: Timestamp,
    /// It has asked for its subscription to be turned off.
    disabling: bool,
    /// It starts nothing more, and is released once all is settled.
    pub draining: bool,
    /// Its breaker is open, and retries may still be scheduled for later.
    pub wants_hastening: bool,
}

/// A request to make.
pub struct Job {
    pub subscription: Arc<Subscription>,
    pub ticket: Ticket,
    pub event: Arc<Event>,
    pub timeout: Duration,
    is_probe: bool,
    _slot: Share,
    _bytes: Option<Share>,
}

pub enum Step {
    Send(Job),
    /// A delivery ends with no request.
    Skip(Outcome),
    /// It could send, but has no slot.
    Starved,
    Rest,
}

enum Move<'a> {
    Start(&'a Arc<Event>),
    End(Fate),
    LeaveToExpire,
}

impl Lane {
    pub fn new(claim: Claim, defaults: &Policy, breaker: Breaker, now: Timestamp) -> Self {
        let health = Health { breaker_open: claim.health.breaker_open && breaker.failures > 0, ..claim.health };
        let mut lane = Self {
            owner: claim.subscription.owner.as_str().into(),
            policy: claim.subscription.controls.policy(defaults),
            subscription: Arc::new(claim.subscription),
            breaker,
            loaded_revision: claim.lane.revision,
            latest_revision: claim.lane.revision,
            latest_stamp: claim.lane.stamp,
            lines: [Line::at(claim.position), Line::at(claim.position)],
            taken: HashMap::new(),
            in_flight: 0,
            starts: 0,
            window: Window::new(),
            pace: Pace { next_start: claim.next_start_at },
            bulk_pace: Pace { next_start: None },
            busy_keys: BusyKeys::default(),
            health,
            health_epoch: claim.health_epoch,
            reported: LaneReport::default(),
            active_at: now,
            disabling: false,
            draining: false,
            wants_hastening: health.breaker_open,
        };
        lane.reported = lane.state();
        lane.drop_needless_wait(now);
        lane
    }

    /// Takes on an edited subscription.
    pub fn reload(&mut self, claim: Claim, defaults: &Policy, now: Timestamp) {
        self.lines.iter_mut().for_each(Line::forget_ready);
        if claim.health_epoch != self.health_epoch {
            (self.health, self.health_epoch, self.window) = (claim.health, claim.health_epoch, Window::new());
        }
        self.policy = claim.subscription.controls.policy(defaults);
        self.disabling &= claim.subscription.revision == self.subscription.revision;
        self.subscription = Arc::new(claim.subscription);
        self.loaded_revision = claim.lane.revision;
        self.hear(&claim.lane, now);
        self.drop_needless_wait(now);
    }

    /// Whether `step` has something to do, given a slot.
    pub fn can_step(&self, now: Timestamp) -> bool {
        self.next_move(now).is_some()
    }

    /// Takes the next delivery out of line.
    pub fn step(&mut self, slots: &Budget, now: Timestamp) -> Step {
        match self.next_move(now) {
            Some((line, index, Move::Start(event))) => self.start(line, index, event.clone(), slots, now),
            Some((line, index, Move::End(fate))) => {
                let ticket = self.take(line, index, now).0;
                Step::Skip(Outcome { ticket, fate, attempt: None, error: None, quiet_until: None })
            }
            Some((line, index, Move::LeaveToExpire)) => {
                self.lines[line].ready.remove(index);
                self.step(slots, now)
            }
            None => Step::Rest,
        }
    }

    /// When time alone may next give it something to do.
    pub fn alarm(&self, now: Timestamp) -> Option<Timestamp> {
        let paces = [self.pace.next_start, self.bulk_pace.next_start];
        let times = self.lines.iter().map(|line| line.position.first_due).chain(paces);
        times.flatten().filter(|&time| time > now).min()
    }

    pub fn is_stale(&self) -> bool {
        self.latest_revision > self.loaded_revision
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// The deliveries that the expiry sweep must leave to this lane.
    pub fn taken_and_expired(&self, now: Timestamp) -> impl Iterator<Item = Uuid> {
        self.taken.iter().filter(move |(_, expires_at)| **expires_at <= now).map(|(&delivery, _)| delivery)
    }

    /// Its state, if that has changed enough to store.
    pub fn report(&mut self) -> Option<LaneReport> {
        let state = self.state();
        let second = |report: &LaneReport| report.last_success_at.map_or(0, Timestamp::as_second);
        let only_success_moved =
            LaneReport { last_success_at: self.reported.last_success_at, ..state } == self.reported;
        if only_success_moved && second(&state) - second(&self.reported) < SUCCESS_REPORT_SECONDS {
            return None;
        }
        self.reported = state.clone();
        Some(state)
    }

    pub fn should_release(&self, now: Timestamp) -> bool {
        let has_work = self.lines.iter().any(|line| !line.ready.is_empty() || line.is_behind(self.latest_stamp, now));
        let can_work_soon = has_work && !self.is_held() && self.pace.allows(after(now, LINGER));
        let is_idle = !can_work_soon && !self.wants_hastening && now >= after(self.active_at, LINGER);
        self.taken.is_empty() && (self.draining || is_idle)
    }

    pub fn release(mut self, now: Timestamp) -> LaneReport {
        self.lines.iter_mut().for_each(Line::forget_ready);
        let [fresh, bulk] = self.lines.each_ref().map(|line| line.position);
        let position = Position {
            seen: fresh.seen.min(bulk.seen),
            first_due: fresh.first_due.into_iter().chain(bulk.first_due).min(),
        };
        let work_at = if self.latest_stamp > position.seen { Some(now) } else { position.first_due };
        let due_at = match &*self.subscription {
            Subscription { deleted: true, .. } => work_at.map(|_| now),
            Subscription { target: None, .. } => work_at.map(|_| after(now, UNREADABLE_RETRY)),
            subscription if subscription.is_held() => None,
            _ => work_at.map(|work_at| self.pace.next_start.map_or(work_at, |next_start| next_start.max(work_at))),
        };
        LaneReport {
            seen_stamp: Some(position.seen),
            first_due_at: position.first_due,
            known_stamp: Some(self.latest_stamp).filter(|_| !self.is_stale()),
            due_at,
            ..self.state()
        }
    }

    fn next_move(&self, now: Timestamp) -> Option<(usize, usize, Move<'_>)> {
        let (line, index) = self.next_in_turn(now)?;
        let Waiting { ticket, event, .. } = &self.lines[line].ready[index];
        let throttle = self.subscription.controls.throttle.as_ref();
        let next = match event {
            _ if ticket.expires_at <= now => Move::LeaveToExpire,
            _ if self.subscription.deleted => Move::End(Fate::Cancelled),
            _ if throttle::suppresses(throttle, ticket, now) => Move::End(Fate::Suppressed),
            Loading::Erased => Move::End(Fate::Cancelled),
            Loading::Loaded(event) if self.in_flight < self.width() && self.pace.allows(now) => Move::Start(event),
            Loading::Loaded(_) | Loading::NotYet => return None,
        };
        Some((line, index, next))
    }

    fn start(&mut self, line: usize, index: usize, event: Arc<Event>, slots: &Budget, now: Timestamp) -> Step {
        let need = match self.in_flight {
            0 => Need::First,
            _ if self.window.has_grown() => Need::More,
            _ => Need::Spare,
        };
        let Some(slot) = slots.take(&self.owner, 1, need) else { return Step::Starved };
        let (ticket, bytes) = self.take(line, index, now);
        self.in_flight += 1;
        self.starts += 1;
        self.pace.started(now, self.subscription.controls.spacing());
        if ticket.bulk {
            self.bulk_pace.started(now, Some(BULK_SPACING));
        }
        let (subscription, timeout, is_probe) =
            (self.subscription.clone(), self.policy.timeout, self.health.breaker_open);
        Step::Send(Job { subscription, ticket, event, timeout, is_probe, _slot: slot, _bytes: bytes })
    }

    fn take(&mut self, line: usize, index: usize, now: Timestamp) -> (Ticket, Option<Share>) {
        let (ticket, bytes) = self.lines[line].ready.remove(index).map(|it| (it.ticket, it.bytes)).unwrap_or_default();
        self.taken.insert(ticket.delivery, ticket.expires_at);
        self.busy_keys.occupy(&ticket);
        self.active_at = now;
        (ticket, bytes)
    }

    /// The line, and the place in it, of the delivery whose turn it is. One that awaits its event lets the other
    /// line go first.
    fn next_in_turn(&self, now: Timestamp) -> Option<(usize, usize)> {
        let order: &[usize] = match self.starts % BULK_TURN {
            _ if !self.is_open() => &[],
            _ if !self.bulk_pace.allows(now) => &[0],
            turn if turn == BULK_TURN - 1 => &[1, 0],
            _ => &[0, 1],
        };
        let first_free = |line: usize| self.lines[line].ready.iter().position(|it| !self.busy_keys.hold(&it.ticket));
        let heads = order.iter().filter_map(|&line| Some((line, first_free(line)?)));
        heads.min_by_key(|&(line, index)| matches!(self.lines[line].ready[index].event, Loading::NotYet))
    }

    /// How many requests it may have in flight.
    fn width(&self) -> usize {
        if self.health.breaker_open { 1 } else { self.window.size(self.subscription.controls.max_concurrency) }
    }

    /// A deleted subscription's lane is not held: it cancels whatever reaches it.
    fn is_held(&self) -> bool {
        self.disabling || (self.subscription.is_held() && !self.subscription.deleted)
    }

    fn is_open(&self) -> bool {
        !self.is_held() && !self.is_stale() && !self.draining
    }

    /// A wait that was set under an older rate limit, or by a breaker that has since closed, no longer holds.
    fn drop_needless_wait(&mut self, now: Timestamp) {
        if !self.health.breaker_open {
            self.pace.resume(now, self.subscription.controls.spacing());
        }
    }

    fn state(&self) -> LaneReport {
        LaneReport {
            subscription: self.subscription.number,
            next_start_at: self.pace.next_start,
            health_epoch: self.health_epoch,
            failures: self.health.failures.try_into().unwrap_or(i32::MAX),
            failing_since: self.health.failing_since,
            last_success_at: self.health.last_success_at,
            breaker_open: self.health.breaker_open,
            announced: self.health.announced,
            ..LaneReport::default()
        }
    }
}
