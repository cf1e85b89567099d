//! Times as producers write them.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

/// As seconds this is the year 5138, and as milliseconds 1973.
const FIRST_MILLISECOND_COUNT: f64 = 1e11;
/// RFC 3339 cannot write a year before 1.
const YEAR_ONE: Timestamp = Timestamp::constant(-62_135_596_800, 0);

/// Reads RFC 3339, a space for its `T`, no zone (UTC), and Unix seconds or milliseconds.
pub fn parse(text: &str) -> Option<Timestamp> {
    let text = text.trim();
    let time = match text.parse::<f64>() {
        Ok(count) => from_unix(count)?,
        Err(_) => from_calendar(text.strip_suffix(" UTC").unwrap_or(text))?,
    };
    (time >= YEAR_ONE).then(|| to_micros(time))
}

/// Postgres keeps microseconds, and the envelope must be the same whether it is built from memory or from there.
pub fn to_micros(time: Timestamp) -> Timestamp {
    Timestamp::from_microsecond(time.as_microsecond()).unwrap_or(time)
}

/// `time + span`, stopping at the ends of time.
pub fn after(time: Timestamp, span: std::time::Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// `later - earlier`, or zero.
pub fn between(earlier: Timestamp, later: Timestamp) -> std::time::Duration {
    later.duration_since(earlier).max(SignedDuration::ZERO).unsigned_abs()
}

fn from_unix(count: f64) -> Option<Timestamp> {
    let micros = count * if count.abs() < FIRST_MILLISECOND_COUNT { 1e6 } else { 1e3 };
    Timestamp::from_microsecond(micros.is_finite().then(|| micros.round() as i64)?).ok()
}

fn from_calendar(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}
