//! The front of one of a lane's two lines, and what is known of the rows behind it.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;

use crate::dispatch::budget::Share;
use crate::event::Event;
use crate::store::lanes::{Front, Position, Ticket};

pub struct Waiting {
    pub ticket: Ticket,
    /// Reserved before the event is loaded.
    pub bytes: Option<Share>,
    pub event: Loading,
}

#[derive(Default)]
pub enum Loading {
    #[default]
    NotYet,
    Loaded(Arc<Event>),
    Erased,
}

pub struct Line {
    /// Due, in the order in which they go.
    pub ready: VecDeque<Waiting>,
    pub position: Position,
}

impl Line {
    pub fn at(position: Position) -> Self {
        Self { ready: VecDeque::new(), position }
    }

    /// Whether the table may hold due rows that are not in memory.
    pub fn is_behind(&self, latest_stamp: Timestamp, now: Timestamp) -> bool {
        latest_stamp > self.position.seen || self.position.first_due.is_some_and(|due| due <= now)
    }

    /// No unread row is due earlier. Reading from here passes over the dead rows that await a vacuum.
    pub fn read_from(&self) -> Timestamp {
        self.position.first_due.map_or(self.position.seen, |due| due.min(self.position.seen))
    }

    /// Notes a row that is in the table and not in memory.
    pub fn leave_in_table(&mut self, due_at: Timestamp) {
        self.position.first_due = Some(self.position.first_due.map_or(due_at, |first| first.min(due_at)));
    }

    pub fn forget_ready(&mut self) {
        for waiting in std::mem::take(&mut self.ready) {
            self.leave_in_table(waiting.ticket.due_at);
        }
    }

    /// Takes in the answer to a look for `most` rows.
    pub fn read(&mut self, mut front: Front, most: usize, now: Timestamp, is_known: impl Fn(&Ticket) -> bool) {
        front.tickets.sort_by_key(|ticket| (ticket.due_at, ticket.delivery));
        // Whatever was due when it was queued is due, though this clock may lag the database's.
        let due = front.tickets.partition_point(|ticket| ticket.due_at <= now.max(front.lane.stamp));
        let maybe_more = front.tickets.last().filter(|_| front.tickets.len() >= most);
        let first_due = front.tickets.get(due).or(maybe_more).map(|ticket| ticket.due_at);
        self.position = Position { seen: front.lane.stamp, first_due };
        let new = front.tickets.into_iter().take(due).filter(|ticket| !is_known(ticket));
        self.ready.extend(new.map(|ticket| Waiting { ticket, bytes: None, event: Loading::NotYet }));
    }
}
