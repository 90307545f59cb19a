//! Turns samples into a Markdown table of medians and ratios.

use std::fmt::Display;

/// One kind of work, as each contender did it. The first contender is egressd.
pub(crate) struct Comparison {
    work: String,
    unit: String,
    samples: Vec<(String, Vec<f64>)>,
}

impl Comparison {
    pub(crate) fn new(work: &str, unit: &str, contenders: &[impl Display]) -> Self {
        Self {
            work: work.to_owned(),
            unit: unit.to_owned(),
            samples: (contenders.iter())
                .map(|name| (name.to_string(), Vec::new()))
                .collect(),
        }
    }

    pub(crate) fn add(&mut self, contender: usize, figure: f64) {
        self.samples[contender].1.push(figure);
    }
}

pub(crate) fn markdown(comparisons: &[Comparison]) -> String {
    let mut table = "| Work | Unit | egressd | Peer | Peer's figure | egressd ÷ peer |\n\
                     |---|---|--:|---|--:|--:|\n"
        .to_owned();
    for comparison in comparisons {
        let Some(((_, ours), peers)) = comparison.samples.split_first() else {
            continue;
        };
        let mut start = format!(
            "| {} | {} | {} ",
            comparison.work,
            comparison.unit,
            summary(ours)
        );
        if peers.is_empty() {
            table += &format!("{start}| | | |\n");
        }
        for (peer, theirs) in peers {
            let ratio = figure(median(ours) / median(theirs));
            table += &format!("{start}| {peer} | {} | {ratio} |\n", summary(theirs));
            start = "| | | ".to_owned();
        }
    }
    table
}

fn summary(samples: &[f64]) -> String {
    let [low, high] = [0.0, 1.0].map(|share| figure(quantile(samples, share)));
    format!("{} ({low}–{high})", figure(median(samples)))
}

/// Three significant digits, and never an exponent.
pub(crate) fn figure(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

pub(crate) fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

/// The value that `share` of the samples lie below, interpolated between neighbours.
pub(crate) fn quantile(samples: &[f64], share: f64) -> f64 {
    if samples.is_empty() {
        return f64::NAN;
    }
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_gives_medians_ranges_and_their_ratio() {
        let mut comparison = Comparison::new("work", "µs", &["egressd", "peer"]);
        for (ours, theirs) in [(30.0, 90.0), (10.0, 1200.0), (20.0, 110.0), (90.0, 80.0)] {
            comparison.add(0, ours);
            comparison.add(1, theirs);
        }
        assert_eq!(
            markdown(&[comparison]).lines().last(),
            Some("| work | µs | 25.0 (10.0–90.0) | peer | 100 (80.0–1200) | 0.250 |")
        );
    }
}
