//! When a lane's next request may start, for its rate limit and its breaker's probes.

use std::time::Duration;

use jiff::Timestamp;

use crate::event::time::{after, to_micros};

/// Timers fire a little late. Making up for this much keeps the mean at the limit, and cannot bunch requests.
const CATCH_UP: Duration = Duration::from_millis(5);

pub struct Pace {
    pub next_start: Option<Timestamp>,
}

impl Pace {
    pub fn allows(&self, now: Timestamp) -> bool {
        self.next_start <= Some(now)
    }

    pub fn started(&mut self, now: Timestamp, spacing: Option<Duration>) {
        let planned = self.next_start.filter(|&planned| after(planned, CATCH_UP) >= now).unwrap_or(now);
        self.next_start = spacing.map(|spacing| after(planned, spacing));
    }

    pub fn wait_until(&mut self, time: Timestamp) {
        self.next_start = self.next_start.max(Some(to_micros(time)));
    }

    /// Forgets any wait that the rate limit alone does not call for.
    pub fn resume(&mut self, now: Timestamp, spacing: Option<Duration>) {
        self.next_start = self.next_start.min(spacing.map(|spacing| after(now, spacing)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_to_the_rate_though_timers_are_late_and_saves_up_nothing() {
        let (mut pace, spacing) = (Pace { next_start: None }, Some(Duration::from_millis(50)));
        let ticks = (0..1000).step_by(3).chain((5000..6000).step_by(3));
        let mut starts = ticks.map(|tick| Timestamp::from_millisecond(tick).unwrap()).filter(|&now| {
            let allowed = pace.allows(now);
            if allowed {
                pace.started(now, spacing);
            }
            allowed
        });
        assert_eq!(starts.by_ref().take_while(|start| start.as_second() == 0).count(), 20);
        assert_eq!(starts.count(), 19);
    }
}
