//! How work reaches a lane: handed over by the commit that queued it, or read from the table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::Lane;
use super::line::{Loading, Waiting};
use crate::delivery::id;
use crate::dispatch::budget::{Budget, Need};
use crate::event::Event;
use crate::store::lanes::{Front, Look};
use crate::store::{Handover, Wake};
use crate::subscription::{Subscription, template};

/// A lane that has this many windows' worth lined up leaves further deliveries in the table.
const WINDOWS_HANDED_OVER: usize = 6;
/// Enough that a few throttled keys do not hide the others.
const FEWEST_READ_AHEAD: usize = 8;

impl Lane {
    /// Notes that the lane's row has this stamp and revision, or had.
    pub fn hear(&mut self, wake: &Wake, now: Timestamp) {
        if wake.stamp > self.latest_stamp {
            (self.latest_stamp, self.active_at) = (wake.stamp, now);
        }
        self.latest_revision = self.latest_revision.max(wake.revision);
    }

    /// Takes a commit's rows straight from memory, if it has seen every commit before that one.
    pub fn receive(&mut self, mut wake: Wake, bytes: &Budget, now: Timestamp) {
        self.hear(&wake, now);
        let Some(Handover { previous_stamp, work }) = wake.handover.take() else { return };
        let width = self.open_width();
        let [fresh, bulk] = &mut self.lines;
        if bulk.position.seen == previous_stamp {
            bulk.position.seen = wake.stamp;
        }
        if fresh.position.seen != previous_stamp {
            return;
        }
        fresh.position.seen = wake.stamp;
        // Rows that were left in the table go first.
        if fresh.is_behind(wake.stamp, now.max(wake.stamp)) {
            return fresh.leave_in_table(wake.stamp);
        }
        for (ticket, event) in work {
            if fresh.ready.len() >= WINDOWS_HANDED_OVER * width {
                return fresh.leave_in_table(wake.stamp);
            }
            let need = need_at(fresh.ready.len(), width, self.in_flight);
            let bytes = bytes.take(&self.owner, bytes_to_send(&self.subscription, ticket.size), need);
            let event = if bytes.is_some() { Loading::Loaded(event) } else { Loading::NotYet };
            fresh.ready.push_back(Waiting { ticket, bytes, event });
        }
    }

    /// The lines that are running short while the table has more.
    pub fn looks(&self, now: Timestamp) -> impl Iterator<Item = Look> {
        let (enough, horizon) = (self.width().max(FEWEST_READ_AHEAD), self.horizon(now));
        [false, true].into_iter().zip(&self.lines).filter_map(move |(bulk, line)| {
            let is_short = line.ready.len() < enough && line.is_behind(self.latest_stamp, horizon);
            (is_short && self.is_open()).then(|| Look {
                subscription: self.subscription.number,
                bulk,
                since: line.read_from(),
                most: (2 * enough - line.ready.len()).try_into().unwrap_or(i32::MAX),
            })
        })
    }

    /// The deliveries that a read must leave out.
    pub fn known(&self) -> impl Iterator<Item = Uuid> {
        let ready = self.lines.iter().flat_map(|line| &line.ready).map(|waiting| waiting.ticket.delivery);
        self.taken.keys().copied().chain(ready)
    }

    /// Nothing may be settled between a look and this, or a finished delivery could be read again.
    pub fn read(&mut self, look: &Look, front: Front, now: Timestamp) {
        self.hear(&front.lane, now);
        // A handover may have arrived while the read was under way.
        let known: HashSet<Uuid> = self.known().collect();
        let (most, horizon) = (look.most.unsigned_abs() as usize, self.horizon(now));
        self.lines[usize::from(look.bulk)].read(front, most, horizon, |ticket| known.contains(&ticket.delivery));
    }

    /// Reserves memory for the next deliveries, and adds to `wanted` the events that they still need. Returns false
    /// if memory ran short.
    pub fn reserve(&mut self, bytes: &Budget, wanted: &mut Vec<Uuid>) -> bool {
        let (width, mut enough_memory) = (self.open_width(), true);
        for line in &mut self.lines {
            let next = line.ready.iter_mut().filter(|waiting| !self.busy_keys.hold(&waiting.ticket)).take(width);
            for (place, waiting) in next.enumerate().filter(|(_, it)| matches!(it.event, Loading::NotYet)) {
                let need = need_at(place, width, self.in_flight);
                let size = bytes_to_send(&self.subscription, waiting.ticket.size);
                waiting.bytes = waiting.bytes.take().or_else(|| bytes.take(&self.owner, size, need));
                if waiting.bytes.is_none() {
                    enough_memory = false;
                    break;
                }
                wanted.push(id::of_event(waiting.ticket.delivery));
            }
        }
        enough_memory
    }

    /// Whether it will soon have nothing to send for want of events. Waiting until then makes for larger reads.
    pub fn wants_events(&self) -> bool {
        let lacks_event = |waiting: &Waiting| matches!(waiting.event, Loading::NotYet);
        self.is_open()
            && self.lines.iter().any(|line| {
                let next = line.ready.iter().filter(|waiting| !self.busy_keys.hold(&waiting.ticket));
                next.take(self.width().div_ceil(2)).any(lacks_event)
            })
    }

    /// Takes in the events that `reserve` asked for.
    pub fn load(&mut self, events: &HashMap<Uuid, Arc<Event>>) {
        let asked = self.lines.iter_mut().flat_map(|line| &mut line.ready);
        for waiting in asked.filter(|it| it.bytes.is_some() && matches!(it.event, Loading::NotYet)) {
            let event = events.get(&id::of_event(waiting.ticket.delivery));
            waiting.event = event.cloned().map_or(Loading::Erased, Loading::Loaded);
        }
    }

    /// Frees what `reserve` took for events that could not be read.
    pub fn unreserve(&mut self) {
        let ready = self.lines.iter_mut().flat_map(|line| &mut line.ready);
        ready.filter(|it| matches!(it.event, Loading::NotYet)).for_each(|waiting| waiting.bytes = None);
    }

    fn open_width(&self) -> usize {
        if self.is_open() { self.width() } else { 0 }
    }

    /// Rows due by then are wanted. A deleted subscription's are all cancelled, due or not.
    fn horizon(&self, now: Timestamp) -> Timestamp {
        if self.subscription.deleted { Timestamp::MAX } else { now }
    }
}

/// How badly a lane needs the event of the delivery at this place in line.
fn need_at(place: usize, width: usize, in_flight: usize) -> Need {
    match place {
        0 if in_flight == 0 => Need::First,
        _ if place < width => Need::More,
        _ => Need::Spare,
    }
}

/// The event, and the body that is made of it.
fn bytes_to_send(subscription: &Subscription, event_bytes: usize) -> usize {
    event_bytes + subscription.controls.template.as_ref().map_or(event_bytes, |_| template::max_output(event_bytes))
}
