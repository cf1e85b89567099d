//! The API's filters, as flags.

use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::{Span, SpanRelativeTo, Timestamp};
use serde::Serialize;
use uuid::Uuid;

use crate::delivery::DeathReason;
use crate::event;

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only this subscription's
    #[arg(long = "subscription", alias = "subscription-id", value_name = "ID")]
    pub subscription_id: Option<Uuid>,
    /// Only events of this type
    #[arg(long = "type", alias = "event-type", value_name = "TYPE")]
    pub event_type: Option<String>,
    /// Only this event's
    #[arg(long = "event", alias = "event-id", value_name = "ID")]
    pub event_id: Option<String>,
    /// Only those that died for this reason
    #[arg(long, value_parser = one_of(DeathReason::ALL, DeathReason::as_str), ignore_case = true)]
    pub reason: Option<DeathReason>,
    /// Only those whose last reply had this HTTP status
    #[arg(long, value_name = "CODE")]
    pub status_code: Option<u16>,
    /// Only these deliveries, separated by commas
    #[arg(long, value_delimiter = ',')]
    pub ids: Option<Vec<Uuid>>,
    #[command(flatten)]
    #[serde(flatten)]
    pub created: Period,
    /// Only those that died at or after this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub dead_since: Option<Timestamp>,
}

#[derive(clap::Args, Serialize)]
pub struct Period {
    /// Only those created at or after this time: 2026-12-01, "2026-12-01 09:30" (UTC), RFC 3339, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub since: Option<Timestamp>,
    /// Only those created before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub until: Option<Timestamp>,
}

/// One of a set of words, which `--help` lists and a shell completes.
pub fn one_of<T>(all: &'static [T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = String> + Copy + Send + Sync,
{
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(|word| word.parse::<T>())
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    time_from(text.trim(), Timestamp::now())
        .ok_or("write a date (2026-12-01), a time (2026-12-01T09:30:00Z) or an age (90s, 15m, 2h, 3d)")
}

fn time_from(text: &str, now: Timestamp) -> Option<Timestamp> {
    // A bare number could be a date, an age or a Unix time.
    if text.parse::<f64>().is_err()
        && let Some(time) = event::time::parse(text)
    {
        return Some(time);
    }
    let age = text.to_lowercase().parse::<Span>().ok()?.abs();
    now.checked_sub(age.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        let now = "2026-12-03T12:00:00Z".parse().unwrap();
        for (text, expected) in [
            ("2026-12-01", "2026-12-01T00:00:00Z"),
            ("2026-12-01 09:30", "2026-12-01T09:30:00Z"),
            ("2026-12-01t09:30:00.5+02:00", "2026-12-01T07:30:00.5Z"),
            ("2H", "2026-12-03T10:00:00Z"),
            ("1 day ago", "2026-12-02T12:00:00Z"),
        ] {
            assert_eq!(time_from(text, now), expected.parse().ok(), "{text}");
        }
        for ambiguous in ["01/02/2026", "15", "1 month", ""] {
            assert_eq!(time_from(ambiguous, now), None, "{ambiguous}");
        }
    }
}
