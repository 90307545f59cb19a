//! Matching request paths. A path is forwarded as sent, so every way in which an origin might
//! read it has to be allowed, and none of them denied.

use std::borrow::Cow;

use globset::{Glob, GlobBuilder, GlobSet, GlobSetBuilder};
use percent_encoding::percent_decode_str;
use serde::{Serialize, Serializer};

use crate::parse::{Invalid, Node, Reader, SpannedText};

/// The canonical interpretations of a request path. It has none if origins could disagree on where
/// its `..` leads.
pub(crate) struct Interpretations(Vec<String>);

impl Interpretations {
    pub(crate) fn of(sent: &str) -> Self {
        let sent = sent.split(['?', '#']).next().unwrap_or_default();
        let has_plain_slashes =
            sent.matches('/').count() == decode(sent).matches(['/', '\\']).count();
        let decoders: &[Decoder] = match has_plain_slashes {
            true => &[decode],
            false => &[decode, decode_names],
        };
        let mut interpretations = Vec::new();
        for decode in decoders {
            let decoded = decode(sent);
            let twice = decode(&decoded);
            let plain = segments(&decoded);
            // Some servers decode twice, cut `;parameters`, or stop at a NUL.
            let lenient: Vec<_> = segments(twice.split('\0').next().unwrap_or_default())
                .into_iter()
                .filter_map(|segment| segment.split(';').next().filter(|name| !name.is_empty()))
                .collect();
            let splits_alike = plain == lenient && has_plain_slashes && !sent.contains("//");
            if lenient.iter().chain(&plain).any(|&segment| segment == "..") && !splits_alike {
                return Self(Vec::new());
            }
            interpretations.extend([
                join(&plain),
                join(&resolve(&plain)),
                join(&resolve(&lenient)),
            ]);
            if let Some(path) = after_host(sent) {
                interpretations.push(join(&resolve(&segments(&decode(path)))));
            }
        }
        interpretations.dedup();
        Self(interpretations)
    }

    /// For the path of a push, adds the other spellings of its repository, since servers take a name with
    /// and without `.git`.
    pub(super) fn with_repository_spellings(&self) -> Self {
        const SERVICE: &str = "/git-receive-pack";
        let mut spellings = self.0.clone();
        for reading in &self.0 {
            let reading = reading.to_lowercase();
            let mut repository = reading.trim_end_matches(SERVICE);
            while let Some(shorter) = repository.strip_suffix(".git") {
                repository = shorter.trim_end_matches('/');
            }
            for ending in ["", ".git", "/.git"] {
                spellings
                    .extend(["", SERVICE].map(|service| [repository, ending, service].concat()));
            }
        }
        Self(spellings)
    }
}

type Decoder = fn(&str) -> Cow<'_, str>;

fn decode(path: &str) -> Cow<'_, str> {
    percent_decode_str(path).decode_utf8_lossy()
}

/// As a server does that splits before it decodes, so that `a%2Fb` stays one name.
fn decode_names(path: &str) -> Cow<'_, str> {
    let name = |name| decode(name).replace('/', "%2F").replace('\\', "%5C");
    let names: Vec<_> = path.split('/').map(name).collect();
    names.join("/").into()
}

/// A server that reads the target as a URL takes what follows two slashes for a host.
fn after_host(sent: &str) -> Option<&str> {
    let [b'/' | b'\\', b'/' | b'\\', ..] = sent.as_bytes() else {
        return None;
    };
    let host = sent.trim_start_matches(['/', '\\']);
    Some(host.find(['/', '\\']).map_or("", |end| &host[end..]))
}

fn segments(path: &str) -> Vec<&str> {
    path.split(['/', '\\'])
        .filter(|segment| !matches!(*segment, "" | "."))
        .collect()
}

/// `glob` with the slash after its `@scope` encoded, which is how npm asks for the same package.
fn with_npm_scope(glob: &str) -> Option<String> {
    let (before, scoped) = glob.split_once("/@")?;
    let (scope, rest) = scoped.split_once('/')?;
    let name = if rest.starts_with("**") { "*/" } else { "" };
    Some(format!("{before}/@{scope}%2F{name}{rest}"))
}

fn resolve<'p>(segments: &[&'p str]) -> Vec<&'p str> {
    let mut resolved = Vec::new();
    for &segment in segments {
        match segment {
            "." => {}
            ".." => _ = resolved.pop(),
            _ => resolved.push(segment),
        }
    }
    resolved
}

fn join(segments: &[&str]) -> String {
    format!("/{}", segments.join("/"))
}

#[derive(Debug)]
pub(crate) struct PathGlobs {
    pub(crate) written: Vec<String>,
    globs: GlobSet,
}

/// The globs that together cover each way in which a request may spell the path `text`.
fn globs_of(text: &str, ignore_case: bool) -> Result<Vec<Glob>, Invalid> {
    if !text.starts_with('/') || text.contains('?') {
        let fix = "write it like /repos/acme/**";
        return Err(Invalid::new("a path starts with / and has no query", fix));
    }
    let [split, unsplit] = [decode(text), decode_names(text)].map(|path| join(&segments(&path)));
    let scoped = with_npm_scope(&split);
    let mut forms: Vec<_> = [split, unsplit].into_iter().chain(scoped).collect();
    forms.dedup();
    let folders = (forms.iter())
        .filter_map(|form| form.strip_suffix("/**").filter(|folder| !folder.is_empty()));
    let build = |glob| {
        let mut builder = GlobBuilder::new(glob);
        builder
            .literal_separator(true)
            .case_insensitive(ignore_case);
        Ok(builder.build()?)
    };
    (forms.iter().map(String::as_str).chain(folders))
        .map(build)
        .collect()
}

impl PathGlobs {
    pub(crate) fn compile(
        reader: &mut Reader,
        rule: &Node,
        paths: Vec<SpannedText>,
        ignore_case: bool,
    ) -> Option<Self> {
        let (mut globs, mut written) = (GlobSetBuilder::new(), Vec::new());
        for path in paths {
            let forms = reader.compile(&path, |text| globs_of(text, ignore_case));
            for glob in forms.into_iter().flatten() {
                globs.add(glob);
            }
            written.push(path.text.trim().to_owned());
        }
        written.sort();
        let globs = reader.report(rule, globs.build().map_err(Invalid::from))?;
        Some(Self { written, globs })
    }

    pub(crate) fn surely_match(&self, path: &Interpretations) -> bool {
        !path.0.is_empty() && path.0.iter().all(|reading| self.globs.is_match(reading))
    }

    pub(crate) fn may_match(&self, path: &Interpretations) -> bool {
        path.0.is_empty() || path.0.iter().any(|reading| self.globs.is_match(reading))
    }
}

impl Serialize for PathGlobs {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.written.serialize(out)
    }
}
