//! A client's `quotas`.

use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::reading::{Invalid, Keys, Node, Reader, units};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Quotas {
    /// Requests and tunnels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<Rate>,
    /// Requests and tunnels that are under way at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<u64>,
    /// Bytes towards origins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload: Option<Rate>,
}

/// So much in each period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rate {
    pub amount: u64,
    /// At least a second.
    pub period: Duration,
}

impl Quotas {
    pub(crate) fn read(&mut self, node: &Node, reader: &mut Reader) {
        for (key, value) in reader.fields(node, &Keys::of(&["requests", "connections", "upload"])) {
            match key {
                "requests" => self.requests = reader.scalar(value, request_rate),
                "upload" => self.upload = reader.scalar(value, upload_rate),
                _ => self.connections = reader.parsed(value, ("a count", "500"), parse_count),
            }
        }
    }
}

fn parse_count(text: &str) -> Option<u64> {
    text.parse::<u32>()
        .ok()
        .filter(|&count| count > 0)
        .map(u64::from)
}

fn request_rate(text: &str) -> Result<Rate, Invalid> {
    rate(text, "100/s or 500/10m", parse_count)
}

fn upload_rate(text: &str) -> Result<Rate, Invalid> {
    rate(text, "1GiB/h", |amount| units::size(amount).ok())
}

fn rate(text: &str, example: &str, amount: fn(&str) -> Option<u64>) -> Result<Rate, Invalid> {
    let invalid = || Invalid::not(text, "a rate", example);
    let (count, period) = text.split_once('/').ok_or_else(invalid)?;
    let period = period.trim();
    units::check_duration(period)?;
    let period = units::duration(period).or_else(|_| units::duration(&format!("1{period}")));
    Ok(Rate {
        amount: amount(count.trim()).ok_or_else(invalid)?,
        period: period
            .ok()
            .filter(|period| period.as_secs() > 0)
            .ok_or_else(invalid)?,
    })
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&format_args!(
            "{}/{}",
            self.amount,
            units::format_duration(self.period)
        ))
    }
}
