//! The manual's examples work, and its links lead somewhere.

use std::path::{Path, PathBuf};

use crate::kit;

fn pages() -> Vec<(PathBuf, String)> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = [top.to_owned(), top.join("docs")]
        .into_iter()
        .flat_map(|folder| folder.read_dir().unwrap());
    let pages = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "md"));
    pages
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// Each fenced block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.split_once('\n'))
}

/// Whether `printed` has the parts of `expected` between its ellipses, in order.
fn shows(mut printed: &str, expected: &str) -> bool {
    expected.split(['…', '\n']).all(|part| {
        printed
            .split_once(part.trim())
            .map(|(_, rest)| printed = rest)
            .is_some()
    })
}

#[test]
fn getting_started_goes_as_it_is_written() {
    let page = include_str!("../../docs/start.md");
    kit::sealed(|world| {
        let _hosts = [world.https("example.com"), world.https("example.org")];
        for (language, block) in blocks(page) {
            if language == "yaml" {
                world.write("egressd.yaml", block);
                continue;
            }
            for step in format!("\n{block}").split("\n$ ").skip(1) {
                let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
                let ran = world.sh(&format!("exec 2>&1; {command}")).run();
                assert!(
                    shows(&ran.stdout, expected),
                    "expected {expected:?}, got {ran:?}"
                );
                assert!(
                    ran.code == 0 || !expected.trim_matches(['…', '\n']).is_empty(),
                    "{ran:?}"
                );
            }
        }
    });
}

#[test]
fn every_policy_in_the_manual_loads() {
    let pages = pages();
    kit::sealed(|world| {
        for list in ["build-hosts.txt", "blocked.hosts"] {
            world.write(list, "listed.example\n");
        }
        world.write(
            ".gitleaks.toml",
            include_str!("../../fixtures/policies/company.gitleaks.toml"),
        );
        world.write("egressd.yaml", "");
        let (mut loaded, mut faults) = (0, Vec::new());
        for (path, page) in &pages {
            // A CI job is YAML too.
            let is_policy = |&(language, block): &(&str, &str)| {
                language == "yaml" && !block.contains("runs-on:")
            };
            for (_, block) in blocks(page).filter(is_policy) {
                world.write(
                    "example.yaml",
                    block.replace("<32 hex digits>", &"0".repeat(32)),
                );
                let ran = world.egressd(["policy", "check", "example.yaml"]).run();
                loaded += 1;
                // With 1 it loaded, but an excerpt's `tests` or credentials need the rest.
                if !matches!(ran.code, 0 | 1) {
                    faults.push(format!("{}: {ran:?}", path.display()));
                }
            }
        }
        assert!(loaded > 20 && faults.is_empty(), "{}", faults.join("\n"));
    });
}

#[test]
fn every_flag_in_the_manuals_commands_exists() {
    let pages = pages();
    kit::sealed(|world| {
        let scripts = pages
            .iter()
            .flat_map(|(_, page)| blocks(page))
            .filter(|(language, _)| matches!(*language, "sh" | "console"));
        let lines = scripts
            .flat_map(|(_, block)| block.lines())
            .filter_map(|line| line.trim_start_matches("$ ").strip_prefix("egressd "));
        let mut tried = 0;
        for line in lines {
            let words = line.split_whitespace().take_while(|word| {
                !["--", "#", "|", ">", "&", "&&"].contains(word) && !word.starts_with('\'')
            });
            let is_verb = |word: &&str| word.bytes().all(|byte| byte.is_ascii_lowercase());
            let depth = if line.starts_with("scan ") { 1 } else { 2 };
            let help = world
                .egressd(words.clone().take_while(is_verb).take(depth))
                .arg("--help")
                .ok();
            for flag in words.filter(|word| word.starts_with("--")) {
                assert!(
                    help.contains(flag.split('=').next().unwrap()),
                    "{flag} in: egressd {line}"
                );
            }
            tried += 1;
        }
        assert!(tried > 30);
    });
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let prose: String = page.split("```").step_by(2).collect();
        let links = prose
            .split("](")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let text = std::fs::read_to_string(&target).unwrap_or_default();
            let has_heading = text
                .lines()
                .any(|line| line.starts_with('#') && anchor(line) == wanted);
            if !target.exists() || !wanted.is_empty() && !has_heading {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
