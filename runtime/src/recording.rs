//! The audit log's options, from the policy.

use egressd_audit::{OnFull, Options};
use egressd_policy::Policy;

pub fn options(policy: &Policy) -> Options {
    let (settings, mut options) = (policy.audit(), Options::default());
    options.max_size = settings.max_size;
    options.max_age = settings.max_age;
    options.on_full = match settings.on_full {
        egressd_policy::OnFull::Refuse => OnFull::Refuse,
        egressd_policy::OnFull::Drop => OnFull::Drop,
    };
    options
}
