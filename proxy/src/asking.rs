//! What people allow while the proxy runs: held visits, and hosts that the policy does not list.

use std::sync::Arc;

use egressd_approval::{Question, Topic};
use egressd_policy::{Held, Loader, Mistakes, Permit, Policy, Target, Verdict};
use parking_lot::RwLock;

use crate::limits;
use crate::rejection::Rejection;
use crate::visit::Visit;

/// Hosts that a person has opened. Deny rules and the address guard still hold for them, and they
/// outlast a reload. Cheap to clone.
#[derive(Clone, Default)]
pub struct Openings(Arc<RwLock<Vec<Opening>>>);

struct Opening {
    entry: String,
    client: Option<String>,
    hosts: Policy,
}

impl Openings {
    /// Opens an entry such as `--allow` takes, to one client or to all. Past 1,024 entries the
    /// oldest is closed.
    pub fn open(&self, entry: &str, client: Option<&str>) -> Result<(), Mistakes> {
        let hosts = Loader::new().allow(entry).load()?;
        self.close(entry, client);
        let mut openings = self.0.write();
        if openings.len() >= limits::OPENINGS {
            openings.remove(0);
        }
        openings.push(Opening {
            entry: entry.to_owned(),
            client: client.map(str::to_owned),
            hosts,
        });
        Ok(())
    }

    /// Takes back what [`open`](Self::open) did, for new connections and requests. Says whether
    /// there was such an entry.
    pub fn close(&self, entry: &str, client: Option<&str>) -> bool {
        let is_meant = |opening: &mut Opening| {
            opening.entry.eq_ignore_ascii_case(entry) && opening.client.as_deref() == client
        };
        self.0.write().extract_if(.., is_meant).count() > 0
    }

    pub(crate) fn cover(&self, client: &str, target: &Target) -> bool {
        self.0.read().iter().any(|opening| {
            opening.client.as_deref().is_none_or(|only| only == client)
                && matches!(opening.hosts.network().decide(target), Verdict::Allow(_))
        })
    }
}

pub(crate) async fn ask(visit: &Visit, held: Held) -> Result<Permit, Rejection> {
    let Some((desk, _)) = &visit.caller.setup().approvals else {
        return Ok(Verdict::Ask(held).permit()?);
    };
    let answer = desk.ask(question(visit, &held)).await;
    match answer.is_allowed {
        true => Ok(held.approved()),
        false => Err(held.refused(&answer.reason).into()),
    }
}

fn question(visit: &Visit, held: &Held) -> Question {
    let subject = held.subject(visit.request_text());
    let named = subject.replacen(&*visit.target().host.as_text(), &visit.shown_host(), 1);
    let shown = visit.caller.redacted(&named);
    let question = Question::new(Topic::Network, &shown, held.rule())
        .client(&visit.caller.name)
        .command_id(visit.caller.setup().command_id.as_deref());
    match shown == subject {
        true => question.allow_entry(held.allow_entry()),
        false => question.exactly(subject.as_bytes()),
    }
}
