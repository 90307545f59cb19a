//! The system calls that the sandbox hands to this process, and who answers each group.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use egressd_policy::Policy;
use egressd_sandbox_launch::{Calls, Sandbox};
use egressd_supervisor::{Dispatcher, Dispatching, Tracer};
use egressd_workspace::Mediator;

use super::{Assembly, commands};

/// For the plan. Each group needs its handler in [`serve`].
pub(super) const SUPERVISED: [Calls; 3] = [Calls::Exec, Calls::Files, Calls::Signals];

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
    let (layers, workspace) = (sandbox.layers(), assembly.tracking.workspace.clone());
    let tracer = Arc::new(Tracer::default());
    if let Some(mediation) = layers.mediation {
        let mediator = Mediator::new(workspace.clone(), &assembly.layout, layers, mediation);
        let _ = assembly.refusals.set(mediator.refusals());
        mediator.serve(&mut dispatcher, tracer.clone());
    }
    let is_watched = assembly.policy.filesystem().watch.is_on;
    dispatcher.handle(Calls::Exec, move |call| {
        if is_watched {
            workspace.find_processes(&call);
        }
        workspace.before_exec();
        judge(call);
    });
    dispatcher.handle(Calls::Signals, move |call| tracer.handle(call));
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
