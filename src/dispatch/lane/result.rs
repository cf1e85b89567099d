//! What a lane makes of a finished request.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use super::line::{Loading, Waiting};
use super::window::Window;
use super::{Job, Lane, throttle};
use crate::delivery::DeathReason;
use crate::delivery::outcome::{Reply, Verdict};
use crate::event::time::{after, to_micros};
use crate::store::lanes::Ticket;
use crate::store::settle::{Attempt, Fate, NewNotice, Outcome};
use crate::subscription::health::{Notice, makes_notices};
use crate::subscription::{DisabledReason, Target};

/// How a job ended.
pub enum Sent {
    Attempted {
        started_at: Timestamp,
        duration: Duration,
        reply: Reply,
    },
    Unrenderable(String),
    /// It never started, and is not the delivery's fault.
    Abandoned,
}

impl Lane {
    /// `chance` is uniform in 0..1.
    pub fn finish(&mut self, job: &Job, sent: Sent, now: Timestamp, chance: f64) -> (Option<Outcome>, Vec<NewNotice>) {
        self.in_flight -= 1;
        self.active_at = now;
        let ticket = job.ticket;
        let (fate, attempt, error) = match sent {
            Sent::Abandoned => {
                self.let_go(&ticket);
                self.lines[usize::from(ticket.bulk)].ready.push_front(Waiting {
                    ticket,
                    bytes: None,
                    event: Loading::NotYet,
                });
                return (None, Vec::new());
            }
            Sent::Unrenderable(error) => {
                (Fate::Dead(DeathReason::Unrenderable), None, Some(format!("template: {error}")))
            }
            Sent::Attempted { started_at, duration, reply } => {
                self.observe(&reply, now);
                let fate = self.fate(job, &reply, now, chance);
                (fate, Some(Attempt { started_at, duration, reply, is_probe: job.is_probe }), None)
            }
        };
        let throttle = self.subscription.controls.throttle.as_ref();
        let quiet_until = throttle::quiet_until(throttle, &ticket, fate == Fate::Delivered, now);
        let outcome = Outcome { ticket, fate, attempt, error, quiet_until };
        let notices = self.notices(job, &outcome, now);
        (Some(outcome), notices)
    }

    /// The outcome is committed.
    pub fn settled(&mut self, outcome: &Outcome) {
        let ticket = &outcome.ticket;
        self.let_go(ticket);
        if let Fate::RetryAt(due_at) = outcome.fate {
            self.lines[usize::from(ticket.bulk)].leave_in_table(due_at);
        }
        if outcome.quiet_until.is_some() {
            let ready = self.lines.iter_mut().flat_map(|line| &mut line.ready).map(|waiting| &mut waiting.ticket);
            let same_key = ready.filter(|other| other.keys.throttle == ticket.keys.throttle);
            same_key.for_each(|other| other.quiet_until = outcome.quiet_until);
        }
    }

    /// One of its deliveries has died of its age, in the table.
    pub fn expired(&mut self) -> Option<NewNotice> {
        let news = self.health.news(false, true)?;
        Some(self.notice(news, None, Some(DeathReason::Expired.to_string()), None))
    }

    fn let_go(&mut self, ticket: &Ticket) {
        self.taken.remove(&ticket.delivery);
        self.busy_keys.vacate(ticket);
    }

    fn observe(&mut self, reply: &Reply, now: Timestamp) {
        let was_open = self.health.breaker_open;
        self.window.observe(reply, self.in_flight + 1, self.subscription.controls.max_concurrency);
        if reply.is_success() {
            self.health.succeeded(to_micros(now));
        } else {
            self.health.failed(to_micros(now), &self.breaker);
        }
        if self.health.breaker_open {
            self.window = Window::new();
            self.wants_hastening |= !was_open;
            self.pace.wait_until(after(now, self.breaker.probe_every.max(self.policy.asked_wait(reply))));
        } else if was_open {
            self.drop_needless_wait(now);
        }
    }

    fn fate(&self, job: &Job, reply: &Reply, now: Timestamp, chance: f64) -> Fate {
        let failures = job.ticket.failures + 1;
        let wait = match self.policy.judge(reply, !job.is_probe && failures >= job.ticket.budget) {
            Verdict::Delivered => return Fate::Delivered,
            Verdict::Dead(reason) => return Fate::Dead(reason),
            // It waits on the breaker instead, at the back of the line.
            Verdict::Retry if self.health.breaker_open => Duration::ZERO,
            Verdict::Retry => self.policy.wait(reply, failures, chance),
        };
        // A row's due time only rises: that is how a repeated settle knows it, and why a position stays safe.
        Fate::RetryAt(to_micros(after(now, wait).max(after(job.ticket.due_at, Duration::from_micros(1)))))
    }

    fn notices(&mut self, job: &Job, outcome: &Outcome, now: Timestamp) -> Vec<NewNotice> {
        let delivered = outcome.fate == Fate::Delivered;
        let tells = makes_notices(&job.event.kind);
        let news = tells.then(|| self.health.news(delivered, matches!(outcome.fate, Fate::Dead(_)))).flatten();
        let disabled_reason = match outcome.fate {
            // The reply may be from a URL that has been replaced since.
            _ if self.disabling || job.subscription.revision != self.subscription.revision => None,
            Fate::Dead(DeathReason::Gone) => Some(DisabledReason::Gone),
            _ => self.health.is_hopeless(now, &self.breaker).then_some(DisabledReason::Failing),
        };
        self.disabling |= disabled_reason.is_some();

        let reply = outcome.attempt.as_ref().map(|attempt| &attempt.reply);
        let notice = |kind, reason| {
            let notice = self.notice(kind, reason, outcome.last_error(), reply.and_then(Reply::status));
            NewNotice { data: notice.data.filter(|_| tells), ..notice }
        };
        let disabled = disabled_reason.map(|reason| notice(Notice::Disabled, Some(reason)));
        news.map(|kind| notice(kind, None)).into_iter().chain(disabled).collect()
    }

    fn notice(
        &self,
        kind: Notice,
        disabled_reason: Option<DisabledReason>,
        last_error: Option<String>,
        last_status_code: Option<u16>,
    ) -> NewNotice {
        let data = json!({
            "subscriptionId": self.subscription.id,
            "hookId": self.subscription.hook_id(),
            "host": self.subscription.target.as_ref().map(Target::host),
            "consecutiveFailures": self.health.failures,
            "failingSince": self.health.failing_since,
            "lastError": last_error,
            "lastStatusCode": last_status_code,
            "disabledReason": disabled_reason,
        });
        NewNotice {
            id: Uuid::now_v7(),
            subscription: self.subscription.number,
            kind: kind.as_str(),
            data: Some(data.to_string()),
            disabled_reason: disabled_reason.map(DisabledReason::as_str),
            revision: self.subscription.revision,
        }
    }
}
