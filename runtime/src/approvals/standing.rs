//! The answers for the run, and the hosts that a person has opened or closed: listing and revoking them.

use egressd_approval::{Reply, Scope, Standing, Topic};
use egressd_audit::{Event, Kind, Verdict};
use egressd_fleet::records::{Change, Record};
use egressd_proxy::{Effect, HostRuling};
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Approvals;
use super::hosts::{answers, host_in};
use super::sharing::{ANSWER, Answered, RULING, Ruled, Sharing};
use crate::control::Failure;
use crate::notices::masked;
use crate::units::rfc3339;

/// The kinds of record in which a fleet keeps them.
pub(crate) const KINDS: [&str; 2] = [ANSWER, RULING];

#[derive(Serialize)]
pub(crate) struct StandingAnswer {
    /// The same on every replica.
    pub(crate) id: String,
    pub(crate) client: Option<String>,
    kind: &'static str,
    pub(crate) subject: String,
    pub(crate) is_allowed: bool,
    by: String,
    expires_at: Option<String>,
}

impl From<Standing> for StandingAnswer {
    fn from(answer: Standing) -> Self {
        Self {
            id: answer.id,
            client: Some(answer.client).filter(|name| !name.is_empty()),
            kind: answer.topic.as_str(),
            subject: answer.subject,
            is_allowed: answer.is_allowed,
            by: answer.by,
            expires_at: answer.until.map(rfc3339),
        }
    }
}

fn ruling_id(entry: &str, client: Option<&str>, is_allowed: bool) -> String {
    let key = json!([client, entry.to_ascii_lowercase(), is_allowed]);
    hex::encode(&Sha256::digest(key.to_string())[..16])
}

fn id_of(ruling: &HostRuling) -> String {
    ruling_id(&ruling.entry, ruling.client.as_deref(), !ruling.closes())
}

impl StandingAnswer {
    fn of_host(entry: &str, client: Option<&str>, reply: &Reply) -> Self {
        Self {
            id: ruling_id(entry, client, reply.is_allowed),
            client: client.map(str::to_owned),
            kind: "host",
            subject: masked(entry),
            is_allowed: reply.is_allowed,
            by: reply.by.clone(),
            expires_at: reply.until.map(rfc3339),
        }
    }

    /// `None` for a record that holds none.
    pub(crate) fn stored_as(record: &Record) -> Option<Self> {
        let (answer, reply) = match &*record.kind {
            ANSWER => {
                let Answered {
                    question, reply, ..
                } = serde_json::from_str(&record.body).ok()?;
                (Standing::of(&question?, &reply).into(), reply)
            }
            RULING => {
                let Ruled {
                    entry,
                    client,
                    reply,
                } = serde_json::from_str(&record.body).ok()?;
                (Self::of_host(&entry, client.as_deref(), &reply), reply)
            }
            _ => return None,
        };
        (reply.scope == Scope::Run).then_some(answer)
    }
}

/// The change that ends `record`, if it holds the answer `id`.
pub(crate) fn ending(record: &Record, id: &str, by: &str) -> Option<Change> {
    StandingAnswer::stored_as(record).filter(|answer| answer.id == id)?;
    Some(Change::End {
        kind: KINDS.into_iter().find(|kind| *kind == record.kind)?,
        name: record.name.clone(),
        by: by.into(),
    })
}

impl Approvals {
    /// Those in force in this process, which in a fleet include the other replicas'.
    pub(crate) fn standing(&self) -> Vec<StandingAnswer> {
        let mut all = self.host_grants.standing_rulings(|ruling| {
            let reply = Reply::new(!ruling.closes(), Scope::Run, &ruling.by).until(ruling.until);
            StandingAnswer::of_host(&ruling.entry, ruling.client.as_deref(), &reply)
        });
        all.extend(self.queue.standing().into_iter().map(StandingAnswer::from));
        all
    }

    /// It ends here at once. If a fleet's store is down, the other replicas follow when it is back.
    pub(crate) fn revoke_answer(&self, answer: &StandingAnswer, by: &str) -> Result<(), Failure> {
        self.end_here(answer, by);
        let Some(Sharing {
            records, deferred, ..
        }) = self.sharing.get()
        else {
            return Ok(());
        };
        deferred.lock().retain(|record| {
            let change = ending(record, &answer.id, by);
            change.map(|change| records.write_later(change)).is_none()
        });
        let changes = || {
            KINDS
                .into_iter()
                .flat_map(|kind| records.all(kind, |it| ending(it, &answer.id, by)))
        };
        for change in changes() {
            if let Err(down @ Failure::Down(_)) = records.write_blocking(vec![change]) {
                changes().for_each(|change| records.write_later(change));
                return Err(down);
            }
        }
        Ok(())
    }

    /// Follows a record of the store that was ended before its time.
    pub(crate) fn follow_end(&self, record: &Record) {
        if let Some((answer, by)) = StandingAnswer::stored_as(record).zip(record.ended_by.as_ref())
        {
            self.end_here(&answer, by);
        }
    }

    fn end_here(&self, answer: &StandingAnswer, by: &str) {
        let client = answer.client.as_deref();
        let hosts = match self.host_grants.remove(|ruling| id_of(ruling) == answer.id) {
            Some(ruling) => {
                // The questions that it answered were remembered too.
                let reply = Reply::new(answer.is_allowed, Scope::Run, by);
                (self.queue)
                    .forget_hosts(|asker, subject| answers(&ruling, &reply, asker, subject));
                Some(ruling)
            }
            None if !self.queue.revoke(&answer.id) => return,
            None if answer.kind != Topic::Network.as_str() => None,
            // A masked host is not known any more, so all of its client's approvals are decided again.
            None => [host_in(&answer.subject), "*"]
                .into_iter()
                .find_map(|entry| HostRuling::new(entry, client, Effect::Defer).ok()),
        };
        if let Some(hosts) = hosts.filter(|_| answer.is_allowed) {
            self.host_grants.revoke_approvals(hosts);
        }
        let reason = match answer.is_allowed {
            true => "a person revoked its approval",
            false => "a person lifted its refusal",
        };
        let details = [("by", Some(by).filter(|by| !by.is_empty()).into())];
        let event = Event::new(Kind::Approval, Verdict::Report).client(client.unwrap_or_default());
        let event = event
            .target(&answer.subject)
            .rule("approval")
            .reason(reason);
        self.recorder.record(&event.details(&details));
    }
}
