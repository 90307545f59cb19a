//! `egressd approve allow HOST` and `deny HOST`.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context as _, Result, bail, ensure};
use egressd_approval::{Question, Reply, Scope, Topic, Waiting};
use egressd_audit::{Event, Kind, Verdict};
use egressd_policy::{LOCALHOST, Loader, Policy, Target};
use egressd_proxy::{Effect, HostRuling};

use super::Approvals;
use crate::notices::masked;
use crate::sandbox::PortOpener;
use crate::units::rfc3339;

impl Approvals {
    /// Says how many waiting questions this has answered. It may block for a fleet's store.
    pub(crate) fn rule_on_host(
        &self,
        entry: &str,
        client: Option<&str>,
        reply: &Reply,
    ) -> Result<usize> {
        let (policy, is_session) = {
            let current = self.current.lock();
            current.check_is_known(client)?;
            let is_session = client.is_some_and(|name| current.sessions.contains(name));
            (current.policy.clone(), is_session)
        };
        let reply = &if is_session {
            reply.clone()
        } else {
            self.for_the_fleet(reply)
        };
        let meant = ruling(entry, client, reply)?;
        if reply.is_allowed {
            if reply.scope != Scope::Once {
                self.open_host_ports(&policy, entry)?;
            }
            check_can_be_opened(&policy, entry, client)?;
        }
        if reply.scope == Scope::Always {
            self.file
                .keep_host(&policy, entry, client, reply.is_allowed)?;
        }
        let mut answered = self.apply_ruling(entry, client, reply)?;
        if reply.scope != Scope::Once {
            let reason = match reply.is_allowed {
                true => "a person opened this host",
                false => "a person closed this host",
            };
            self.record_reply(Topic::Network, &masked(entry), client, reply, reason);
        }
        if !is_session {
            answered += self.share_ruling(entry, client, reply, |question| {
                question.topic == Topic::Network
                    && answers(&meant, reply, &question.client, &question.target)
            });
        }
        ensure!(
            answered > 0 || reply.scope != Scope::Once,
            "no question about {entry} is waiting"
        );
        Ok(answered)
    }

    /// Brings a ruling into force in this process, and says how many of its questions that answers.
    pub(super) fn apply_ruling(
        &self,
        entry: &str,
        client: Option<&str>,
        reply: &Reply,
    ) -> Result<usize> {
        if reply.scope != Scope::Once {
            // The lock is held, so that the client cannot be removed between the check and the ruling.
            let current = self.current.lock();
            current.check_is_known(client)?;
            self.host_grants.add(ruling(entry, client, reply)?);
        }
        let meant = ruling(entry, client, reply)?;
        Ok((self.queue).answer_hosts(reply, |asker, subject| {
            answers(&meant, reply, asker, subject)
        }))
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

    /// The replica that asked records the answer too, if it is still there.
    pub(super) fn record_for_another(&self, Waiting { question, .. }: &Waiting, reply: &Reply) {
        let reason = "a person answered another replica's question";
        self.record_reply(
            question.topic,
            &question.target,
            Some(&question.client),
            reply,
            reason,
        );
    }

    fn record_reply(
        &self,
        topic: Topic,
        target: &str,
        client: Option<&str>,
        reply: &Reply,
        reason: &str,
    ) {
        let verdict = if reply.is_allowed {
            Verdict::Allow
        } else {
            Verdict::Deny
        };
        let note = Some(reply.note.as_str()).filter(|note| !note.is_empty());
        let until = reply.until.map(rfc3339);
        let details = [
            ("topic", topic.as_str().into()),
            ("by", reply.by.as_str().into()),
            ("scope", reply.scope.as_str().into()),
            ("until", until.as_deref().into()),
            ("note", note.into()),
        ];
        let event = Event::new(Kind::Approval, verdict).client(client.unwrap_or_default());
        let event = event.target(target).rule("approval");
        self.recorder
            .record(&event.reason(reason).details(&details));
    }
}

fn ruling(entry: &str, client: Option<&str>, reply: &Reply) -> Result<HostRuling> {
    let effect = match (reply.is_allowed, reply.scope) {
        (true, _) => Effect::Open,
        (false, Scope::Always) => Effect::Deny,
        (false, _) => Effect::Close,
    };
    let mut ruling = HostRuling::new(entry, client, effect)?.until(reply.until);
    reply.by.clone_into(&mut ruling.by);
    Ok(ruling.written(reply.scope == Scope::Always))
}

/// Opening a host approves no request that an ask rule holds, but closing one refuses all.
pub(super) fn answers(ruling: &HostRuling, reply: &Reply, asker: &str, subject: &str) -> bool {
    let host = if reply.is_allowed {
        subject
    } else {
        host_in(subject)
    };
    Target::parse(host, Some(443)).is_ok_and(|target| ruling.covers(asker, &target))
}

/// Called when a question is allowed for always, so that an earlier `deny HOST` does not override that.
pub(super) fn lift_closure(question: &Question) -> Option<HostRuling> {
    let subject = question.covers.as_deref();
    let host = host_in(subject.filter(|_| question.topic == Topic::Network)?);
    HostRuling::new(host, Some(&question.client), Effect::Defer).ok()
}

/// The host and port of a subject such as `DELETE example.com:443/a`.
pub(super) fn host_in(subject: &str) -> &str {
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
