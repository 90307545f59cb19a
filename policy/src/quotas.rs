//! A client's `quotas`.

use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::reading::{Keys, Node, Reader, units};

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
                "requests" => {
                    self.requests = reader.parsed(value, ("a rate", "100/s or 500/10m"), |text| {
                        Rate::parse(text, parse_count)
                    })
                }
                "upload" => {
                    self.upload = reader.parsed(value, ("a rate", "1GiB/h"), |text| {
                        Rate::parse(text, units::parse_size)
                    })
                }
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

impl Rate {
    fn parse(text: &str, parse_amount: fn(&str) -> Option<u64>) -> Option<Self> {
        let (amount, period) = text.split_once('/')?;
        let period = period.trim();
        let period = units::parse_duration(period)
            .or_else(|| units::parse_duration(&format!("1{period}")))?;
        (period.as_secs() > 0).then_some(Self {
            amount: parse_amount(amount.trim())?,
            period,
        })
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&format_args!(
            "{}/{}s",
            self.amount,
            self.period.as_secs_f64()
        ))
    }
}
