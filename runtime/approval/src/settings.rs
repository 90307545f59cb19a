//! What the policy says about questions.

use std::time::Duration;

use crate::question::{Question, Topic};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// After this long, a question is denied.
    pub timeout: Duration,
    /// Whether a person has any way to answer. If not, each question is denied at once.
    pub has_channel: bool,
    /// What the policy has approved for always: a topic, what a question [covers](Question), and
    /// the client if it is for only one.
    pub granted: Vec<(Topic, String, Option<String>)>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(120),
            has_channel: true,
            granted: Vec::new(),
        }
    }
}

impl Settings {
    pub(crate) fn grants(&self, question: &Question) -> bool {
        self.granted.iter().any(|(topic, actions, client)| {
            *topic == question.topic
                && question.covers.as_ref() == Some(actions)
                && client
                    .as_ref()
                    .is_none_or(|client| *client == question.client)
        })
    }
}
