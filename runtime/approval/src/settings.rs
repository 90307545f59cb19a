//! What the policy says about questions.

use std::time::Duration;

use egressd_policy::Grant;

use crate::question::Question;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// After this long, a question is denied.
    pub timeout: Duration,
    /// Whether a person has any way to answer. If not, each question is denied at once.
    pub has_channel: bool,
    pub granted: Vec<Grant>,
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
        let covers =
            |grant: &Grant, actions| grant.covers(question.topic, actions, Some(&question.client));
        (question.covers.as_deref())
            .is_some_and(|actions| self.granted.iter().any(|it| covers(it, actions)))
    }
}
