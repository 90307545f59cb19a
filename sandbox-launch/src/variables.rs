//! The environment of whoever asks for a sandbox, as a value.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct Variables {
    all: Arc<BTreeMap<OsString, OsString>>,
    home: Option<Arc<Path>>,
}

impl Variables {
    pub fn of_process() -> Self {
        std::env::vars_os().collect()
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.all.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// None if it is empty, or not UTF-8.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.to_str().filter(|text| !text.is_empty())
    }

    /// A list such as PATH.
    pub fn paths(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        std::env::split_paths(self.get(name).unwrap_or_default())
    }

    /// Without HOME it is the usual one, whose credentials must be hidden all the same.
    pub fn home(&self) -> Option<&Path> {
        self.home.as_deref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.all.iter()
    }
}

impl<N: Into<OsString>, V: Into<OsString>> FromIterator<(N, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter();
        let all: BTreeMap<_, _> = pairs
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let home = all.get(OsStr::new("HOME")).filter(|home| !home.is_empty());
        Self {
            home: (home.map(PathBuf::from).or_else(std::env::home_dir)).map(Into::into),
            all: all.into(),
        }
    }
}

/// The values may be secrets.
impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.all.keys()).finish()
    }
}
