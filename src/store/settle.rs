//! Recording what became of deliveries, and the state of their lanes, in one commit.

use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::composite::Record;
use super::lanes::Ticket;
use super::{Result, Store, Wake, int};
use crate::delivery::outcome::Reply;
use crate::delivery::{DeathReason, Status, id};

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub ticket: Ticket,
    pub fate: Fate,
    pub attempt: Option<Attempt>,
    /// Why it was not sent, when that is a fault.
    pub error: Option<String>,
    /// The new end of its throttle key's interval.
    pub quiet_until: Option<Timestamp>,
}

impl Outcome {
    pub fn last_error(&self) -> Option<String> {
        self.attempt.as_ref().and_then(|attempt| attempt.reply.error()).or_else(|| self.error.clone())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Delivered,
    RetryAt(Timestamp),
    Dead(DeathReason),
    Suppressed,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub started_at: Timestamp,
    pub duration: Duration,
    pub reply: Reply,
    /// A breaker's probe, which is not charged to the delivery.
    pub is_probe: bool,
}

composite! {
    /// What the lane's next holder must know.
    #[derive(Clone, Default, PartialEq)]
    pub struct LaneReport {
        pub subscription: i32,
        pub next_start_at: Option<Timestamp>,
        pub health_epoch: i32,
        pub failures: i32,
        pub failing_since: Option<Timestamp>,
        pub last_success_at: Option<Timestamp>,
        pub breaker_open: bool,
        pub announced: bool,
        /// Setting it releases the lane, at this position.
        pub seen_stamp: Option<Timestamp>,
        pub first_due_at: Option<Timestamp>,
        /// If the lane still has this stamp, it is next due at `due_at`.
        pub known_stamp: Option<Timestamp>,
        pub due_at: Option<Timestamp>,
    }
}

composite! {
    /// A change in a subscription's health.
    #[derive(Clone, PartialEq)]
    pub struct NewNotice {
        pub id: Uuid,
        pub subscription: i32,
        pub kind: &'static str,
        /// The event's data. With none, the owner is not told.
        pub data: Option<String>,
        /// Setting it turns the subscription off, unless it was edited after `revision`.
        pub disabled_reason: Option<&'static str>,
        pub revision: i64,
    }
}

composite! {
    struct OutcomeRow<'a> {
        delivery: Uuid,
        subscription: i32,
        bulk: bool,
        due_at: Timestamp,
        attempts: i32,
        status: &'a str,
        reason: Option<&'a str>,
        next_due_at: Option<Timestamp>,
        is_probe: bool,
        ordering_key: Option<i64>,
        throttle_key: Option<i64>,
        quiet_until: Option<Timestamp>,
        attempted_at: Option<Timestamp>,
        duration_ms: Option<i32>,
        status_code: Option<i32>,
        error: Option<String>,
        response_body: Option<&'a [u8]>,
    }
}

#[derive(Debug, Default)]
pub struct Settlement {
    pub outcomes: Vec<Outcome>,
    pub lanes: Vec<LaneReport>,
    pub notices: Vec<NewNotice>,
}

impl Settlement {
    pub fn len(&self) -> usize {
        self.outcomes.len() + self.lanes.len() + self.notices.len()
    }
}

impl Store {
    /// Returns the lanes that this gave new work, or nothing if the replica has lost its lease. Safe to repeat.
    pub async fn settle(&self, me: Uuid, settlement: &Settlement) -> Result<Option<Vec<Wake>>> {
        let Settlement { outcomes, lanes, notices } = settlement;
        let rows: Vec<_> = outcomes.iter().map(row_of).collect();
        let row = self.row("select settle($1, $2, $3, $4)", &[&me, &rows, lanes, notices]).await?;
        if rows.iter().any(|row| row.reason.is_some()) {
            self.signals().outbox.notify_one();
        }
        if !notices.is_empty() {
            self.signals().notices.notify_one();
        }
        row.try_get::<_, Option<Vec<Record>>>(0)?.map(|woken| Wake::read_all(&woken)).transpose()
    }
}

fn row_of(outcome: &Outcome) -> OutcomeRow<'_> {
    let Outcome { ticket, attempt, .. } = outcome;
    let (status, reason, next_due_at) = match outcome.fate {
        Fate::Delivered => (Status::Delivered, None, None),
        Fate::RetryAt(due_at) => (Status::Retrying, None, Some(due_at)),
        // It is marked dead only once the DLQ has it.
        Fate::Dead(reason) => (Status::Retrying, Some(reason.as_str()), None),
        Fate::Suppressed => (Status::Suppressed, None, None),
        Fate::Cancelled => (Status::Cancelled, None, None),
    };
    let reply = attempt.as_ref().map(|attempt| &attempt.reply);
    OutcomeRow {
        delivery: ticket.delivery,
        subscription: id::subscription_of(ticket.delivery),
        bulk: ticket.bulk,
        due_at: ticket.due_at,
        attempts: int(ticket.attempts),
        status: status.as_str(),
        reason,
        next_due_at,
        is_probe: attempt.as_ref().is_some_and(|attempt| attempt.is_probe),
        ordering_key: ticket.keys.ordering,
        throttle_key: ticket.keys.throttle,
        quiet_until: outcome.quiet_until,
        attempted_at: attempt.as_ref().map(|attempt| attempt.started_at),
        duration_ms: attempt.as_ref().map(|attempt| int(attempt.duration.as_millis())),
        status_code: reply.and_then(Reply::status).map(i32::from),
        error: outcome.last_error().map(|error| error.replace('\0', "\u{FFFD}")),
        response_body: match reply {
            Some(Reply::Answered { body, .. }) if !body.is_empty() => Some(body),
            _ => None,
        },
    }
}
