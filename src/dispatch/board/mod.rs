//! All the lanes that this replica holds, and lists of those that need something, so that nothing scans them all for
//! each delivery.

mod errands;
mod turns;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::Settings;
use super::budget::Budget;
use super::clock::Clock;
use super::lane::{Job, Lane, Sent, Step};
use crate::event::time::after;
use crate::store::Wake;
use crate::store::settle::{Fate, Outcome, Settlement};
use turns::Turns;

/// How long an outcome that nothing waits on may wait for others to share its commit.
const SETTLE_LINGER: Duration = Duration::from_millis(25);
/// Requests started before the others get a turn on the CPU. When that is the bottleneck, work then waits here, where
/// lanes take turns, rather than on thousands of open connections.
const START_BATCH: usize = 8;
/// This many outcomes are settled with no wait for more.
const SETTLE_BATCH: usize = 500;
/// With this many waiting for Postgres, no request starts. A crash would repeat them all.
const MOST_UNSETTLED: usize = 2000;
/// Handovers kept for lanes that are about to be claimed, in bytes.
const EARLY_BYTES: usize = 2 << 20;
/// How long a lane that was shed is left for another replica to take.
const SHED_PAUSE: Duration = Duration::from_millis(500);
/// A later alarm is set by a later `tidy`.
const ALARM_REACH: Duration = Duration::from_secs(2);

pub struct Board {
    settings: Arc<Settings>,
    pub clock: Clock,
    /// Requests start only until then.
    pub lease_until: Instant,
    closing: bool,
    lanes: HashMap<i32, Lane>,
    slots: Budget,
    bytes: Budget,

    to_claim: Turns,
    early: HashMap<i32, Vec<Wake>>,
    early_bytes: usize,
    shed_until: HashMap<i32, Timestamp>,
    /// Lanes that have yet to hear that a delivery of theirs has expired.
    bereaved: HashSet<i32>,
    to_read: Turns,
    to_load: Turns,
    short_of_slots: Turns,
    short_of_bytes: Turns,
    alarms: BTreeSet<(Timestamp, i32)>,
    to_start: Turns,
    unsettled: Settlement,
    settle_at: Option<Timestamp>,
}

impl Board {
    pub fn new(settings: Arc<Settings>, clock: Clock, lease_until: Instant) -> Self {
        Self {
            slots: Budget::new(settings.workers),
            bytes: Budget::new(settings.memory_bytes),
            settings,
            clock,
            lease_until,
            closing: false,
            lanes: HashMap::new(),
            to_claim: Turns::default(),
            early: HashMap::new(),
            early_bytes: 0,
            shed_until: HashMap::new(),
            bereaved: HashSet::new(),
            to_read: Turns::default(),
            to_load: Turns::default(),
            short_of_slots: Turns::default(),
            short_of_bytes: Turns::default(),
            alarms: BTreeSet::new(),
            to_start: Turns::default(),
            unsettled: Settlement::default(),
            settle_at: None,
        }
    }

    pub fn lanes_held(&self) -> usize {
        self.lanes.len()
    }

    pub fn in_flight(&self) -> usize {
        self.slots.used()
    }

    /// Lanes have work, or have been edited.
    pub fn wake(&mut self, wakes: Vec<Wake>) {
        let now = self.clock.now();
        for wake in wakes {
            let number = wake.subscription;
            if let Some(lane) = self.lanes.get_mut(&number) {
                lane.receive(wake, &self.bytes, now);
                self.review(number, now);
            } else if !self.closing && !self.shed_until.contains_key(&number) {
                self.to_claim.join(number);
                let size: usize = wake.handover.iter().flat_map(|it| &it.work).map(|(ticket, _)| ticket.size).sum();
                if size > 0 && self.early_bytes + size <= EARLY_BYTES {
                    self.early_bytes += size;
                    self.early.entry(number).or_default().push(wake);
                }
            }
        }
    }

    /// Returns what became of the delivery, unless it is simply back in line.
    pub fn finish(&mut self, job: Job, sent: Sent) -> Option<Fate> {
        let (number, now) = (job.subscription.number, self.clock.now());
        let (outcome, notices) = self.lanes.get_mut(&number)?.finish(&job, sent, now, rand::random());
        let fate = outcome.as_ref().map(|outcome| outcome.fate);
        self.unsettled.notices.extend(notices);
        outcome.into_iter().for_each(|outcome| self.add_outcome(outcome, now));
        drop(job);
        // Those who were waiting for the freed slot and bytes come before the lane that freed them.
        for next in [self.short_of_slots.next(), self.short_of_bytes.next(), Some(number)].into_iter().flatten() {
            self.review(next, now);
        }
        fate
    }

