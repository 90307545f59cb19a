//! Sums over time, in bars that widen as the times spread.

use std::collections::BTreeMap;
use std::ops::Range;

use super::sum::Sum;

const MAX_BARS: i64 = 72;
const MICROS: i64 = 1_000_000;
/// In seconds. Each is a multiple of the one before, so bars merge exactly. After the last they double.
const WIDTHS: [i64; 13] = [
    1, 2, 10, 30, 60, 120, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400,
];

pub struct Chart {
    /// In seconds.
    width: i64,
    /// By the second at which each begins.
    bars: BTreeMap<i64, Sum>,
}

pub struct Series {
    /// The second since the Unix epoch at which the first bar begins.
    pub start: i64,
    pub seconds_per_bar: i64,
    pub bars: Vec<Sum>,
}

impl Default for Chart {
    fn default() -> Self {
        Self {
            width: 1,
            bars: BTreeMap::new(),
        }
    }
}

fn floor(second: i64, width: i64) -> i64 {
    second - second.rem_euclid(width)
}

/// The least width, from `width` up, at which the bars from `first` to `last` are few enough.
fn fitting(mut width: i64, first: i64, last: i64) -> i64 {
    while (floor(last, width) - floor(first, width)) / width >= MAX_BARS {
        width = (WIDTHS.into_iter().find(|next| *next > width)).unwrap_or(width * 2);
    }
    width
}

impl Chart {
    /// Moves `since` back to where its bar begins, so that a period such as "the last hour" stays the same
    /// for that bar's time. Both are in microseconds.
    pub fn round(since: i64, now: i64) -> i64 {
        let width = fitting(1, 0, now.abs_diff(since).div_ceil(MICROS as u64) as i64 + 1);
        floor(since.div_euclid(MICROS), width).saturating_mul(MICROS)
    }

    /// The microseconds that share a bar with `time`, now and later.
    pub(super) fn bar_of(&self, time: i64) -> Range<i64> {
        let start = floor(time.div_euclid(MICROS), self.width);
        start.saturating_mul(MICROS)..(start + self.width).saturating_mul(MICROS)
    }

    pub(super) fn add(&mut self, time: i64, sum: &Sum) {
        let start = floor(time.div_euclid(MICROS), self.width);
        self.bars.entry(start).or_default().add(sum);
        let (first, last) = self.ends().unwrap_or((start, start));
        let width = fitting(self.width, first, last);
        if width > self.width {
            self.width = width;
            for (second, sum) in std::mem::take(&mut self.bars) {
                (self.bars.entry(floor(second, width)).or_default()).add(&sum);
            }
        }
    }

    fn ends(&self) -> Option<(i64, i64)> {
        let mut starts = self.bars.keys().copied();
        starts.clone().next().zip(starts.next_back())
    }

    /// All the bars, with empty ones as far as `from` and `to`, which are in microseconds.
    pub fn series(&self, from: Option<i64>, to: Option<i64>) -> Series {
        let given = [from, to]
            .into_iter()
            .flatten()
            .map(|time| time.div_euclid(MICROS));
        let seconds = given.chain(self.bars.keys().copied());
        let (first, last) = (seconds.clone().min(), seconds.max());
        let (first, last) = (first.unwrap_or(0), last.unwrap_or(0));
        let width = fitting(self.width, first, last);
        let start = floor(first, width);
        let mut bars = vec![Sum::default(); ((last - start) / width + 1) as usize];
        for (second, sum) in &self.bars {
            bars[((second - start) / width) as usize].add(sum);
        }
        Series {
            start,
            seconds_per_bar: width,
            bars,
        }
    }
}
