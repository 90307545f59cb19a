//! A git repository on a server, as a baseline names it: `github.com/acme/app`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::host::Host;
use crate::parse::Invalid;
use crate::target::{Target, parse_port, split_port};

#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct Repository {
    pub(crate) host: Host,
    /// With none, any port.
    port: Option<u16>,
    /// With no slash at either end, and no `.git`.
    path: String,
}

impl Repository {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let parsed = text.split_once('/').and_then(|(authority, path)| {
            let (host, port) = split_port(authority);
            let port = port.map_or(Some(None), |port| parse_port(port).map(Some))?;
            Self::new(host, port, path)
        });
        let fix = "write its host and path, like github.com/acme/app";
        parsed.ok_or_else(|| Invalid::new("this is not a repository", fix))
    }

    /// From the URL of a remote, less any login. For SSH, it is the same repository over HTTPS.
    pub fn of_remote(url: &str) -> Option<Self> {
        let (scheme, (authority, path)) = match url.split_once("://") {
            Some((scheme, rest)) => (scheme, rest.split_once('/')?),
            None => (
                "ssh",
                url.split_once(':')
                    .filter(|(host, _)| !host.contains('/'))?,
            ),
        };
        let (host, port) = split_port(authority.rsplit('@').next()?);
        let port = port.filter(|_| scheme.starts_with("http"));
        Self::new(host, port.and_then(parse_port), path)
    }

    fn new(host: &str, port: Option<u16>, path: &str) -> Option<Self> {
        let path = path.trim_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"*?#\\".contains(&byte);
        let is_name = |segment| !matches!(segment, "" | "." | "..");
        (path.bytes().all(is_plain) && path.split('/').all(is_name)).then_some(())?;
        Some(Self {
            host: Host::parse(host).ok()?,
            port,
            path: path.to_owned(),
        })
    }

    /// Whether a POST to `path` at `target` is a push to this repository, spelled as git spells one.
    pub fn is_pushed_to_by(&self, target: &Target, path: &str) -> bool {
        let ending = (path.strip_prefix('/')).and_then(|path| path.strip_prefix(&self.path));
        matches!(ending, Some("/git-receive-pack" | ".git/git-receive-pack"))
            && target.host == self.host
            && self.port.is_none_or(|port| port == target.port)
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.host.clone();
        match self.port {
            Some(port) => write!(f, "{}/{}", Target { host, port }, self.path),
            None => write!(f, "{host}/{}", self.path),
        }
    }
}

impl Serialize for Repository {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_remote_is_one_repository() {
        for url in [
            "https://GitHub.com/acme/app.git",
            "https://user:password@github.com/acme/app/",
            "git@github.com:acme/app.git",
            "ssh://git@github.com:2222/acme/app",
        ] {
            let repository = Repository::of_remote(url).unwrap();
            assert_eq!(repository.to_string(), "github.com/acme/app");
        }
        for url in [
            "/srv/app.git",
            "../a:b",
            "file:///srv/app.git",
            "https://github.com/",
        ] {
            assert_eq!(Repository::of_remote(url), None, "{url}");
        }
    }

    #[test]
    fn only_a_push_to_that_very_repository_counts() {
        let repository = Repository::parse("git.example:8443/acme/app").unwrap();
        let is_push =
            |target, path| repository.is_pushed_to_by(&Target::parse(target, None).unwrap(), path);
        assert!(is_push(
            "git.example:8443",
            "/acme/app.git/git-receive-pack"
        ));
        assert!(!is_push(
            "git.example:443",
            "/acme/app.git/git-receive-pack"
        ));
        for path in [
            "/acme/apple/git-receive-pack",
            "/acme/app/../../other/app/git-receive-pack",
            "/acme/app/issues",
        ] {
            assert!(!is_push("git.example:8443", path), "{path}");
        }
    }
}
