//! `egressd approve allow HOST` and `deny HOST`.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context as _, Result, bail, ensure};
use egressd_approval::{Question, Reply, Scope, Topic};
use egressd_audit::{Event, Kind, Verdict};
use egressd_policy::{LOCALHOST, Loader, Policy, Target};
use egressd_proxy::{Effect, HostRuling};

use super::Approvals;
use crate::notices::masked;
use crate::sandbox::PortOpener;

impl Approvals {
    /// Says how many waiting questions this has answered.
    pub(super) fn rule_on_host(
        &self,
        entry: &str,
        client: Option<&str>,
        reply: &Reply,
    ) -> Result<usize> {
        let effect = match (reply.is_allowed, reply.scope) {
            (true, _) => Effect::Open,
            (false, Scope::Always) => Effect::Deny,
            (false, _) => Effect::Close,
        };
        let ruling = || HostRuling::new(entry, client, effect);
        let meant = ruling()?;
        let policy = self.current.lock().policy.clone();
        self.check_is_known(client)?;
        if reply.is_allowed {
            if reply.scope != Scope::Once {
                self.open_host_ports(&policy, entry)?;
            }
            check_can_be_opened(&policy, entry, client)?;
        }
        let is_written = reply.scope == Scope::Always;
        if is_written {
            self.file
                .keep_host(&policy, entry, client, reply.is_allowed)?;
        }
        if reply.scope != Scope::Once {
            // The lock is held, so that the client cannot be removed between the check and the ruling.
            let current = self.current.lock();
            current.check_is_known(client)?;
            self.host_grants.add(ruling()?.written(is_written));
            drop(current);
            self.record_host(entry, client, reply);
        }
        let answered = self.queue.answer_hosts(reply, |asker, subject| {
            // Opening a host approves no request that an ask rule holds, but closing one refuses all.
            let host = match reply.is_allowed {
                true => subject,
                false => host_in(subject),
            };
            Target::parse(host, Some(443)).is_ok_and(|target| meant.covers(asker, &target))
        });
        ensure!(
            answered > 0 || reply.scope != Scope::Once,
            "no question about {entry} is waiting"
        );
        Ok(answered)
    }

    /// Lets `approve allow localhost:PORT` open that port of the host's to a sandbox.
    pub fn open_ports_with(&self, opener: PortOpener) {
        let _ = self.port_opener.set(opener);
    }

    fn open_host_ports(&self, policy: &Policy, entry: &str) -> Result<()> {
        let (network, Some(opener)) = (policy.network(), self.port_opener.get()) else {
            return Ok(());
        };
        let asked = Loader::new().allow(entry).load()?;
        for port in asked.network().localhost_ports() {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
            let is_denied = |host: &&str| {
                Target::parse(host, Some(port))
                    .is_ok_and(|target| network.decide_approved(&target, None).permit().is_err())
            };
            ensure!(
                !LOCALHOST.iter().any(is_denied),
                "no approval can open {entry}: a deny rule covers it"
            );
            if !network.is_host_port(address) {
                (opener.open(port))
                    .with_context(|| format!("cannot listen on port {port} inside the sandbox"))?;
                network.open_host_port(port);
            }
        }
        Ok(())
    }

    fn check_is_known(&self, client: Option<&str>) -> Result<()> {
        self.current.lock().check_is_known(client)
    }

    fn record_host(&self, entry: &str, client: Option<&str>, reply: &Reply) {
        let (verdict, reason) = match reply.is_allowed {
            true => (Verdict::Allow, "a person opened this host"),
            false => (Verdict::Deny, "a person closed this host"),
        };
        let note = Some(reply.note.as_str()).filter(|note| !note.is_empty());
        let details = [
            ("topic", Topic::Network.as_str().into()),
            ("by", reply.by.as_str().into()),
            ("scope", reply.scope.as_str().into()),
            ("note", note.into()),
        ];
        let (event, entry) = (Event::new(Kind::Approval, verdict), masked(entry));
        let event = event
            .client(client.unwrap_or_default())
            .target(&entry)
            .rule("approval");
        self.recorder
            .record(&event.reason(reason).details(&details));
    }
}

/// Called when a question is allowed for always, so that an earlier `deny HOST` does not override that.
pub(super) fn lift_closure(question: &Question) -> Option<HostRuling> {
    let subject = question.covers.as_deref();
    let host = host_in(subject.filter(|_| question.topic == Topic::Network)?);
    HostRuling::new(host, Some(&question.client), Effect::Defer).ok()
}

/// The host and port of a subject such as `DELETE example.com:443/a`.
fn host_in(subject: &str) -> &str {
    let place = subject.split_once(' ').map_or(subject, |(_, place)| place);
    place.split_once('/').map_or(place, |(host, _)| host)
}

fn check_can_be_opened(policy: &Policy, entry: &str, client: Option<&str>) -> Result<()> {
    let Ok(target) = Target::parse(entry, Some(443)) else {
        return Ok(());
    };
    let own = client.and_then(|name| policy.clients().named(name));
    let network = own.map_or(policy.network(), |client| client.policy().network());
    let cleared = (network.decide_approved(&target, None).permit()).and_then(|permit| {
        let fixed = network.static_addresses(&target.host).unwrap_or_default();
        network.clear_all(&permit, fixed, &Default::default())
    });
    if let Err(denial) = cleared {
        let (reason, rule) = (denial.reason, denial.rule);
        let remedy = match target.host.is_loopback() {
            true => format!("; start `run` with --host-port {}", target.port),
            false => String::new(),
        };
        bail!("no approval can open {entry}: {reason} ({rule}){remedy}");
    }
    Ok(())
}
