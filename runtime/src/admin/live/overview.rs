//! The sums, lists and events that a view shows. Times are in milliseconds since the Unix epoch.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::{Query, State};
use egressd_audit::index::{Groups, Index, Newest, Party, Place, Ranking, SourceError, Summary};
use egressd_audit::{Kind, RunId};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Page;
use super::history::READ_LIMIT;
use super::row::Rows;
use super::view::{List, View};
use crate::admin::{ApiError, Problem};
use crate::approvals::client;

const PAGE_LENGTH: usize = 100;
const LIST_LENGTH: usize = 50;
const GROUPS_SHOWN: usize = 30;
const RANKS_SHOWN: usize = 8;
/// A run's start is looked for among this many of its first events, and its end among as many of its last.
const MILESTONE_EVENTS: i64 = 4;

/// The events that the filters choose, summed up, and one page of them.
#[utoipa::path(get, path = "/api/v1/live", tag = "live page", params(View), responses(
    (status = 200, description = "Its shape may change with any release", body = Object),
    (status = 502, description = "The log or the archive cannot be read", body = Problem),
))]
pub(super) async fn live_overview(
    State(page): State<Arc<Page>>,
    Query(view): Query<View>,
) -> Result<Json<Value>, ApiError> {
    let (query, own) = (view.query(PAGE_LENGTH)?, page.clone());
    let answer = page.history.with(move |index| {
        let (summary, progress) = index.summarize(&query, Instant::now() + READ_LIMIT)?;
        let (mut answer, shown) = (sums(summary, &view), Shown::of(summary, &view));
        answer["progress"] = json!({
            "read": progress.read,
            "unread": progress.unread,
            "is_whole": progress.is_whole,
            "removed": index.removed(),
        });
        shown.fill(&mut answer, index, &view, &own)?;
        Ok(answer)
    });
    answer.await.map(Json)
}

fn party(name: &str, party: &Party) -> Value {
    json!({
        "name": name,
        "sum": party.sum,
        "earliest": party.earliest / 1000,
        "latest": party.latest / 1000,
        "is_session": party.is_session,
    })
}

/// `length` of `all` from `offset` on, in the order of `key`, and how many there are.
fn slice<T, K: Ord>(
    mut all: Vec<T>,
    offset: usize,
    length: usize,
    key: impl Fn(&T) -> K,
) -> (Vec<T>, usize) {
    let (count, end) = (all.len(), offset.saturating_add(length));
    if end < count {
        all.select_nth_unstable_by_key(end, &key);
        all.truncate(end);
    }
    all.sort_unstable_by_key(key);
    (all.into_iter().skip(offset).collect(), count)
}

fn listed(ranking: &Ranking, (parties, count): (Vec<(&str, &Party)>, usize)) -> Value {
    let items = Vec::from_iter(parties.into_iter().map(|(name, it)| party(name, it)));
    json!({"items": items, "count": count, "is_partial": ranking.is_partial})
}

fn busiest(ranking: &Ranking, offset: usize, length: usize) -> Value {
    let chosen = slice(ranking.iter().collect(), offset, length, |(name, it)| {
        (Reverse(it.sum.decisions()), *name)
    });
    listed(ranking, chosen)
}

/// All that needs no event from the log.
fn sums(summary: &Summary, view: &View) -> Value {
    let (query, total) = (&summary.query, &summary.total);
    let now = Timestamp::now().as_microsecond();
    let end = match (query.since, query.until) {
        (_, Some(until)) => Some(until.saturating_sub(1).min(now)),
        (None, None) if total.sum.events > 0 => None,
        _ => Some(now),
    };
    let series = summary.chart.series(query.since, end);
    let mut models = Vec::from_iter(&summary.models);
    models.sort_by_key(|(name, it)| {
        (
            Reverse(it.input_tokens.saturating_add(it.output_tokens)),
            *name,
        )
    });
    let models = models
        .into_iter()
        .map(|(name, usage)| json!({"name": name, "usage": usage}));
    let clients = |are_sessions| {
        summary
            .clients
            .iter()
            .filter(move |(_, it)| it.is_session == are_sessions)
    };
    let list = match view.list {
        None | Some(List::Runs) => Value::Null,
        Some(List::Hosts) => busiest(&summary.hosts, view.offset, LIST_LENGTH),
        Some(list) => {
            let all = clients(list == List::Sessions).collect();
            let chosen = slice(all, view.offset, LIST_LENGTH, |(name, it)| {
                (Reverse(it.latest), *name)
            });
            listed(&summary.clients, chosen)
        }
    };
    json!({
        "total": party("", total),
        "chart": {
            "start": series.start.saturating_mul(1000),
            "seconds_per_bar": series.seconds_per_bar,
            "bars": series.bars,
        },
        "hosts": busiest(&summary.hosts, 0, RANKS_SHOWN),
        "clients": busiest(&summary.clients, 0, RANKS_SHOWN),
        "rules": busiest(&summary.rules, 0, RANKS_SHOWN),
        "models": Vec::from_iter(models),
        "list": list,
        "lost": summary.lost,
        "damaged": summary.damaged,
    })
}

