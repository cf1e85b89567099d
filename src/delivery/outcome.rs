//! What a receiver's reply means for the delivery.

use std::time::Duration;

use jiff::Timestamp;

use super::DeathReason;
use super::backoff::Backoff;
use crate::event::time::between;

/// How much of a reply's body is recorded.
pub const RECORDED_REPLY_BYTES: usize = 1024;

/// The daemon's delivery settings, or a subscription's overrides of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub timeout: Duration,
    pub max_attempts: u32,
    pub max_age: Duration,
    pub backoff: Backoff,
    pub retry_client_errors: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Answered {
        status: u16,
        body: Vec<u8>,
        retry_after: Option<Duration>,
    },
    TimedOut,
    /// No answer for another reason, in words that hold no URL.
    Failed(String),
}

impl Reply {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Answered { status, .. } => Some(*status),
            Self::TimedOut | Self::Failed(_) => None,
        }
    }

    pub fn is_success(&self) -> bool {
        matches!(self.status(), Some(200..300))
    }

    pub fn error(&self) -> Option<String> {
        match self {
            _ if self.is_success() => None,
            Self::Answered { status, .. } => Some(format!("HTTP {status}")),
            Self::TimedOut => Some("timed out".to_owned()),
            Self::Failed(error) => Some(error.clone()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Delivered,
    Retry,
    Dead(DeathReason),
}

impl Policy {
    pub fn judge(&self, reply: &Reply, was_last_try: bool) -> Verdict {
        match reply.status() {
            Some(200..300) => Verdict::Delivered,
            Some(410) => Verdict::Dead(DeathReason::Gone),
            Some(status @ 300..500) if !self.retry_client_errors && !matches!(status, 408 | 425 | 429) => {
                Verdict::Dead(DeathReason::Refused)
            }
            _ if was_last_try => Verdict::Dead(DeathReason::Exhausted),
            _ => Verdict::Retry,
        }
    }

    /// The backoff, or longer if the receiver asked for it.
    pub fn wait(&self, reply: &Reply, failures: u32, chance: f64) -> Duration {
        self.backoff.wait(failures, chance).max(self.asked_wait(reply))
    }

    /// The reply's `Retry-After`, up to the backoff's cap.
    pub fn asked_wait(&self, reply: &Reply) -> Duration {
        match reply {
            Reply::Answered { retry_after: Some(asked), .. } => self.backoff.cap.min(*asked),
            _ => Duration::ZERO,
        }
    }
}

/// Whole seconds, or an HTTP date.
pub fn parse_retry_after(header: &str, now: Timestamp) -> Option<Duration> {
    let header = header.trim();
    if !header.is_empty() && header.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(header.parse().unwrap_or(u64::MAX)));
    }
    Some(between(now, httpdate::parse_http_date(header).ok()?.try_into().ok()?))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const POLICY: Policy = Policy {
        timeout: Duration::from_secs(10),
        max_attempts: 4,
        max_age: Duration::from_secs(86_400),
        backoff: Backoff { base: Duration::from_secs(2), cap: Duration::from_secs(60), jitter: 0.0 },
        retry_client_errors: false,
    };

    pub fn answer(status: u16) -> Reply {
        Reply::Answered { status, body: Vec::new(), retry_after: None }
    }

    #[test]
    fn follows_the_outcome_table() {
        let refused = Verdict::Dead(DeathReason::Refused);
        let gone = Verdict::Dead(DeathReason::Gone);
        let table = [(204, Verdict::Delivered), (302, refused), (404, refused), (410, gone)];
        for (status, verdict) in table.into_iter().chain([408, 425, 429, 500, 599].map(|it| (it, Verdict::Retry))) {
            assert_eq!(POLICY.judge(&answer(status), false), verdict, "{status}");
        }
        assert_eq!(POLICY.judge(&Reply::TimedOut, false), Verdict::Retry);
        assert_eq!(POLICY.judge(&answer(500), true), Verdict::Dead(DeathReason::Exhausted));

        let patient = Policy { retry_client_errors: true, ..POLICY };
        assert_eq!([404, 410].map(|status| patient.judge(&answer(status), false)), [Verdict::Retry, gone]);
    }

    #[test]
    fn retry_after_lengthens_the_wait_up_to_the_cap() {
        let now = "2015-10-21T07:28:00Z".parse().unwrap();
        let wait = |header| {
            let reply = Reply::Answered { status: 429, body: Vec::new(), retry_after: parse_retry_after(header, now) };
            POLICY.wait(&reply, 1, 0.0).as_secs()
        };
        let headers = ["1", "30", "99999999999999999999999", "Wed, 21 Oct 2015 07:28:45 GMT", "-5", "soon"];
        assert_eq!(headers.map(wait), [2, 30, 60, 45, 2, 2]);
    }
}
