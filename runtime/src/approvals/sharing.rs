//! Questions, answers and opened hosts among the replicas of a fleet. Each is a record in the fleet's
//! store, and comes into force on every replica, the one that wrote it too, as it is read back.

use std::time::{Duration, SystemTime};

use egressd_approval::{Notice, Question, Reply, ReplyError, Scope, Waiting};
use egressd_fleet::records::{Change, Record, milliseconds};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Approvals;
use crate::control::{Failure, Records};

const QUESTION: &str = "question";
pub(super) const ANSWER: &str = "answer";
pub(super) const RULING: &str = "ruling";

/// A fleet's run has no end, so an answer for the run lasts this long.
pub const FLEET_RUN: Duration = Duration::from_hours(24);
/// How long the other replicas have to read an answer that the store need not keep.
const IN_TRANSIT: Duration = Duration::from_secs(600);
const MAX_DEFERRED: usize = 10_000;

pub(super) struct Sharing {
    pub(super) records: Records,
    run: String,
    /// What waits for the store to be back, so that it can be revoked meanwhile.
    pub(super) deferred: Mutex<Vec<Record>>,
}

impl Sharing {
    fn defer(&self, record: Record, write: fn(Record) -> Change) {
        let mut deferred = self.deferred.lock();
        deferred.retain(Record::is_live);
        if deferred.len() < MAX_DEFERRED {
            deferred.push(record.clone());
            self.records.write_later(write(record));
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Asked {
    waiting: Waiting,
    run: String,
    /// Whether a lasting answer means the same on other replicas. A session is one replica's, and a
    /// masked action is known only there.
    is_portable: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Answered {
    /// The question, and those like it on other replicas.
    ids: Vec<String>,
    /// What a lasting answer is remembered for.
    pub(super) question: Option<Question>,
    pub(super) reply: Reply,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ruled {
    pub(super) entry: String,
    pub(super) client: Option<String>,
    pub(super) reply: Reply,
}

impl Asked {
    fn is_like(&self, other: &Self) -> bool {
        let (one, two) = (&self.waiting.question, &other.waiting.question);
        (self.is_portable && other.is_portable && one.covers.as_ref() == Some(&one.target))
            && (one.topic, &one.target, &one.covers) == (two.topic, &two.target, &two.covers)
            && (&one.client, &one.rule) == (&two.client, &two.rule)
    }
}

impl Approvals {
    pub(crate) fn share_through(&self, records: Records) {
        let run = self.recorder.run().to_string();
        let (published, current, own) = (records.clone(), self.current.clone(), run.clone());
        let changed = records.clone();
        self.queue.publish_changes_with(move |waiting| {
            let stored = changed.get(QUESTION, &waiting.id);
            let Some(mut asked) =
                stored.and_then(|it| serde_json::from_str::<Asked>(&it.body).ok())
            else {
                return false;
            };
            asked.waiting = waiting.clone();
            changed.write_later(Change::Put(record(
                QUESTION,
                &waiting.id,
                None,
                waiting.expires_at,
                &asked,
            )));
            true
        });
        let _ = self.sharing.set(Sharing {
            records,
            run,
            deferred: Mutex::default(),
        });
        self.queue.listen(move |notice| {
            published.write_later(match notice {
                Notice::Asked(waiting) => {
                    let is_session = current.lock().sessions.contains(&waiting.question.client);
                    let asked = asked(waiting.clone(), &own, is_session);
                    Change::Put(record(
                        QUESTION,
                        &waiting.id,
                        None,
                        waiting.expires_at,
                        &asked,
                    ))
                }
                Notice::Settled(waiting, _) => Change::End {
                    kind: QUESTION,
                    name: waiting.id.clone(),
                    by: own.clone(),
                },
            });
        });
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.sharing.get().is_some()
    }

    /// The questions that wait on any replica, oldest first. Like ones count as one.
    pub fn waiting(&self) -> Vec<Waiting> {
        let mut merged = Vec::<Asked>::new();
        for asked in self.asked_anywhere() {
            let is_twin = |other: &&mut Asked| other.run != asked.run && other.is_like(&asked);
            match merged.iter_mut().find(is_twin) {
                Some(Asked { waiting, .. }) => {
                    let other = asked.waiting;
                    waiting.count += other.count;
                    waiting.has_left &= other.has_left;
                    waiting.has_more_requests |= other.has_more_requests;
                    other
                        .requests
                        .into_iter()
                        .for_each(|it| waiting.add_request(it));
                }
                None => merged.push(asked),
            }
        }
        merged.into_iter().map(|asked| asked.waiting).collect()
    }

    /// Answers a question of any replica. Of two answers, the first counts. It may block for the store.
    pub(crate) fn answer(&self, id: &str, reply: &Reply) -> Result<Waiting, ReplyError> {
        let Some(sharing @ Sharing { records, run, .. }) = self.sharing.get() else {
            return self.queue.answer(id, reply);
        };
        let find = |all: &[Asked]| all.iter().position(|asked| asked.waiting.id == id);
        let mut all = self.asked_anywhere();
        // A webhook may have told of the question before this replica has read it.
        if find(&all).is_none() && records.is_up() && records.write_blocking(Vec::new()).is_ok() {
            all = self.asked_anywhere();
        }
        let asked = &all[find(&all).ok_or(ReplyError::Unknown)?];
        let (question, reply) = (&asked.waiting.question, self.for_the_fleet(reply));
        let unshared = |why: &dyn std::fmt::Display| {
            ReplyError::Elsewhere(format!("it waits at another replica, and {why}"))
        };
        if asked.run != *run && !asked.is_portable && reply.scope == Scope::Always {
            return Err(unshared(&"only that one can write the answer down"));
        }
        self.queue.write_down(question, &reply)?;
        let like = all
            .iter()
            .filter(|it| it.waiting.id == id || it.is_like(asked));
        let answered = Answered {
            ids: like.map(|it| it.waiting.id.clone()).collect(),
            question: asked.is_portable.then(|| question.clone()),
            reply,
        };
        let owner = asked.is_portable.then_some(question.client.as_str());
        let stored = record(ANSWER, id, owner, end_of(&answered.reply), &answered);
        let written = match records.is_up() {
            true => records.write_blocking(vec![Change::Create(stored.clone())]),
            false => Err(Failure::Down("it does not answer".into())),
        };
        match written {
            Ok(()) if asked.run != *run => self.record_for_another(&asked.waiting, &answered.reply),
            Ok(()) => {}
            Err(Failure::Conflict(_)) => return Err(ReplyError::Unknown),
            Err(down) if asked.run != *run => return Err(unshared(&down)),
            Err(_) => {
                self.follow(&stored, false);
                sharing.defer(stored, Change::Create);
            }
        }
        Ok(asked.waiting.clone())
    }

    /// Tells the other replicas of a host that has been opened or closed here. Returns the number of
    /// their questions for which `is_meant` holds, which this answers.
    pub(super) fn share_ruling(
        &self,
        entry: &str,
        client: Option<&str>,
        reply: &Reply,
        is_meant: impl Fn(&Question) -> bool,
    ) -> usize {
        let Some(sharing @ Sharing { records, run, .. }) = self.sharing.get() else {
            return 0;
        };
        let theirs = self.asked_anywhere().into_iter();
        let theirs = theirs.filter(|it| it.run != *run && is_meant(&it.waiting.question));
        let ids = Vec::from_iter(theirs.map(|asked| asked.waiting.id));
        let (count, reply, end) = (ids.len(), reply.clone(), end_of(reply));
        let stored = match (reply.scope, ids.first().cloned()) {
            (Scope::Once, None) => return 0,
            (Scope::Once, Some(id)) => {
                let question = None;
                record(
                    ANSWER,
                    &id,
                    None,
                    end,
                    &Answered {
                        ids,
                        question,
                        reply,
                    },
                )
            }
            _ => {
                let subject = json!([client, entry.to_lowercase(), reply.is_allowed]);
                let name = hex::encode(Sha256::digest(subject.to_string()));
                let (entry, owner, client) = (entry.into(), client, client.map(str::to_owned));
                record(
                    RULING,
                    &name,
                    owner,
                    end,
                    &Ruled {
                        entry,
                        client,
                        reply,
                    },
                )
            }
        };
        if !records.is_up()
            || records
                .write_blocking(vec![Change::Put(stored.clone())])
                .is_err()
        {
            sharing.defer(stored, Change::Put);
        }
        count
    }

    /// Brings a live record of the store into force. What was written into the policy before this gateway
    /// read it, which `is_old` says, is for the policy to decide.
    pub(crate) fn follow(&self, record: &Record, is_old: bool) {
        let counts = |reply: &Reply| !is_old || reply.scope == Scope::Run;
        if record.kind == ANSWER
            && let Ok(Answered {
                ids,
                question,
                reply,
            }) = serde_json::from_str(&record.body)
            && counts(&reply)
        {
            let ids = Vec::from_iter(ids.iter().map(String::as_str));
            self.queue.take_answer(&ids, question.as_ref(), &reply);
        } else if record.kind == RULING
            && let Ok(Ruled {
                entry,
                client,
                reply,
            }) = serde_json::from_str(&record.body)
            && counts(&reply)
            && let Err(error) = self.apply_ruling(&entry, client.as_deref(), &reply)
        {
            tracing::error!("cannot follow another replica's ruling on a host: {error:#}");
        }
    }

    /// Ends what the store keeps for a client that the policy no longer has.
    pub(super) fn dismiss_everywhere(&self, client: &str) {
        let Some(Sharing { records, run, .. }) = self.sharing.get() else {
            return;
        };
        let owns = |record: &Record| (record.owner.as_deref() == Some(client)).then_some(());
        if [ANSWER, RULING]
            .iter()
            .any(|kind| !records.list(kind, "", 1, owns).is_empty())
        {
            let (owner, by) = (client.into(), run.clone());
            records.write_later(Change::EndOwned { owner, by });
        }
    }

    pub(super) fn for_the_fleet(&self, reply: &Reply) -> Reply {
        let is_endless = self.is_shared() && reply.scope == Scope::Run && reply.until.is_none();
        let until = is_endless.then(|| SystemTime::now() + FLEET_RUN);
        reply.clone().until(reply.until.or(until))
    }

    fn asked_anywhere(&self) -> Vec<Asked> {
        let (own, sharing) = (self.queue.waiting(), self.sharing.get());
        let run = sharing.map_or("", |it| &it.run);
        let current = self.current.lock();
        let mut all = Vec::from_iter(own.into_iter().map(|waiting| {
            let is_session = current.sessions.contains(&waiting.question.client);
            asked(waiting, run, is_session)
        }));
        drop(current);
        if let Some(Sharing { records, .. }) = sharing {
            let answers = records.all(ANSWER, |it| serde_json::from_str::<Answered>(&it.body).ok());
            let is_open = |it: &Asked| {
                !answers
                    .iter()
                    .any(|answer| answer.ids.contains(&it.waiting.id))
            };
            let others = records.all(QUESTION, |it| serde_json::from_str::<Asked>(&it.body).ok());
            all.extend(others.into_iter().filter(|it| it.run != run && is_open(it)));
            all.sort_by_key(|it| it.waiting.asked_at);
        }
        all
    }
}

fn asked(waiting: Waiting, run: &str, is_session: bool) -> Asked {
    Asked {
        is_portable: !is_session && waiting.question.covers.is_some(),
        run: run.into(),
        waiting,
    }
}

fn end_of(reply: &Reply) -> SystemTime {
    reply
        .until
        .unwrap_or_else(|| SystemTime::now() + IN_TRANSIT)
}

fn record(
    kind: &str,
    name: &str,
    owner: Option<&str>,
    end: SystemTime,
    body: &impl Serialize,
) -> Record {
    Record {
        kind: kind.into(),
        name: name.into(),
        owner: owner.map(str::to_owned),
        expires: Some(milliseconds(end)),
        body: json!(body).to_string(),
        ..Record::default()
    }
}
