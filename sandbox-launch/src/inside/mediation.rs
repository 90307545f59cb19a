//! Handing the command's changes to the host's files to the supervisor.

use libc::{AT_EMPTY_PATH, O_ACCMODE, O_CREAT, O_DIRECTORY, O_TRUNC};

use super::filter::{Action, Rule, Test};
use crate::listener::calls::{CHANGE_CALLS, LOOKUP_CALLS, OPEN_CALLS, STAT_CALLS};
use crate::{Calls, Mediation, Plan};

/// `None` if the plan does not ask for it, or `is_possible` says no. The plan then does without.
pub(super) fn choose(
    plan: &mut Plan,
    wanted: Mediation,
    is_possible: impl FnOnce() -> bool,
) -> Option<Mediation> {
    if plan.supervised.contains(&Calls::Files) && is_possible() {
        return Some(wanted);
    }
    plan.mounts.freeze_guarded();
    None
}

/// Yama can keep even a parent from reading a call's arguments. `highest_open` is the last
/// `ptrace_scope` at which it does not.
pub(super) fn is_memory_open(highest_open: u8) -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok();
    let scope = scope.and_then(|scope| scope.trim().parse::<u8>().ok());
    scope.is_none_or(|scope| scope <= highest_open)
}

pub(super) fn rules(mediation: Mediation) -> Vec<Rule> {
    let always = |&call| Rule::new(call, [], Action::Broker);
    let when = |call, test| Rule::new(call, [test], Action::Broker);
    let mut rules: Vec<_> = CHANGE_CALLS.iter().map(always).collect();
    // With no path it is about a descriptor, which as a rule is still open for writing.
    rules.push(when(libc::SYS_utimensat, Test::is_not(1, 0)));
    for &(call, flags) in OPEN_CALLS {
        rules.push(when(
            call,
            Test::has_any(flags, O_ACCMODE | O_CREAT | O_TRUNC),
        ));
        rules.extend(
            (!mediation.can_mount).then(|| when(call, Test::masked(flags, O_DIRECTORY, 0))),
        );
    }
    if !mediation.can_mount {
        rules.extend(LOOKUP_CALLS.iter().map(always));
        let by_path = |&(call, flags): &_| when(call, Test::masked(flags, AT_EMPTY_PATH, 0));
        rules.extend(STAT_CALLS.iter().map(by_path));
    }
    rules
}
