//! What the board wants of the database, and what it makes of the answers. The clerk calls these in pairs.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::Board;
use super::turns::Turns;
use crate::delivery::id;
use crate::dispatch::Settings;
use crate::dispatch::lane::Lane;
use crate::event::Event;
use crate::store::Wake;
use crate::store::lanes::{Claim, Expired, Front, Look};
use crate::store::settle::{Outcome, Settlement};
use crate::subscription::health::makes_notices;

/// Bounds on one statement, and so on how long a new lane waits behind the busy ones.
const LANE_BATCH: usize = 250;
const LOAD_BATCH: usize = 500;
const LOAD_BATCH_BYTES: usize = 8 << 20;

impl Board {
    /// When the clerk next has something to do, its polls aside.
    pub fn clerk_due(&self) -> Option<Timestamp> {
        let is_waiting = [&self.to_claim, &self.to_read, &self.to_load].iter().any(|turns| !turns.is_empty());
        if is_waiting { Some(Timestamp::MIN) } else { self.settle_at }
    }

    pub fn take_settlement(&mut self) -> Option<Settlement> {
        self.settle_at.take_if(|time| *time <= self.clock.now())?;
        let mut settlement = std::mem::take(&mut self.unsettled);
        let with_outcomes = settlement.outcomes.iter().map(|outcome| id::subscription_of(outcome.ticket.delivery));
        for number in with_outcomes.chain(settlement.notices.iter().map(|notice| notice.subscription)) {
            settlement.lanes.extend(self.lanes.get_mut(&number).and_then(Lane::report));
        }
        Some(settlement)
    }

    pub fn settled(&mut self, outcomes: &[Outcome], woken: Vec<Wake>) {
        let mut touched = Turns::default();
        for outcome in outcomes {
            let number = id::subscription_of(outcome.ticket.delivery);
            if let Some(lane) = self.lanes.get_mut(&number) {
                lane.settled(outcome);
                touched.join(number);
            }
        }
        self.wake(woken);
        self.review_each(touched.take(usize::MAX));
    }

    /// `due` lists every lane that the database has down as this replica's. Any other is erased or someone else's.
    pub fn polled(&mut self, due: Vec<Wake>) {
        if due.iter().filter(|wake| self.lanes.contains_key(&wake.subscription)).count() < self.lanes.len() {
            let listed: HashSet<i32> = due.iter().map(|wake| wake.subscription).collect();
            self.lanes.iter_mut().for_each(|(number, lane)| lane.draining |= !listed.contains(number));
        }
        self.wake(due);
    }

    pub fn take_claims(&mut self) -> Vec<i32> {
        // A lane whose release is on its way must not be taken again before that is committed.
        if self.unsettled.lanes.is_empty() { self.to_claim.take(LANE_BATCH) } else { Vec::new() }
    }

    /// `claims` answers `asked`. The rest are another replica's, or gone.
    pub fn claimed(&mut self, asked: &[i32], claims: Vec<Claim>) {
        let (now, Settings { policy, breaker, .. }) = (self.clock.now(), &*self.settings.clone());
        let mut refused: HashSet<i32> = asked.iter().copied().collect();
        for claim in claims {
            refused.remove(&claim.subscription.number);
            match self.lanes.entry(claim.subscription.number) {
                Entry::Occupied(lane) => lane.into_mut().reload(claim, policy, now),
                Entry::Vacant(place) => place.insert(Lane::new(claim, policy, *breaker, now)).draining = self.closing,
            }
        }
        for &number in asked {
            let early = self.early.remove(&number).unwrap_or_default();
            let Some(lane) = self.lanes.get_mut(&number) else { continue };
            lane.draining |= refused.contains(&number);
            early.into_iter().for_each(|wake| lane.receive(wake, &self.bytes, now));
            self.review(number, now);
        }
        self.tell_of_expiries();
        if self.early.is_empty() {
            self.early_bytes = 0;
        }
    }

    pub fn forget_handovers(&mut self) {
        (self.early, self.early_bytes) = (HashMap::new(), 0);
    }

    /// What to read from the queue, and the deliveries to leave out.
    pub fn take_looks(&mut self) -> (Vec<Look>, Vec<Uuid>) {
        let now = self.clock.now();
        let lanes: Vec<_> = self.to_read.take(LANE_BATCH).iter().filter_map(|number| self.lanes.get(number)).collect();
        (lanes.iter().flat_map(|lane| lane.looks(now)).collect(), lanes.iter().flat_map(|lane| lane.known()).collect())
    }

    pub fn read(&mut self, looks: &[Look], mut fronts: HashMap<(i32, bool), Front>) {
        let now = self.clock.now();
        for look in looks {
            match (self.lanes.get_mut(&look.subscription), fronts.remove(&(look.subscription, look.bulk))) {
                (Some(lane), Some(front)) => lane.read(look, front, now),
                // Its owner was erased.
                (Some(lane), None) => lane.draining = true,
                (None, _) => {}
            }
        }
        self.review_each(looks.iter().map(|look| look.subscription));
    }

    /// The lanes that want events, and those events' ids.
    pub fn take_loads(&mut self) -> (Vec<i32>, Vec<Uuid>) {
        let (mut numbers, mut events, bytes_before) = (Vec::new(), Vec::new(), self.bytes.used());
        while events.len() < LOAD_BATCH && self.bytes.used() < bytes_before + LOAD_BATCH_BYTES {
            let Some(number) = self.to_load.next() else { break };
            if self.lanes.get_mut(&number).is_some_and(|lane| !lane.reserve(&self.bytes, &mut events)) {
                self.short_of_bytes.join(number);
            }
            numbers.push(number);
        }
        (numbers, events)
    }

    /// With no `events`, the read failed.
    pub fn loaded(&mut self, numbers: Vec<i32>, events: Option<&HashMap<Uuid, Arc<Event>>>) {
        for number in &numbers {
            match (self.lanes.get_mut(number), events) {
                (Some(lane), Some(events)) => lane.load(events),
                (Some(lane), None) => lane.unreserve(),
                (None, _) => {}
            }
        }
        self.review_each(numbers);
    }

    /// The time, and the deliveries that have expired by then but are this replica's to settle.
    pub fn expiry(&self) -> (Timestamp, Vec<Uuid>) {
        let now = self.clock.now();
        (now, self.lanes.values().flat_map(|lane| lane.taken_and_expired(now)).collect())
    }

    /// A lane that is not held hears of its loss once it is claimed.
    pub fn expired(&mut self, deliveries: &[Expired], woken: Vec<Wake>) {
        self.wake(woken);
        for Expired { subscription, .. } in deliveries.iter().filter(|it| makes_notices(&it.event_type)) {
            self.bereaved.insert(*subscription);
        }
        self.tell_of_expiries();
    }

    pub fn lane_to_hasten(&self) -> Option<i32> {
        self.lanes.iter().find(|(_, lane)| lane.wants_hastening).map(|(&number, _)| number)
    }

    pub fn hastened(&mut self, number: i32) {
        self.lanes.entry(number).and_modify(|lane| lane.wants_hastening = false);
    }

    fn tell_of_expiries(&mut self) {
        for number in self.bereaved.extract_if(|&number| !self.to_claim.has(number)) {
            if let Some(notice) = self.lanes.get_mut(&number).and_then(Lane::expired) {
                self.unsettled.notices.push(notice);
                self.settle_at = Some(Timestamp::MIN);
            }
        }
    }
}
