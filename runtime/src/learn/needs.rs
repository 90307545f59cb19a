//! The allow entries that recorded traffic needs, beyond those that a policy has.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use egressd_audit::{Event, Filter, Kind, Verdict};
use egressd_policy::{Inspection, Policy, Remedy, Target};

use super::Events;
use super::judge::{ClientJudges, Judge};
use crate::events::decisions;
use crate::notices::notice;
use crate::units::counted;

const MAX_ENTRIES: usize = 100_000;

/// Why an entry is wanted.
#[derive(Default)]
pub struct Need {
    pub uses: u64,
    /// What a reviewer should know before accepting it.
    pub caution: Option<&'static str>,
}

/// Entries are exact hosts, never wildcards, so that they open nothing that was not used.
#[derive(Default)]
pub struct Needs {
    pub passed: BTreeMap<String, Need>,
    /// Hosts that were refused only for being unlisted.
    pub refused: BTreeMap<String, Need>,
    /// Decisions that passed then, and that no allow entry can make pass.
    unmet: u64,
}

impl Needs {
    /// Reads the events that `filter` picks, and says so if some are missing or cannot be allowed.
    pub fn gather(events: impl Events, filter: &Filter, base: Policy) -> Result<Self> {
        let base = base.in_report_mode();
        let (mut judge, mut clients) = (Judge::new(base.network()), ClientJudges::new(&base));
        let (mut needs, mut lost) = (Self::default(), 0);
        events.each(filter, |record| {
            let mut client_lists = |event| {
                let decision = clients.of(event).and_then(|judge| judge.name(event));
                decision.is_some_and(|decision| decision.is_ok_and(|permit| permit.is_listed()))
            };
            match record.event.kind {
                Kind::Network if client_lists(&record.event) => {}
                Kind::Network => needs.add(&record.event, &mut judge),
                Kind::Lost => lost += u64::from(record.event.count),
                _ => {}
            }
            ensure!(
                needs.passed.len() + needs.refused.len() <= MAX_ENTRIES,
                "the events name more than {MAX_ENTRIES} hosts; choose fewer with `policy suggest --host` or `--since`"
            );
            Ok(())
        })?;
        needs
            .refused
            .retain(|entry, _| !needs.passed.contains_key(entry));
        if lost > 0 {
            notice(format_args!(
                "{} could not be recorded, so hosts may be missing",
                counted(lost, "event")
            ));
        }
        if needs.unmet > 0 {
            notice(format_args!(
                "{} that passed would be refused whatever is allowed; `egressd policy replay` shows why",
                counted(needs.unmet, "request")
            ));
        }
        Ok(needs)
    }

    fn add(&mut self, event: &Event<'_>, judge: &mut Judge<'_>) {
        let uses = decisions(event);
        let passed = matches!(event.verdict, Verdict::Allow | Verdict::Report);
        if uses == 0 || !(passed || event.rule == "default") {
            return;
        }
        let list = if passed {
            &mut self.passed
        } else {
            &mut self.refused
        };
        let mut want = |entry, caution: Option<_>| {
            let need = list.entry(entry).or_default();
            need.uses += uses;
            need.caution = caution.or(need.caution);
        };
        let Some(Ok(permit)) = judge.name(event) else {
            self.unmet += if passed { uses } else { 0 };
            return;
        };
        match judge.address(&permit, event) {
            None | Some(Ok(())) => {}
            // It passed the guard then, so the operator had opened this address.
            Some(Err(denial)) if passed => {
                let Some(Remedy::LiftGuard {
                    entry: Some(entry), ..
                }) = denial.remedy
                else {
                    return self.unmet += uses;
                };
                let is_all = entry == permit.target().allow_entry();
                want(entry, Some("not a public address"));
                if is_all {
                    return;
                }
            }
            Some(Err(_)) => return,
        }
        if !permit.is_listed() {
            let widens = permit.inspection() == Inspection::Required;
            want(
                permit.target().allow_entry(),
                widens.then_some("opens every method and path that is not denied"),
            );
        }
        // A tunnel's TLS server name must be allowed as well as the host that was dialled.
        if let Some(name) = event.server_name()
            && let Some(Ok(permit)) = judge.name(&event.host(name, event.port))
            && !permit.is_listed()
        {
            want(Target::allow_entry(permit.target()), None);
        }
    }
}
