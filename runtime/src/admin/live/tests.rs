use egressd_audit::{Event, Kind, Log, Options, Recorder, Verdict};
use serde_json::{Value, json};

use super::follower::Follower;

/// What a page is sent, with these query parameters, after `record` has written a log.
fn overview(view: Value, record: impl FnOnce(&Recorder)) -> Value {
    let state = tempfile::tempdir().unwrap();
    let log = Log::open(state.path(), Options::default()).unwrap();
    let mut follower = Follower::new(state.path().to_owned(), log.run());
    record(log.recorder());
    log.close().unwrap();
    while !follower.catch_up().unwrap() {}
    let now = jiff::Timestamp::now().as_millisecond();
    let view = serde_json::from_value(view).unwrap();
    serde_json::to_value(follower.board.overview(&view, now)).unwrap()
}

fn network(verdict: Verdict, host: &str) -> Event<'_> {
    Event::new(Kind::Network, verdict).host(host, 443)
}

#[test]
fn a_flood_of_allows_is_counted_and_hides_no_denial() {
    let seen = overview(json!({"window": "1h"}), |log| {
        log.record(&network(Verdict::Deny, "refused.example"));
        log.record(&Event::new(Kind::Command, Verdict::Allow).target("make"));
        for _ in 0..30_000 {
            log.record(&network(Verdict::Allow, "busy.example").bytes(1, 2));
        }
    });
    let totals = json!({"allowed": 30_001, "flagged": 0, "denied": 1, "bytes_up": 30_000, "bytes_down": 60_000});
    assert_eq!(seen["totals"], totals);
    let bars = seen["traffic"]["bars"].as_array().unwrap();
    let charted = bars.iter().map(|bar| bar["allowed"].as_u64().unwrap());
    assert_eq!(charted.sum::<u64>(), 30_001);
    assert_eq!(seen["decisions"].as_array().unwrap().len(), 100);
    assert_eq!(seen["decisions"][98]["target"], "make");
    assert_eq!(seen["decisions"][99]["host"], "refused.example");
    assert_eq!(seen["denials"][0]["destination"], "refused.example:443");
    assert_eq!(seen["unread"], 0);
}

#[test]
fn a_flood_of_names_leaves_the_busy_and_the_recent_ones() {
    let seen = overview(json!({}), |log| {
        for number in 0..25_000 {
            if number % 100 == 0 {
                log.record(&network(Verdict::Allow, "busy.example").count(2));
            }
            log.record(&network(Verdict::Deny, &format!("h{number}.example")));
        }
    });
    assert_eq!(seen["hosts"][0]["name"], "busy.example");
    assert_eq!(seen["hosts"][0]["counts"]["allowed"], 500);
    assert_eq!(seen["totals"]["denied"], 25_000);
    assert_eq!(seen["denials"].as_array().unwrap().len(), 50);
    assert_eq!(seen["denials"][0]["destination"], "h24999.example:443");
}

#[test]
fn filters_narrow_the_decisions_and_leave_the_sums() {
    let view = json!({"kind": "network", "verdict": "denied", "search": " B.EX "});
    let seen = overview(view, |log| {
        log.record(&network(Verdict::Deny, "a.example"));
        log.record(&network(Verdict::Deny, "b.example"));
        log.record(&network(Verdict::Allow, "b.example"));
        let finding = |verdict, rule| {
            Event::new(Kind::Dlp, verdict)
                .host("b.example", 443)
                .rule(rule)
        };
        log.record(&finding(Verdict::Deny, "dlp:jwt"));
        log.record(&finding(Verdict::Redact, "jwt"));
    });
    assert_eq!(seen["decisions"].as_array().unwrap().len(), 1);
    assert_eq!(seen["decisions"][0]["id"], 2);
    assert_eq!(seen["secrets"], 2);
    assert_eq!(seen["findings"].as_array().unwrap().len(), 1);
}

#[test]
fn a_line_goes_in_the_section_of_a_client_but_not_of_a_session() {
    let seen = overview(json!({}), |log| {
        let details = [
            ("allow_entry", "[::1]:22".into()),
            ("command_id", "1".into()),
        ];
        let denial = network(Verdict::Deny, "::1");
        log.record(&denial.client("session").details(&details));
        log.record(&denial.client("builder").details(&details[..1]));
    });
    let line = json!({"key": "clients.builder.network.allow", "item": "\"[::1]:22\""});
    assert_eq!(seen["denials"][0]["line"], line);
    assert_eq!(seen["denials"][1]["line"]["key"], "network.allow");
}

#[test]
fn a_long_connection_counts_once_and_an_approval_not_at_all() {
    let seen = overview(json!({}), |log| {
        for phase in ["open", "close"] {
            log.record(&network(Verdict::Allow, "a.example").details(&[("phase", phase.into())]));
        }
        log.record(&Event::new(Kind::Approval, Verdict::Allow));
    });
    assert_eq!(seen["totals"]["allowed"], 1);
    assert_eq!(seen["decisions"].as_array().unwrap().len(), 3);
}
