//! One request in flight for each throttle key, and none within the interval after a delivered one.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;

use crate::event::time::after;
use crate::store::lanes::Ticket;
use crate::subscription::controls::Throttle;

/// A key stays busy until its outcome is settled, so that the interval read from the database is never out of date.
#[derive(Default)]
pub struct BusyKeys(HashSet<i64>);

impl BusyKeys {
    pub fn hold(&self, ticket: &Ticket) -> bool {
        ticket.keys.throttle.is_some_and(|key| self.0.contains(&key))
    }

    pub fn occupy(&mut self, ticket: &Ticket) {
        self.0.extend(ticket.keys.throttle);
    }

    pub fn vacate(&mut self, ticket: &Ticket) {
        if let Some(key) = ticket.keys.throttle {
            self.0.remove(&key);
        }
    }
}

pub fn suppresses(throttle: Option<&Throttle>, ticket: &Ticket, now: Timestamp) -> bool {
    throttle.is_some() && ticket.keys.are_suppressed(ticket.quiet_until, now)
}

/// The new end of the key's interval, if the attempt changes it.
pub fn quiet_until(throttle: Option<&Throttle>, ticket: &Ticket, delivered: bool, now: Timestamp) -> Option<Timestamp> {
    let interval = Duration::from_secs(throttle.filter(|_| ticket.keys.throttle.is_some())?.interval_seconds.into());
    if ticket.keys.bypasses_throttle { Some(Timestamp::UNIX_EPOCH) } else { delivered.then(|| after(now, interval)) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::subscription::routing::Keys;

    #[test]
    fn only_a_delivery_starts_an_interval_and_a_bypass_ends_it() {
        let throttle = Some(&Throttle { key: Vec::new(), interval_seconds: 60, bypass: None });
        let at = |second| Timestamp::constant(second, 0);
        let alert = Ticket { keys: Keys { throttle: Some(1), ..Keys::default() }, ..Ticket::default() };
        assert_eq!(quiet_until(throttle, &alert, false, at(10)), None);

        let repeat = Ticket { quiet_until: quiet_until(throttle, &alert, true, at(10)), ..alert };
        assert_eq!([69, 70].map(|second| suppresses(throttle, &repeat, at(second))), [true, false]);

        let cleared = Ticket { keys: Keys { bypasses_throttle: true, ..repeat.keys }, ..repeat };
        assert!(!suppresses(throttle, &cleared, at(11)));
        let next = Ticket { quiet_until: quiet_until(throttle, &cleared, false, at(11)), ..alert };
        assert!(!suppresses(throttle, &next, at(12)));
    }
}