/// The parts of a summary that are shown with their events.
struct Shown {
    lists: [(&'static str, Vec<Place>, u64); 4],
    groups: [(&'static str, ShownGroups); 2],
    runs: Option<(Vec<(RunId, Party)>, usize)>,
}

/// A group's likeness, its count, and its targets' counts and last events.
type ShownGroup = (u64, u64, Vec<(u64, Place)>);

struct ShownGroups {
    items: Vec<ShownGroup>,
    count: usize,
    is_partial: bool,
}

impl ShownGroups {
    fn of(groups: &Groups) -> Self {
        let items = groups.newest(GROUPS_SHOWN).into_iter().map(|group| {
            let mut variants = Vec::from_iter(group.variants.iter().map(|it| (it.count, it.last)));
            variants.sort_by_key(|(_, last)| *last);
            (group.likeness, group.count, variants)
        });
        Self {
            items: items.collect(),
            count: groups.count(),
            is_partial: groups.is_partial(),
        }
    }

    fn show(&self, rows: &Rows) -> Value {
        let items = self.items.iter().map(|(likeness, count, variants)| {
            let shown = |(count, last): &(u64, Place)| {
                Some(json!({"count": count, "row": rows.get(*last)?}))
            };
            let variants = Vec::from_iter(variants.iter().filter_map(shown));
            json!({"key": format!("{likeness:x}"), "count": count, "variants": variants})
        });
        let items = Vec::from_iter(items.filter(|item| item["variants"][0].is_object()));
        json!({"items": items, "count": self.count, "is_partial": self.is_partial})
    }
}

impl Shown {
    fn of(summary: &Summary, view: &View) -> Self {
        let list = |name, newest: &Newest| (name, newest.places(), newest.count);
        let runs = || Vec::from_iter(summary.runs.iter().map(|(run, party)| (*run, *party)));
        Self {
            lists: [
                list("events", &summary.page),
                list("commands", &summary.commands),
                list("questions", &summary.questions),
                list("files", &summary.files),
            ],
            groups: [
                ("denials", ShownGroups::of(&summary.denials)),
                ("secrets", ShownGroups::of(&summary.secrets)),
            ],
            runs: (view.list == Some(List::Runs)).then(|| {
                slice(runs(), view.offset, LIST_LENGTH, |(_, it)| {
                    Reverse(it.latest)
                })
            }),
        }
    }

    fn fill(
        self,
        answer: &mut Value,
        index: &mut Index,
        view: &View,
        page: &Page,
    ) -> Result<(), SourceError> {
        let named = Vec::from_iter(index.runs_named(view.run.trim()).take(2));
        let subject = named
            .first()
            .filter(|_| named.len() == 1 && !view.run.is_empty());
        let listed = self
            .runs
            .iter()
            .flat_map(|(runs, _)| runs)
            .map(|(run, _)| run);
        let ends = listed
            .chain(subject)
            .flat_map(|run| ends_of(index, *run))
            .flatten();
        let groups = self.groups.iter().flat_map(|(_, groups)| &groups.items);
        let places = (groups
            .flat_map(|(_, _, variants)| variants)
            .map(|(_, last)| last))
        .chain(self.lists.iter().flat_map(|(_, places, _)| places));
        let wanted = places.map(|place| place.key()).chain(ends).collect();
        let rows = Rows::fetch(index, wanted, page.state_flag())?;

        for (name, places, count) in &self.lists {
            let last = places.last().map(Place::to_string);
            answer[name] = json!({"items": rows.all(places), "count": count, "last": last});
        }
        for (name, groups) in &self.groups {
            answer[name] = groups.show(&rows);
        }
        answer["run"] = subject.map(|run| course(index, &rows, *run, page)).into();
        if let Some((runs, count)) = &self.runs {
            let items = runs.iter().map(|(run, sums)| {
                let mut item = party(&run.to_string(), sums);
                item["course"] = course(index, &rows, *run, page);
                item
            });
            answer["list"] =
                json!({"items": Vec::from_iter(items), "count": count, "is_partial": false});
        }
        Ok(())
    }
}

/// Where to look for a run's start, and for its end.
fn ends_of(index: &Index, run: RunId) -> [Vec<(i32, i64)>; 2] {
    let Some(extent) = index.run(run) else {
        return Default::default();
    };
    [extent.first_id, extent.last_id - MILESTONE_EVENTS + 1].map(|first| {
        (first..first + MILESTONE_EVENTS)
            .map(|id| (extent.log, id))
            .collect()
    })
}

/// How a run began and ended.
fn course(index: &Index, rows: &Rows, run: RunId, page: &Page) -> Value {
    let ([first, last], extent) = (ends_of(index, run), index.run(run));
    let end = rows.milestone(last, run, Kind::End);
    // Another machine's process may be running too, but nothing here tells.
    let is_running = end.is_none() && client::is_running(&page.state, &run.to_string());
    json!({
        "id": run.to_string(),
        "start": rows.milestone(first, run, Kind::Start),
        "end": end,
        "is_running": is_running,
        "replica": extent.map(|it| index.log_name(it.log)),
        "earliest": extent.map(|it| it.earliest / 1000),
        "latest": extent.map(|it| it.latest / 1000),
    })
}
