//! The system calls that the sandbox hands to this process, and who answers each group.

use anyhow::{Context as _, Result};
use egressd_policy::Policy;
use egressd_sandbox_launch::files::Layout;
use egressd_sandbox_launch::{Calls, Sandbox};
use egressd_supervisor::{Dispatcher, Dispatching, restart_for_dash};

use super::{Assembly, commands, trash};

/// For the plan. Each group needs its handler in [`serve`].
pub(super) fn supervised(policy: &Policy, layout: &Layout) -> Vec<Calls> {
    let mut calls = vec![Calls::Exec, Calls::ChildSignal];
    // A watched workspace's server calls the trash itself.
    if !policy.filesystem().watch.is_on {
        calls.extend(trash::settings(policy, layout).map(|_| Calls::Delete));
    }
    calls
}

/// Whether all that needs the calls is a default, which a host without a listener may do without.
pub(super) fn are_optional(policy: &Policy) -> bool {
    let is_trash_asked_for = policy.filesystem().trash.in_force(true).is_some();
    !policy.commands().has_own_rules() && !is_trash_asked_for
}

pub(super) fn serve(assembly: &Assembly, sandbox: &mut Sandbox) -> Result<Option<Dispatching>> {
    let Some(listener) = sandbox.take_listener() else {
        return Ok(None);
    };
    let mut dispatcher = Dispatcher::default();
    let examiner = commands::examiner(&assembly.policy, &assembly.layout, &assembly.environment);
    let examiner = examiner.nested(sandbox.layers().is_nested);
    let mut judge = commands::handler(examiner, assembly.journal.clone());
    let served_trash = (assembly.keeping.as_ref())
        .filter(|_| !supervised(&assembly.policy, &assembly.layout).contains(&Calls::Delete))
        .map(|keeping| keeping.trash.clone());
    dispatcher.handle(Calls::Exec, move |call| {
        if let Some(trash) = &served_trash {
            trash.find_processes(&call);
        }
        judge(call);
    });
    dispatcher.handle(Calls::ChildSignal, restart_for_dash);
    if let Some(keeping) = &assembly.keeping {
        dispatcher.handle(Calls::Delete, keeping.trash.handler());
    }
    let network = &assembly.network;
    let (broker, guard) = (network.broker.clone(), network.socket_guard.clone());
    dispatcher.handle(Calls::Brokered, move |call| {
        let left = match &broker {
            Some(broker) => broker.handle(call),
            None => Some(call),
        };
        match (left, &guard) {
            (Some(call), Some(guard)) => guard.handle(call),
            (Some(call), None) => call.proceed(),
            (None, _) => {}
        }
    });
    let dispatching = dispatcher.start(listener);
    Ok(Some(
        dispatching.context("cannot supervise the sandbox's system calls")?,
    ))
}
