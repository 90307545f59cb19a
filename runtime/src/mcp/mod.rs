//! What the MCP guard needs around a sandbox: file rules, pins, DLP, and the relay for stdio.

mod files;
mod guards;
pub mod inner;
pub mod name;
mod pins;
pub mod relay;
mod secrets;

use egressd_audit::Event;
use egressd_mcp::Surroundings;
use egressd_policy::{Host, Inspection, Policy, Target};

use crate::notices::notice;
use crate::sandbox::Journal;
pub use files::FileRules;
pub use guards::Guards;
pub use pins::PinFolder;

impl Surroundings for Journal {
    fn record(&self, event: Event, remedy: Option<&str>) {
        Self::record(self, &event, remedy);
    }

    fn redacted(&self, text: &str) -> String {
        Self::redacted(self, text)
    }
}

/// Says where the proxy cannot apply the `mcp` section, because it does not look inside.
pub fn tell_what_is_unseen(policy: &Policy) {
    let (rules, network) = (policy.mcp(), policy.network());
    if rules.is_absent() {
        return;
    }
    if network.inspects_nothing() {
        return notice("with `network.inspect: none`, the `mcp` rules do not hold over HTTPS");
    }
    if !network.inspects_everything() {
        notice(
            "over HTTPS, the `mcp` rules hold only at hosts that are inspected or that a rule names \
             as its `server`. To cover all, remove `network.inspect: needed`",
        );
    }
    for host in rules.servers().filter_map(|name| Host::parse(name).ok()) {
        let target = Target { host, port: 443 };
        let permit = network.decide(&target).permit();
        if permit.is_ok_and(|permit| permit.inspection() == Inspection::Never) {
            notice(format_args!(
                "the `mcp` rules for {} do not hold: it is under `network.passthrough`",
                target.host
            ));
        }
    }
}
