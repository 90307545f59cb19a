//! The flags that choose events, for every command that reads the log.

use anyhow::{Result, ensure};
use clap::Args;
use egressd_audit::Filter;
use egressd_policy::Host;

use super::Source;
use egressd_runtime::units::parse_time;

#[derive(Args)]
pub(crate) struct Selection {
    /// Only events from this time on: 15m, 7d, 2026-01-31, 2026-01-31T14:00+01:00 (else UTC)
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Only events before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
    /// Only this run: the start of its id, or `last`
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only these clients
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    client: Vec<String>,
    /// Only these hosts: example.com, '*.example.com', 10.1.2.3
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = parse_host)]
    host: Vec<String>,
}

impl Selection {
    pub(crate) fn filter(self, source: &Source) -> Result<Filter> {
        if let (Some(since), Some(until)) = (self.since, self.until) {
            ensure!(since <= until, "--since is later than --until");
        }
        let mut filter = Filter::default();
        filter.since = self.since;
        filter.until = self.until;
        filter.run = self.run.map(|run| source.find_run(&run)).transpose()?;
        filter.clients = self.client;
        filter.hosts = self.host;
        Ok(filter)
    }
}

/// Events hold canonical hosts, so any spelling of one finds them.
fn parse_host(text: &str) -> Result<String> {
    Ok(match text.strip_prefix("*.") {
        Some(parent) => format!("*.{}", Host::parse(parent)?),
        None => Host::parse(text)?.to_string(),
    })
}
