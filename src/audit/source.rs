//! Where a command reads events: the fleet's archive if one is named, else the state folder's log.

use anyhow::{Context as _, Result};
use egressd_audit::{Filter, Reader, Record, RunId};
use egressd_fleet::archive::{Archive, Cursor};
use egressd_runtime::learn::Events;

use crate::context::Context;
use crate::stores::PostgresFlags;

#[allow(clippy::large_enum_variant, reason = "a command has one")]
pub(crate) enum Source {
    Folder(Reader),
    Archive(Archive),
}

impl Source {
    pub(crate) fn open(postgres: &PostgresFlags, context: &Context) -> Result<Self> {
        Ok(match postgres.endpoint()? {
            Some(endpoint) => Self::Archive(Archive::open(&endpoint)?),
            None => Self::Folder(Reader::open(&context.state_dir()?)?),
        })
    }

    /// `name` is the start of a run's id, or `last`.
    pub(super) fn find_run(&self, name: &str) -> Result<RunId> {
        match (self, name) {
            (Self::Folder(reader), "last") => {
                reader.last_run()?.context("the audit log has no runs")
            }
            (Self::Folder(reader), prefix) => Ok(reader.find_run(prefix)?),
            (Self::Archive(archive), "last") => {
                archive.last_run()?.context("the archive has no runs")
            }
            (Self::Archive(archive), prefix) => Ok(archive.find_run(prefix)?),
        }
    }
}

impl Events for &mut Source {
    fn each(self, filter: &Filter, visit: impl FnMut(&Record<'_>) -> Result<()>) -> Result<()> {
        match self {
            Source::Folder(reader) => (&*reader).each(filter, visit),
            Source::Archive(archive) => archive.scan(filter, &mut Cursor::default(), None, visit),
        }
    }
}