    /// A few requests to start now, one from each lane in turn.
    pub fn take_jobs(&mut self) -> Vec<Job> {
        let now = self.clock.now();
        while let Some(&(_, number)) = self.alarms.first().filter(|(time, _)| *time <= now) {
            self.alarms.pop_first();
            self.review(number, now);
        }
        let mut jobs = Vec::new();
        while jobs.len() < START_BATCH && self.may_start() {
            let Some(number) = self.to_start.next() else { break };
            match self.lanes.get_mut(&number).map(|lane| lane.step(&self.slots, now)) {
                Some(Step::Send(job)) => jobs.push(job),
                Some(Step::Skip(outcome)) => self.add_outcome(outcome, now),
                Some(Step::Starved) => self.short_of_slots.join(number),
                Some(Step::Rest) | None => {}
            }
            if !self.short_of_slots.has(number) {
                self.review(number, now);
            }
        }
        jobs
    }

    /// When `take_jobs` may next have something, if nothing else happens.
    pub fn launch_due(&self) -> Option<Timestamp> {
        let has_more = self.may_start() && !self.to_start.is_empty();
        if has_more { Some(Timestamp::MIN) } else { self.alarms.first().map(|&(time, _)| time) }
    }

    /// Releases idle and drained lanes, and looks the others over in case one was passed by.
    pub fn tidy(&mut self) {
        let now = self.clock.now();
        self.shed_until.retain(|_, until| *until > now);
        for (number, lane) in self.lanes.extract_if(|_, lane| lane.should_release(now)) {
            if lane.draining {
                self.shed_until.insert(number, after(now, SHED_PAUSE));
            }
            self.unsettled.lanes.push(lane.release(now));
            self.settle_at = Some(now);
        }
        (self.short_of_slots, self.short_of_bytes) = Default::default();
        self.review_each(self.lanes.keys().copied().collect::<Vec<_>>());
    }

    /// Drains lanes down to a fair share, if it holds well over one.
    pub fn shed(&mut self, share: usize) {
        let mut kept: Vec<_> = self.lanes.values_mut().filter(|lane| !lane.draining).collect();
        if kept.len() > share + share / 4 {
            kept.sort_by_key(|lane| Reverse(lane.in_flight()));
            kept.into_iter().skip(share).for_each(|lane| lane.draining = true);
        }
    }

    pub fn close(&mut self) {
        self.closing = true;
        self.lanes.values_mut().for_each(|lane| lane.draining = true);
    }

    pub fn is_closed(&self) -> bool {
        self.closing && self.lanes.is_empty() && self.unsettled.len() == 0
    }

    fn may_start(&self) -> bool {
        Instant::now() < self.lease_until && self.unsettled.outcomes.len() < MOST_UNSETTLED
    }

    fn review_each(&mut self, numbers: impl IntoIterator<Item = i32>) {
        let now = self.clock.now();
        numbers.into_iter().for_each(|number| self.review(number, now));
    }

    /// Lists the lane for whatever it can do or lacks.
    fn review(&mut self, number: i32, now: Timestamp) {
        let Some(lane) = self.lanes.get(&number).filter(|lane| !lane.draining) else { return };
        if lane.can_step(now) {
            self.to_start.join(number);
        }
        if lane.is_stale() {
            self.to_claim.join(number);
        }
        if lane.looks(now).next().is_some() {
            self.to_read.join(number);
        }
        if lane.wants_events() && !self.short_of_bytes.has(number) {
            self.to_load.join(number);
        }
        self.alarms.extend(lane.alarm(now).filter(|&time| time < after(now, ALARM_REACH)).map(|it| (it, number)));
    }

    fn add_outcome(&mut self, outcome: Outcome, now: Timestamp) {
        let keys = outcome.ticket.keys;
        let holds_others_up = keys.ordering.is_some() || keys.throttle.is_some();
        let deadline = match outcome.fate {
            _ if holds_others_up || self.unsettled.outcomes.len() >= SETTLE_BATCH => now,
            Fate::RetryAt(due_at) => due_at.min(after(now, SETTLE_LINGER)),
            _ => after(now, SETTLE_LINGER),
        };
        self.settle_at = Some(self.settle_at.map_or(deadline, |earlier| earlier.min(deadline)));
        self.unsettled.outcomes.push(outcome);
    }
}
