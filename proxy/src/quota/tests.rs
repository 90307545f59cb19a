//! Quotas alone and in a fleet, on a clock that the test moves.

use egressd_policy::Loader;
use tokio::time::advance;

use super::*;

fn allowance(quotas: &str) -> (Arc<Allowance>, Ledger) {
    let policy = format!("clients: {{default: {{quotas: {{{quotas}}}}}}}");
    let policy = Loader::new().file("p", policy).load().unwrap();
    let allowances = Allowances::new(&crate::metrics::Metrics::new());
    (
        allowances.of(&policy.clients().all()[0]).unwrap(),
        allowances.ledger(),
    )
}

async fn take_all(allowance: &Arc<Allowance>) -> Vec<QuotaPermit> {
    let mut seats = Vec::new();
    while let Ok(quota_permit) = allowance.admit(1).await {
        seats.push(quota_permit);
    }
    seats
}

#[tokio::test(start_paused = true)]
async fn a_rate_allows_a_burst_and_then_refills_evenly() {
    let (allowance, _) = allowance("requests: 10/m");
    assert_eq!(take_all(&allowance).await.len(), 10);
    let wait = allowance.admit(1).await.err().unwrap().retry_after;
    assert_eq!(wait.as_secs_f64().round(), 6.0);
    advance(Duration::from_secs(19)).await;
    assert_eq!(take_all(&allowance).await.len(), 3);
    advance(Duration::from_hours(1)).await;
    assert_eq!(take_all(&allowance).await.len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_is_cut_off_keeps_to_its_share_and_at_least_one() {
    for (quotas, share) in [
        ("requests: 30/m", 10),
        ("requests: 2/m", 1),
        ("connections: 30", 10),
        ("connections: 2", 1),
    ] {
        let (allowance, ledger) = allowance(quotas);
        ledger.set_replicas(3);
        assert_eq!(take_all(&allowance).await.len(), share, "{quotas}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_request_past_the_lease_waits_and_the_answer_decides_it() {
    let (allowance, ledger) = allowance("requests: 400/h");
    ledger.set_replicas(2);
    ledger.connect();
    for _ in 0..10 {
        allowance.admit(1).await.unwrap();
    }
    assert_eq!(ledger.waits(), 0);
    let answer = async {
        ledger.due().await;
        let report = ledger.take_reports(9).pop().unwrap();
        assert_eq!(report.requests.unwrap().news, 11.0);
        report.settle(Totals {
            tokens: 0.0,
            requests: 401.0,
            upload: 0.0,
            open_elsewhere: 0,
        });
    };
    let (admitted, ()) = tokio::join!(biased; allowance.admit(1), answer);
    assert!(admitted.is_err());
    assert_eq!(ledger.take_reports(9)[0].requests.unwrap().news, -1.0);
}

#[tokio::test(start_paused = true)]
async fn a_request_outlasts_a_store_that_is_silent_or_lost() {
    let (allowance, ledger) = allowance("requests: 5/h");
    ledger.connect();
    let start = tokio::time::Instant::now();
    allowance.admit(1).await.unwrap();
    assert_eq!(start.elapsed(), EXCHANGE_LIMIT);
    let (admitted, ()) = tokio::join!(biased; allowance.admit(1), async { ledger.disconnect() });
    assert!(admitted.is_ok());
    assert_eq!((start.elapsed(), ledger.waits()), (EXCHANGE_LIMIT, 2));
}

#[test]
fn a_survey_takes_the_clients_with_a_rate_in_turn() {
    let policy = "clients:
      a: {source: 10.0.0.1, quotas: {requests: 9/m}}
      b: {source: 10.0.0.2, quotas: {connections: 9}}
      c: {source: 10.0.0.3, quotas: {upload: 1GiB/h}}
      d: {source: 10.0.0.4, quotas: {requests: 9/m}}";
    let allowances = Allowances::new(&crate::metrics::Metrics::new());
    allowances.follow(&Loader::new().file("p", policy).load().unwrap().into());
    let ledger = allowances.ledger();
    ledger.connect();
    for expected in ["ac", "da", "cd"] {
        assert_eq!(ledger.survey(2), 2);
        let reports = ledger.take_reports(9);
        assert_eq!(
            reports.iter().map(Report::client).collect::<String>(),
            expected
        );
    }
}
