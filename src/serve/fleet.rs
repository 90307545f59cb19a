//! What makes `serve` one replica of many: the audit archive and the shared quotas.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use egressd_audit::shipping::Spool;
use egressd_audit::{Log, Options};
use egressd_fleet::archive::Shipper;
use prometheus::Registry;

use crate::stores::{self, PostgresFlags};

#[derive(Args)]
#[command(next_help_heading = "Options of a fleet")]
pub(super) struct FleetFlags {
    #[command(flatten)]
    postgres: PostgresFlags,
}

pub(super) struct Fleet {
    shipper: Option<Shipper>,
    /// The gateway's metrics, the fleet's among them.
    pub(super) registry: Registry,
}

impl Fleet {
    /// Opens the audit log, as a spool if there is an archive.
    pub(super) fn join(flags: &FleetFlags, state: &Path, options: Options) -> Result<(Self, Log)> {
        let registry = Registry::new();
        let archive = flags.postgres.endpoint()?;
        let spool = match (&archive, Spool::mark_in(state)) {
            (Some(archive), _) => {
                Shipper::check(archive)?;
                Some(Spool::claim(state)?)
            }
            (None, Some(mark)) => {
                tracing::warn!(
                    "this audit log keeps its events until they are shipped, but no archive is \
                     named; pass --postgres, or remove {} to let retention have them",
                    mark.display()
                );
                None
            }
            (None, None) => None,
        };
        let log = Log::open(state, options)?;
        let start =
            |(spool, archive)| Shipper::start(spool, archive, stores::replica_name(), &registry);
        let shipper = spool.zip(archive).map(start).transpose()?;
        Ok((Self { shipper, registry }, log))
    }

    /// Closes the log and ships its end. What cannot be shipped now is safe in the spool.
    pub(super) fn leave(self, log: Log) -> Result<()> {
        let closed = log.close();
        if let Some(Err(error)) = self.shipper.map(Shipper::finish) {
            tracing::warn!("{}", crate::terminal::inert(&error.to_string()));
        }
        Ok(closed?)
    }
}
