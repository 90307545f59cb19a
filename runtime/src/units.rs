//! Times, sizes and counts, as people type and read them.

use std::time::{Duration, SystemTime};

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{Span, SpanRelativeTo, Timestamp};

/// Reads a date, a time or an age into microseconds since the Unix epoch.
pub fn parse_time(text: &str) -> Result<i64, String> {
    let in_utc = || {
        Offset::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    let ago = || {
        let age = text.parse::<Span>().ok()?.abs();
        Timestamp::now()
            .checked_sub(age.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?)
            .ok()
    };
    if let Some(time) = text.parse::<Timestamp>().ok().or_else(in_utc) {
        return Ok(time.as_microsecond());
    }
    egressd_policy::check_duration(text).map_err(|why| why.to_string())?;
    let fix = "give an age such as 15m, 2h or 7d, a date such as 2026-01-31, or a time such as 2026-01-31T14:00Z";
    Ok(ago().ok_or(fix)?.as_microsecond())
}

/// Reads how long something is to last: from a second to ten years.
pub fn parse_lifetime(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_hours(10 * 366 * 24);
    egressd_policy::check_duration(text).map_err(|why| why.to_string())?;
    let span = text.parse::<Span>().ok();
    let time = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    (time.and_then(|time| Duration::try_from(time).ok()))
        .filter(|time| (Duration::from_secs(1)..=LONGEST).contains(time))
        .ok_or_else(|| "give a length of time such as 90s, 15m, 2h or 7d".into())
}

fn timestamp(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX)
}

/// RFC 3339 in UTC, to the microsecond.
pub fn exact_moment(micros: i64) -> String {
    format!("{:.6}", timestamp(micros))
}

/// RFC 3339 in UTC, to the second.
pub fn moment(micros: i64) -> String {
    format!("{:.0}", timestamp(micros))
}

/// The same for a reading of the clock.
pub fn rfc3339(time: SystemTime) -> String {
    format!("{:.0}", Timestamp::try_from(time).unwrap_or(Timestamp::MAX))
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// "1 event", "2 events".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_utc_unless_they_say_otherwise() {
        for text in [
            "2026-01-31",
            "2026-01-31 00:00",
            "2026-01-31T02:00+02:00",
            "2026-01-31T00:00:00.000000Z",
        ] {
            assert_eq!(
                exact_moment(parse_time(text).unwrap()),
                "2026-01-31T00:00:00.000000Z"
            );
        }
    }

    #[test]
    fn an_age_counts_back_from_now() {
        for (text, minutes) in [
            ("15m", 15),
            ("1h30m", 90),
            ("2 days ago", 2880),
            ("1w", 10_080),
        ] {
            let time = parse_time(text).unwrap();
            assert_eq!(
                (Timestamp::now().as_microsecond() - time) / 60_000_000,
                minutes,
                "{text}"
            );
        }
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in ["", "15", "soon", "2026-02-30", "99999999999999999d"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_take_the_largest_unit() {
        assert_eq!(
            [0, 1023, 1536, u64::MAX].map(size),
            ["0 B", "1023 B", "1.5 KiB", "16.0 EiB"]
        );
    }
}
