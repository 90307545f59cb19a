//! SRV and TXT lookups. One is passed on only for a host that may be dialled, so it tells
//! that host's name servers no more than dialling it would.

use std::sync::Arc;

use egressd_policy::{Host, ProxyDns, Target, Verdict};
use hickory_resolver::proto::op::{Message, Query, ResponseCode};
use hickory_resolver::proto::rr::{Record, RecordType};

use crate::flow::{Admitted, Route, Via};
use crate::names::TTL_SECONDS;
use crate::peer::Peer;

/// The labels that may stand before an allowed host, and each service's usual port. Any others count as
/// part of the host's name, since they could spell out data.
const SERVICES: &[(&str, u16)] = &[
    ("_etcd-client-ssl._tcp.", 2379),
    ("_etcd-client._tcp.", 2379),
    ("_imaps._tcp.", 993),
    ("_kerberos._tcp.", 88),
    ("_ldap._tcp.", 389),
    ("_ldaps._tcp.", 636),
    ("_mongodb._tcp.", 27017),
    ("_mysql._tcp.", 3306),
    ("_mysqlx._tcp.", 33060),
    ("_postgresql._tcp.", 5432),
    ("_submission._tcp.", 587),
    ("_submissions._tcp.", 465),
    ("_xmpp-client._tcp.", 5222),
];

pub(super) fn is_passed_on(question: &Query) -> bool {
    matches!(question.query_type, RecordType::SRV | RecordType::TXT)
}

/// Adds the records for the question in `reply`. It stays empty where the policy does not allow the host.
pub(super) async fn fill_in(peer: Arc<Peer>, reply: &mut Message) {
    let Some(question) = reply.queries.first().cloned() else {
        return;
    };
    let labels: Vec<_> = question.name.iter().map(String::from_utf8_lossy).collect();
    let name = labels.join(".");
    let service = SERVICES.iter().find(|(labels, _)| {
        let start = name.get(..labels.len());
        question.query_type == RecordType::SRV
            && start.is_some_and(|start| start.eq_ignore_ascii_case(labels))
    });
    let (prefix, port) = service.map_or(("", None), |&(labels, port)| (labels, Some(port)));
    let Some(Admitted { flow, .. }) = admit(peer, &name[prefix.len()..], port).await else {
        return;
    };
    let (context, target) = (&flow.context, flow.target());
    let is_resolved_elsewhere = context.network().static_addresses(&target.host).is_some()
        || (context.parent_for(target)).is_some_and(|it| it.settings.dns == ProxyDns::Remote);
    if is_resolved_elsewhere {
        return;
    }
    // The canonical spelling, since a client's mix of cases could carry data too.
    let asked = format!("{prefix}{}", target.host.as_text());
    let resolver = &context.shared().resolver;
    match resolver.records(&asked, question.query_type).await {
        Ok(found) => {
            let record = |data| Record::from_rdata(question.name.clone(), TTL_SECONDS, data);
            reply.add_answers(found.into_iter().map(record));
        }
        Err(failure) => {
            flow.reject(failure);
            reply.metadata.response_code = ResponseCode::ServFail;
        }
    }
}

/// Any allowed port of the host will do. With none, a known service is refused or asked about at its
/// `usual` port. Other lookups are dropped in silence, since clients make them on the off chance.
async fn admit(peer: Arc<Peer>, spelling: &str, usual: Option<u16>) -> Option<Admitted> {
    let host = Host::parse(spelling).ok()?;
    let at = |port| Target {
        host: host.clone(),
        port,
    };
    let registry = peer.instance.registry().ok()?;
    let context = peer.identify(&registry, &peer.claim).ok()?;
    let is_allowed =
        |port: &u16| matches!(context.decide(&at(*port), None, false), Verdict::Allow(_));
    let listed = context.network().listed_ports(&host);
    let mut ports = usual.into_iter().chain([443]).chain(listed);
    let port = ports.find(is_allowed).or(usual)?;
    let route = Route::new(peer.clone(), peer.claim.clone(), Via::Lookup, at(port));
    route.admit(spelling, None).await.ok()
}
