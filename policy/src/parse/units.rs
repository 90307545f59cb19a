//! Sizes and lengths of time, as people type them. A spelling with two readings is refused, since
//! the smaller reading of a retention limit deletes data.

use std::time::Duration;

use bytesize::ByteSize;
use serde::Serializer;

use super::Invalid;

/// A hundred years, so that a clock can add it.
const MAX_DURATION: Duration = Duration::from_hours(36_500 * 24);
/// A bare number below this was probably meant in megabytes or gigabytes.
const MIN_BARE_CAPACITY: u64 = 1 << 20;

/// `2G` and `2GiB` count in 1024s, as container tools do; `2GB` counts in 1000s.
pub(crate) fn size(text: &str) -> Result<u64, Invalid> {
    check_digits(text)?;
    let is_short = text.to_lowercase().ends_with(['k', 'm', 'g', 't']);
    let size = format!("{text}{}", if is_short { "i" } else { "" }).parse::<ByteSize>();
    (size.ok().map(|size| size.as_u64()))
        .filter(|bytes| (1..i64::MAX as u64).contains(bytes))
        .ok_or_else(|| Invalid::not(text, "a size", "512MiB or 2GiB"))
}

/// A size as a policy would give it, for a flag.
pub fn parse_size(text: &str) -> Option<u64> {
    size(text).ok()
}

/// A size past which old data is deleted.
pub(crate) fn capacity(text: &str) -> Result<u64, Invalid> {
    let bytes = size(text)?;
    if bytes < MIN_BARE_CAPACITY && !text.ends_with(char::is_alphabetic) {
        let message = format!("{text:?} has no unit, and as bytes it would keep almost nothing");
        let fix = format!("write {text}MiB, {text}GiB or {text}B");
        return Err(Invalid::new(message, fix));
    }
    Ok(bytes)
}

/// One or more numbers, each with its unit.
pub(crate) fn duration(text: &str) -> Result<Duration, Invalid> {
    check_duration(text)?;
    (humantime::parse_duration(&text.to_lowercase()).ok())
        .filter(|time| (Duration::from_millis(1)..=MAX_DURATION).contains(time))
        .ok_or_else(|| Invalid::not(text, "a length of time", "90s, 10m, 1h30m or 30d"))
}

/// Refuses a length of time that has two readings, or that counts in months or years.
pub fn check_duration(text: &str) -> Result<(), Invalid> {
    const FIX: &str = "write `m` for minutes or `d` for days, as in 6m or 180d";
    let units = text.split(|c: char| !c.is_alphabetic());
    for (position, unit) in units.filter(|unit| !unit.is_empty()).enumerate() {
        // After a larger unit, as in 1H30M, it can only mean minutes.
        if unit == "M" && position == 0 {
            let message = format!("in {text:?}, `M` could mean minutes or months");
            return Err(Invalid::new(message, FIX));
        }
        let unit = unit.to_lowercase();
        if let "mo" | "mon" | "month" | "y" | "yr" | "year" = unit.trim_end_matches('s') {
            let message = format!("{text:?} counts in months or years, whose length varies");
            return Err(Invalid::new(message, FIX));
        }
    }
    check_digits(text)
}

/// `1.000` and `1,000` are one in some countries, and a thousand in others.
fn check_digits(text: &str) -> Result<(), Invalid> {
    let is_grouped = |number: &&str| {
        number.split_once(['.', ',']).is_some_and(|(whole, rest)| {
            (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
        })
    };
    let mut numbers = text.split(|c: char| !matches!(c, '0'..='9' | '.' | ','));
    numbers.find(is_grouped).map_or(Ok(()), |number| {
        let message = format!("{number:?} could have a decimal point or a thousands separator");
        let whole = number.replace(['.', ','], "");
        let fix = format!("write {whole}, or use a smaller unit");
        Err(Invalid::new(message, fix))
    })
}

/// The text that [`duration`] reads back.
pub(crate) fn format_duration(time: Duration) -> String {
    match time.subsec_nanos() {
        0 => format!("{}s", time.as_secs()),
        _ => format!("{}ms", time.as_millis()),
    }
}

pub(crate) fn serialize_duration<S: Serializer>(
    time: &Duration,
    out: S,
) -> Result<S::Ok, S::Error> {
    out.serialize_str(&format_duration(*time))
}

/// Writes what [`capacity`] reads back.
pub(crate) fn serialize_capacity<S: Serializer>(bytes: &u64, out: S) -> Result<S::Ok, S::Error> {
    match *bytes {
        ..MIN_BARE_CAPACITY => out.collect_str(&format_args!("{bytes}B")),
        bytes => out.serialize_u64(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_typed() {
        for text in ["2G", "2 GiB", "2gib", "2Gi", "2048M", "2147483648"] {
            assert_eq!(size(text).ok(), Some(2 << 30), "{text}");
        }
        assert_eq!(size("1.5GB").ok(), Some(1_500_000_000));
        assert_eq!(capacity("10B").ok(), Some(10));
        for text in [
            "",
            "G",
            "0",
            "-1G",
            "2 gigs",
            "1,5G",
            "1e30",
            "99999999999T",
            "2é",
        ] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_length_of_time_needs_a_unit() {
        for text in [
            "90m",
            "1h30m",
            "1H30M",
            "1.5 hours",
            "1h 30 min",
            "90 Mins",
            "5400s",
            "0.0625d",
        ] {
            assert_eq!(duration(text).ok(), Some(Duration::from_mins(90)), "{text}");
        }
        for text in ["", "10", "0s", "1y", "m", "999999999999d"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
