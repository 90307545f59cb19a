//! Decisions and bytes, second by second.

use std::collections::BTreeMap;

use egressd_audit::{Event, Verdict};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const BARS: i64 = 60;
const SECONDS_KEPT: usize = 3600;

#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub(super) struct Counts {
    allowed: u64,
    /// Let through, but masked or reported.
    flagged: u64,
    denied: u64,
    bytes_up: u64,
    bytes_down: u64,
}

impl Counts {
    pub(super) fn of(event: &Event<'_>) -> Self {
        let mut counts = Self {
            bytes_up: event.bytes_up,
            bytes_down: event.bytes_down,
            ..Self::default()
        };
        let decisions = crate::events::decisions(event);
        match event.verdict {
            Verdict::Allow => counts.allowed = decisions,
            Verdict::Deny => counts.denied = decisions,
            Verdict::Ask => {}
            _ => counts.flagged = decisions,
        }
        counts
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.allowed += other.allowed;
        self.flagged += other.flagged;
        self.denied += other.denied;
        self.bytes_up = self.bytes_up.saturating_add(other.bytes_up);
        self.bytes_down = self.bytes_down.saturating_add(other.bytes_down);
    }

    pub(super) fn decisions(&self) -> u64 {
        self.allowed + self.flagged + self.denied
    }
}

/// How far back the chart goes.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
pub(super) enum Window {
    #[default]
    #[serde(rename = "1m")]
    Minute,
    #[serde(rename = "10m")]
    TenMinutes,
    #[serde(rename = "1h")]
    Hour,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Series {
    /// When the first bar begins.
    start: i64,
    seconds_per_bar: i64,
    bars: Vec<Counts>,
}

#[derive(Default)]
pub(super) struct Traffic(BTreeMap<i64, Counts>);

impl Traffic {
    pub(super) fn add(&mut self, second: i64, counts: &Counts) {
        self.0.entry(second).or_default().add(counts);
        if self.0.len() > SECONDS_KEPT {
            self.0.pop_first();
        }
    }

    /// Bars begin on round times, so that they keep their height as they move along.
    pub(super) fn series(&self, now: i64, window: Window) -> Series {
        let step = match window {
            Window::Minute => 1,
            Window::TenMinutes => 10,
            Window::Hour => 60,
        };
        let start = (now / step + 1 - BARS) * step;
        let mut bars = vec![Counts::default(); BARS as usize];
        for (second, counts) in self.0.range(start..start + BARS * step) {
            bars[((second - start) / step) as usize].add(counts);
        }
        Series {
            start: start * 1000,
            seconds_per_bar: step,
            bars,
        }
    }
}
