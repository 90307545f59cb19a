//! Sizes and lengths of time, as people type them.

use std::time::Duration;

/// `2G` and `2GiB` count in 1024s, as container tools do; `2GB` counts in 1000s.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = split_number(text)?;
    let unit = unit.to_ascii_lowercase();
    let (power, rest) = match "kmgt".find(unit.chars().next().unwrap_or('b')) {
        Some(index) => (index as i32 + 1, &unit[1..]),
        None => (0, unit.as_str()),
    };
    let base: f64 = match rest {
        "" => 1024.0,
        "i" | "ib" if power > 0 => 1024.0,
        "b" => 1000.0,
        _ => return None,
    };
    let bytes = number * base.powi(power);
    (1.0..i64::MAX as f64)
        .contains(&bytes)
        .then_some(bytes as u64)
}

/// One or more numbers, each with its unit. At most a hundred years, so that clocks can add it.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    const DAY: f64 = 86_400.0;
    let mut seconds = 0.0;
    let mut rest = text;
    while !rest.is_empty() {
        let (number, after) = split_number(rest)?;
        let unit_end = after
            .find(|c: char| !c.is_ascii_alphabetic())
            .unwrap_or(after.len());
        seconds += number
            * match after[..unit_end].to_ascii_lowercase().as_str() {
                "ms" => 0.001,
                "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                "h" | "hr" | "hour" | "hours" => 3600.0,
                "d" | "day" | "days" => DAY,
                "w" | "week" | "weeks" => 7.0 * DAY,
                _ => return None,
            };
        rest = after[unit_end..].trim_start();
    }
    (0.001..=36_500.0 * DAY)
        .contains(&seconds)
        .then(|| Duration::from_secs_f64(seconds))
}

fn split_number(text: &str) -> Option<(f64, &str)> {
    let end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    Some((text[..end].parse().ok()?, text[end..].trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_typed() {
        for text in ["2G", "2 GiB", "2gib", "2Gi", "2048M", "2147483648"] {
            assert_eq!(parse_size(text), Some(2 << 30), "{text}");
        }
        assert_eq!(parse_size("1.5GB"), Some(1_500_000_000));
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
            assert_eq!(parse_size(text), None, "{text}");
        }
    }

    #[test]
    fn a_length_of_time_needs_a_unit() {
        for text in ["90m", "1h30m", "1.5 hours", "1h 30 min", "5400s"] {
            assert_eq!(
                parse_duration(text),
                Some(Duration::from_secs(5400)),
                "{text}"
            );
        }
        for text in ["", "10", "0s", "1y", "m", "999999999999d"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }
}
