//! A client's `quotas`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::parse::{FromYaml, Invalid, units};

/// Balances are kept as floating-point numbers, which are exact up to here.
const MAX_TOKENS: u64 = 1 << 53;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct Quotas {
    /// Requests and tunnels in a period, like 100/s.
    #[yaml(parse = request_rate)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<Rate>,
    /// Requests and tunnels that are under way at once.
    #[yaml(parse = count)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<u64>,
    /// Bytes towards origins in a period, like 1GiB/h.
    #[yaml(parse = upload_rate)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload: Option<Rate>,
    /// Tokens that models read and write in a period, like 5000000/d or 5M/d.
    #[yaml(parse = token_rate)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Rate>,
}

/// An amount for each period.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
#[non_exhaustive]
pub struct Rate {
    pub amount: u64,
    /// At least a second.
    pub period: Duration,
}

fn count(text: &str) -> Result<u64, Invalid> {
    match text.parse::<u32>() {
        Ok(count @ 1..) => Ok(count.into()),
        _ => Err(Invalid::not(text, "a count", "500")),
    }
}

fn request_rate(text: &str) -> Result<Rate, Invalid> {
    rate(text, "100/s or 500/10m", |amount| count(amount).ok())
}

fn upload_rate(text: &str) -> Result<Rate, Invalid> {
    rate(text, "1GiB/h", |amount| units::size(amount).ok())
}

fn token_rate(text: &str) -> Result<Rate, Invalid> {
    rate(text, "5000000/d or 5M/d", |amount| tokens(amount).ok())
}

/// A whole number, perhaps of thousands (`k`) or millions (`M`).
pub(crate) fn tokens(text: &str) -> Result<u64, Invalid> {
    let (digits, unit) = match text.strip_suffix(['k', 'K']) {
        Some(digits) => (digits, 1_000),
        None => (text.strip_suffix('M')).map_or((text, 1), |digits| (digits, 1_000_000)),
    };
    let count = digits.trim_end().replace('_', "").parse::<u64>().ok();
    let count = count.and_then(|count| count.checked_mul(unit));
    (count.filter(|count| (1..=MAX_TOKENS).contains(count)))
        .ok_or_else(|| Invalid::not(text, "a number of tokens", "2000000, 500k or 2M"))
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
