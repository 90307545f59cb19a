//! Maven's mirrors and repositories, from the user's and the installation's settings.xml.

use super::ask::Question;
use super::{Search, urls_in, without_spans};

/// No command prints the default repository, but Maven names it when it may not go there.
pub(super) const DEFAULT: Question = Question {
    program: "mvn",
    prepare: |command, empty| {
        let settings = empty.join("settings.xml");
        let _ = std::fs::write(&settings, "<settings/>");
        command.args(["--offline", "--batch-mode", "none:none:1:none"]);
        command.arg("-s").arg(&settings).arg("-gs").arg(&settings);
        command.arg(format!("-Dmaven.repo.local={}", empty.display()));
    },
    urls: |log| {
        let named = log
            .split_once(" central (")
            .and_then(|(_, rest)| urls_in(rest).next());
        named.map(Into::into).into_iter().collect()
    },
};

pub(super) fn find(search: &mut Search) {
    let installed = || {
        Some(
            search
                .program("mvn")?
                .canonicalize()
                .ok()?
                .parent()?
                .parent()?
                .join("conf/settings.xml"),
        )
    };
    let files = [installed(), search.in_home(".m2/settings.xml")];
    let mut is_replaced = false;
    for file in files.iter().flatten() {
        let settings = without_spans(&search.read(file), "<!--", "-->");
        for kind in ["mirror", "repository", "pluginRepository"] {
            for entry in elements(&settings, kind) {
                let field = |name| elements(entry, name).next().unwrap_or_default();
                if field("blocked") == "true" {
                    continue;
                }
                is_replaced |= match kind {
                    "mirror" => covers_central(field("mirrorOf")),
                    _ => false,
                };
                search.allow(&expand(search, field("url")));
            }
        }
    }
    if !is_replaced {
        search
            .ask(&DEFAULT)
            .iter()
            .for_each(|url| search.allow(url));
    }
}

/// The content of each element of this name.
fn elements<'x>(xml: &'x str, name: &str) -> impl Iterator<Item = &'x str> + use<'x> {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    let parts: Vec<_> = xml.split(&open).skip(1).collect();
    parts
        .into_iter()
        .filter_map(move |rest| Some(rest.split_once(&close)?.0.trim()))
}

fn covers_central(mirror_of: &str) -> bool {
    let has = |wanted| mirror_of.split(',').any(|word| word.trim() == wanted);
    (has("*") || has("external:*") || has("central")) && !has("!central")
}

/// Fills in `${env.NAME}`.
fn expand(search: &Search, value: &str) -> String {
    super::npm::expand(search, &value.replace("${env.", "${"))
}
