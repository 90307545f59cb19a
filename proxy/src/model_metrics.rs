//! The metrics on models' tokens. An origin chooses a model's name, so only so many become labels.

use std::collections::HashSet;

use egressd_payload::Usage;
use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec};

use crate::limits;

const OTHER: &str = "other";

pub(crate) struct ModelMetrics {
    /// By model and type.
    tokens: IntCounterVec,
    /// Those that stated their usage, and those whose usage was estimated.
    replies: [IntCounter; 2],
    names: Mutex<HashSet<String>>,
}

impl ModelMetrics {
    pub(crate) fn new(tokens: IntCounterVec, replies: [IntCounter; 2]) -> Self {
        Self {
            tokens,
            replies,
            names: Mutex::default(),
        }
    }

    pub(crate) fn count(&self, model: Option<&str>, usage: &Usage) {
        let has_label = |name: &&str| {
            let mut names = self.names.lock();
            names.contains(*name)
                || names.len() < limits::MODEL_LABELS && names.insert((*name).to_owned())
        };
        let label = model.filter(has_label).unwrap_or(OTHER);
        let uncached = usage.input.saturating_sub(usage.cached);
        for (kind, tokens) in [
            ("input", uncached),
            ("cached", usage.input - uncached),
            ("output", usage.output),
        ] {
            self.tokens.with_label_values(&[label, kind]).inc_by(tokens);
        }
        self.replies[usize::from(usage.is_estimated)].inc();
    }
}

#[cfg(test)]
mod tests {
    use prometheus::core::Collector;

    use super::*;

    #[test]
    fn only_so_many_names_become_labels() {
        let models = crate::metrics::Metrics::new().models;
        let usage = Usage {
            output: 1,
            ..Usage::default()
        };
        for number in (0..1000).chain([0]) {
            models.count(Some(&format!("model-{number}")), &usage);
        }
        let series = models.tokens.collect()[0].get_metric().len();
        assert_eq!(series, 3 * (limits::MODEL_LABELS + 1));
        let output = |name| models.tokens.with_label_values(&[name, "output"]).get();
        let others = 1000 - limits::MODEL_LABELS as u64;
        assert_eq!([output("model-0"), output(OTHER)], [2, others]);
    }
}
