//! All that a page shows of the events that a query chooses, gathered in one pass over each block.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::block::{Block, Class, Columns};
use super::chart::Chart;
use super::groups::Groups;
use super::query::{Place, Query, RunPrefix};
use super::sum::{Party, Ranking, Sum, Usage};
use crate::chain::RunId;
use crate::event::{Kind, Verdict};

/// How many commands, questions and file events are kept.
const LIST_LENGTH: usize = 30;
/// Further models are summed under [`OTHER_MODELS`].
const MAX_MODELS: usize = 100;
const OTHER_MODELS: &str = "(others)";

#[derive(Default)]
pub struct Summary {
    pub query: Query,
    pub total: Party,
    pub chart: Chart,
    pub runs: HashMap<RunId, Party>,
    pub clients: Ranking,
    pub hosts: Ranking,
    /// The rules that found secrets.
    pub rules: Ranking,
    pub models: HashMap<String, Usage>,
    /// Refusals, but for blocked secrets.
    pub denials: Groups,
    pub secrets: Groups,
    /// The page of events.
    pub page: Newest,
    pub commands: Newest,
    pub questions: Newest,
    pub files: Newest,
    /// Decisions that the log says it could not keep.
    pub lost: u64,
    /// Events that cannot be read.
    pub damaged: u64,
}

/// The newest so many of some events.
#[derive(Default)]
pub struct Newest {
    places: BinaryHeap<Reverse<Place>>,
    /// How many there are in all.
    pub count: u64,
}

impl Newest {
    #[inline]
    fn add(&mut self, place: Place, most: usize) {
        self.count += 1;
        if self.places.len() < most {
            self.places.push(Reverse(place));
        } else if let Some(mut oldest) = self.places.peek_mut()
            && oldest.0 < place
        {
            *oldest = Reverse(place);
        }
    }

    /// The newest first.
    pub fn places(&self) -> Vec<Place> {
        let sorted = self.places.clone().into_sorted_vec();
        sorted.into_iter().map(|place| place.0).collect()
    }
}

/// How the events of one [`Class`] count. Each figure is 0 or 1.
#[derive(Clone, Copy)]
struct Weights {
    kind: Kind,
    allowed: u64,
    flagged: u64,
    denied: u64,
    secrets: u64,
    blocked: u64,
}

impl Weights {
    fn of(class: Class, query: &Query) -> Option<Self> {
        let (kind, verdict) = class.kind_and_verdict()?;
        let is_denial = verdict == Verdict::Deny;
        let is_decision = match kind {
            // An approval, or the use of a credential, goes with an action that has its own event.
            Kind::Start
            | Kind::End
            | Kind::Policy
            | Kind::Lost
            | Kind::Session
            | Kind::Approval => false,
            Kind::Credential if verdict == Verdict::Allow => false,
            // The close of a long tunnel repeats its opening, unless a denial closed it.
            _ => verdict != Verdict::Ask && (is_denial || !class.is_closing()),
        };
        // A tunnel that a new policy ends has really sent its bytes.
        let is_blocked = is_denial && !(kind == Kind::Network && class.is_closing());
        let is_chosen = (query.kinds.is_empty() || query.kinds.contains(&kind))
            && (query.verdicts.is_empty() || query.verdicts.contains(&verdict));
        is_chosen.then_some(Self {
            kind,
            allowed: (is_decision && verdict == Verdict::Allow).into(),
            flagged: (is_decision && verdict != Verdict::Allow && !is_denial).into(),
            denied: (is_decision && is_denial).into(),
            secrets: (is_decision && kind == Kind::Dlp).into(),
            blocked: is_blocked.into(),
        })
    }

    #[inline]
    fn weigh(&self, rows: &Columns<'_>, row: usize) -> Party {
        let (count, up) = (rows.count.get(row), rows.bytes_up.get(row));
        let time = rows.time.get(row) as i64;
        Party {
            sum: Sum {
                events: 1,
                allowed: count * self.allowed,
                flagged: count * self.flagged,
                denied: count * self.denied,
                secrets: count * self.secrets,
                bytes_up: up * (1 - self.blocked),
                bytes_down: rows.bytes_down.get(row),
                bytes_blocked: up * self.blocked,
            },
            earliest: time,
            latest: time,
            is_session: self.kind == Kind::Session,
        }
    }
}

