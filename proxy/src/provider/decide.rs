//! The decision on each thing that a provider is asked to reach, and its record.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;

use egressd_audit::{Event, Kind, Verdict};
use egressd_payload::Reach;
use egressd_policy::{WebFetch, WebSearch};
use http::Method;

use super::address::Address;
use crate::flow::{Admitted, Flow, Route, Via};
use crate::limits;
use crate::rejection::Rejection;

const ALLOW_FETCH: &str = "set network.web_fetch to allow";

pub(super) struct Decider {
    pub(super) flow: Arc<Flow>,
    /// What has already been allowed. A conversation repeats its addresses, and each is decided once.
    passed: HashSet<Reach>,
}

impl Decider {
    pub(super) fn new(flow: Arc<Flow>) -> Self {
        Self {
            flow,
            passed: HashSet::new(),
        }
    }

    pub(super) fn is_at_google(&self) -> bool {
        let host = self.flow.target().host.as_text();
        host.ends_with(".googleapis.com")
    }

    pub(super) async fn decide(&mut self, reach: Reach) -> Result<(), Rejection> {
        if self.passed.contains(&reach) {
            return Ok(());
        }
        match &reach {
            Reach::Download(url) => drop(self.address(url, Some(Method::GET)).await?),
            Reach::Upload(url) => drop(self.address(url, Some(Method::POST)).await?),
            Reach::McpServer(url) => self.mcp_server(url).await?,
            Reach::Domain(tool, domain) => self.domain(tool, domain).await?,
            Reach::AnyHost(tool) => self.any_host(tool)?,
            Reach::Search => self.search()?,
        }
        if self.passed.len() == limits::REMEMBERED_ADDRESSES {
            self.passed.clear();
        }
        self.passed.insert(reach);
        Ok(())
    }

    /// Decides as for the agent's own request, but does not dial. With no method, it is decided as a
    /// connection.
    async fn address(&self, url: &str, method: Option<Method>) -> Result<Admitted, Rejection> {
        let address = Address::parse(url).ok_or_else(|| {
            unreadable("it gives the provider an address whose host is not clear")
        })?;
        let own = &self.flow.route;
        let route = Route {
            is_tunnelled: true,
            ..Route::new(
                own.peer.clone(),
                own.claim.clone(),
                Via::Provider,
                address.target,
            )
        };
        let request = method.map(|method| (method, address.path));
        let refuse = |denial: Rejection| {
            let shown = self.flow.context.redacted(&address.spelling);
            let reason = format!(
                "it asks the provider to reach {shown}, and {}",
                denial.reason
            );
            let refusal = Rejection::denied("provider:address", reason);
            refusal.with(|details| details.remedy.clone_from(&denial.remedy))
        };
        let admitted = route.admit(&address.spelling, request).await;
        let admitted = admitted.map_err(refuse)?;
        // The provider may be a server on the operator's own network. Its DNS cannot be known.
        let (context, permit) = (&admitted.flow.context, &admitted.permit);
        if let Some(addresses) = context.network().static_addresses(&permit.target().host) {
            let own = context.shared().machine.addresses();
            let cleared = context.network().clear_all(permit, addresses, &own);
            cleared.map_err(|denial| refuse(admitted.flow.reject(denial.into())))?;
        }
        Ok(admitted)
    }

    async fn mcp_server(&self, url: &str) -> Result<(), Rejection> {
        self.address(url, Some(Method::POST)).await?;
        let policy = &self.flow.context.policy;
        if policy.mcp().is_absent() || policy.network().web_fetch() == WebFetch::Allow {
            return Ok(());
        }
        let reason = "the provider would call an MCP server where the `mcp` rules cannot hold";
        Err(
            Rejection::denied("provider:fetch", reason).remedy(format_args!(
                "have the agent call the server itself, or {ALLOW_FETCH}"
            )),
        )
    }

    async fn domain(&self, tool: &str, domain: &str) -> Result<(), Rejection> {
        let network = self.flow.context.network();
        if network.web_fetch() != WebFetch::Listed || domain == "*" {
            return self.any_host(tool);
        }
        let admitted = self.address(domain.trim_start_matches("*."), None).await?;
        let Some(objection) = network.domain_refusal(&admitted.permit) else {
            return Ok(());
        };
        let host = admitted.flow.shown_host();
        let reason =
            format!("{tool} could reach all of {host} and the names below it, and {objection}");
        let refusal = Rejection::denied("provider:fetch", reason).remedy(format_args!(
            "give the tool a narrower domain, or {ALLOW_FETCH}"
        ));
        admitted.flow.reject(refusal.clone());
        Err(refusal)
    }

    pub(super) fn any_host(&self, tool: &str) -> Result<(), Rejection> {
        let network = self.flow.context.network();
        let (reason, remedy) = match network.web_fetch() {
            WebFetch::Listed if !network.allows_every_host() => (
                format!("with {tool}, the provider could reach any host"),
                format!(
                    "{ALLOW_FETCH}. A tool that lists only allowed hosts as its domains passes"
                ),
            ),
            WebFetch::Deny => (
                format!("network.web_fetch denies {tool}"),
                "set network.web_fetch to listed".into(),
            ),
            _ => {
                self.record(
                    "provider:fetch",
                    &format!("with {tool}, the provider may fetch"),
                );
                return Ok(());
            }
        };
        Err(Rejection::denied("provider:fetch", reason).remedy(remedy))
    }

    fn search(&self) -> Result<(), Rejection> {
        if self.flow.context.network().web_search() == WebSearch::Deny {
            let denial =
                Rejection::denied("provider:search", "it lets the provider search the web");
            return Err(denial.remedy("set network.web_search to allow"));
        }
        self.record("provider:search", "the provider may search the web");
        Ok(())
    }

    fn record(&self, rule: &str, reason: &str) {
        let (flow, host) = (&self.flow, self.flow.shown_host());
        let request = flow.shown_request();
        let details = [("door", Via::Provider.as_str().into())];
        let event = Event::new(Kind::Network, Verdict::Allow).host(&host, flow.target().port);
        let event = event.target(&request).rule(rule).reason(reason);
        flow.context.record(None, event.details(&details), None);
    }
}

pub(super) fn unreadable(why: impl Display) -> Rejection {
    let reason = format!("what it asks the provider to fetch cannot be checked: {why}");
    Rejection::denied("provider:unreadable", reason)
        .remedy("have the client send strict JSON in UTF-8, with whole URLs")
}