/// The rows that `query` chooses by their names, runs and times, the last first.
fn choose(query: &Query, rows: &Columns<'_>, names: &[&str], first_id: i64) -> Vec<usize> {
    let mut chosen: Vec<_> = (0..rows.id.len).rev().collect();
    let mut keep =
        |column: &dyn Fn(usize) -> usize, admitted: Vec<bool>| match admitted.contains(&true) {
            true => chosen.retain(|row| admitted.get(column(*row)) == Some(&true)),
            false => chosen.clear(),
        };
    let named = |wanted: &str| names.iter().map(|name| *name == wanted).collect();
    if !query.client.is_empty() {
        keep(&|row| rows.client.index(row), named(&query.client));
    }
    if !query.host.is_empty() {
        let admitted = names.iter().map(|name| query.admits_host(name));
        keep(&|row| rows.host.index(row), admitted.collect());
    }
    if !query.rule.is_empty() {
        keep(&|row| rows.rule.index(row), named(&query.rule));
    }
    if !query.model.is_empty() {
        let model = |row| {
            rows.usage
                .index(row)
                .checked_sub(1)
                .map(|at| rows.model.index(at))
        };
        keep(&|row| model(row).unwrap_or(usize::MAX), named(&query.model));
    }
    if !query.run.is_empty() {
        let prefix = RunPrefix::of(&query.run);
        let admitted = (0..rows.runs.len).map(|at| prefix.admits(run_at(rows, at)));
        keep(&|row| rows.run.index(row), admitted.collect());
    }
    if query.since.is_some() || query.until.is_some() {
        let period = query.since.unwrap_or(i64::MIN)..query.until.unwrap_or(i64::MAX);
        chosen.retain(|row| period.contains(&(rows.time.get(*row) as i64)));
    }
    // The file may be older than retention's last cut.
    if (rows.id.get(0) as i64) < first_id {
        chosen.retain(|row| rows.id.get(*row) as i64 >= first_id);
    }
    chosen
}

fn run_at(rows: &Columns<'_>, at: usize) -> RunId {
    RunId(rows.runs.get(at).to_be_bytes())
}

impl Summary {
    pub(super) fn new(query: Query) -> Self {
        Self {
            query,
            ..Self::default()
        }
    }

    /// Takes in the events of a block of `log`, from `first_id` on.
    pub(super) fn add(&mut self, block: &Block, log: i32, first_id: i64) {
        let Some(rows) = block.columns() else { return };
        let names = rows.names();
        let chosen = choose(&self.query, &rows, &names, first_id);
        if chosen.is_empty() {
            return;
        }
        let weights: [_; Class::COUNT] =
            std::array::from_fn(|class| Weights::of(Class(class as u64), &self.query));
        let [mut clients, mut hosts, mut rules] =
            [(); 3].map(|()| vec![Party::default(); names.len()]);
        let mut models = vec![Usage::default(); names.len()];
        // Neighbours mostly share a run and a bar, so they are added to those together.
        let (mut streak, mut run, mut bar) = (Party::default(), 0, 0..0);
        for row in chosen {
            let Some(Some(weights)) = weights.get(rows.class.index(row)) else {
                continue;
            };
            let one = weights.weigh(&rows, row);
            if rows.run.index(row) != run || !bar.contains(&one.latest) {
                self.add_streak(run_at(&rows, run), &std::mem::take(&mut streak));
                (run, bar) = (rows.run.index(row), self.chart.bar_of(one.latest));
            }
            streak.add(&one);
            let add = |parties: &mut [Party], at: usize| parties.get_mut(at).map(|it| it.add(&one));
            add(&mut clients, rows.client.index(row));
            add(&mut hosts, rows.host.index(row));
            let place = Place {
                time: one.latest,
                log,
                id: rows.id.get(row) as i64,
            };
            if self.query.before.is_none_or(|before| place < before) {
                self.page.add(place, self.query.page_length);
            }
            match weights.kind {
                Kind::Network => {}
                Kind::Dlp => _ = add(&mut rules, rows.rule.index(row)),
                Kind::Command | Kind::Start | Kind::End => self.commands.add(place, LIST_LENGTH),
                Kind::Approval => self.questions.add(place, LIST_LENGTH),
                Kind::File => self.files.add(place, LIST_LENGTH),
                Kind::Lost => self.lost = self.lost.saturating_add(rows.count.get(row)),
                _ => {}
            }
            if let Some(at) = rows.remark.index(row).checked_sub(1) {
                let groups = match weights.kind {
                    Kind::Dlp => &mut self.secrets,
                    _ => &mut self.denials,
                };
                let count = rows.count.get(row).min(u32::MAX.into());
                groups.add(rows.likeness.get(at), rows.variant.get(at), count, place);
            }
            if let Some(at) = rows.usage.index(row).checked_sub(1)
                && let Some(model) = models.get_mut(rows.model.index(at))
            {
                model.add(&Usage {
                    requests: 1,
                    input_tokens: rows.input_tokens.get(at),
                    cached_tokens: rows.cached_tokens.get(at),
                    output_tokens: rows.output_tokens.get(at),
                });
            }
        }
        self.add_streak(run_at(&rows, run), &streak);
        self.clients.add_all(&names, &clients);
        self.hosts.add_all(&names, &hosts);
        self.rules.add_all(&names, &rules);
        for (&name, usage) in names.iter().zip(&models).filter(|(_, it)| it.requests > 0) {
            let has_room = self.models.len() < MAX_MODELS || self.models.contains_key(name);
            let name = if has_room { name } else { OTHER_MODELS };
            self.models.entry(name.into()).or_default().add(usage);
        }
    }

    fn add_streak(&mut self, run: RunId, streak: &Party) {
        if streak.sum.events > 0 {
            self.total.add(streak);
            self.runs.entry(run).or_default().add(streak);
            self.chart.add(streak.latest, &streak.sum);
        }
    }
}
