//! File rules of every format, against a model of how egressd reads its own lists.

use std::path::{Path, PathBuf};

use egressd_policy::FilesystemSettings;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::{HOME, WORKSPACE, load};

const FOLDERS: &[&str] = &[
    "~",
    "~/keys",
    "~/keys/public",
    ".",
    "./out",
    "./out/kept",
    "/nowhere/data",
    "/nowhere/data/in",
];

fn place(path: &str) -> PathBuf {
    path.strip_prefix('~').map_or_else(
        || Path::new(WORKSPACE).join(path),
        |rest| format!("{HOME}{rest}").into(),
    )
}

/// Whether `file` can be read and written: the most specific path wins, and of two alike the stricter.
fn access(lists: &FilesystemSettings, file: &Path) -> (bool, bool) {
    let workspace = vec![".".to_owned()];
    let unlisted = Vec::new();
    let ranked = [
        (&workspace, (true, true)),
        (lists.read.as_ref().unwrap_or(&unlisted), (true, false)),
        (&lists.write, (true, true)),
        (&lists.read_only, (true, false)),
        (&lists.hide, (false, false)),
    ];
    let entries = ranked
        .iter()
        .flat_map(|(paths, access)| paths.iter().map(|path| (place(path), *access)));
    let nearest = entries
        .filter(|(path, _)| file.starts_with(path))
        .max_by_key(|(path, _)| path.components().count());
    nearest.map_or((lists.read.is_none(), false), |(_, access)| access)
}

/// Holds the result against `original`, which says whether a file could be read or written.
fn compare(text: &str, original: impl Fn(&Path, &str) -> bool) -> Result<(), TestCaseError> {
    let policy = load(text);
    for file in FOLDERS
        .iter()
        .chain(&["/nowhere"])
        .map(|folder| place(folder).join("file"))
    {
        let (reads, writes) = access(policy.filesystem(), &file);
        // The workspace itself cannot be hidden, which the import says.
        let is_workspace_hidden =
            file.starts_with(WORKSPACE) && !original(&place("./file"), "read");
        prop_assert!(
            reads == original(&file, "read") || is_workspace_hidden,
            "reading {:?}\n{:?}",
            file,
            policy.filesystem()
        );
        prop_assert!(
            !writes || original(&file, "write"),
            "writing {:?}\n{:?}",
            file,
            policy.filesystem()
        );
        if file.starts_with(HOME)
            && original(&file, "read")
            && !original(Path::new("/file"), "write")
        {
            prop_assert_eq!(writes, original(&file, "write"), "writing {:?}", file);
        }
    }
    Ok(())
}

type Rule = (&'static str, Vec<&'static str>, &'static str);

fn ordered_rules() -> impl Strategy<Value = Vec<Rule>> {
    prop::collection::vec(
        (
            select(FOLDERS),
            subsequence(&["read", "write"][..], 1..=2),
            select(&["allow", "deny"][..]),
        ),
        1..7,
    )
}

fn first_match(rules: &[Rule], file: &Path, operation: &str) -> Option<bool> {
    let rule = rules.iter().find(|(folder, operations, _)| {
        file.starts_with(place(folder)) && operations.contains(&operation)
    });
    rule.map(|&(.., decision)| decision == "allow")
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn agentsh_files_are_no_more_open(rules in ordered_rules(), denies_the_rest: bool) {
        let spell = |(folder, operations, decision): &Rule| {
            let folder = folder.replace('~', "${HOME}").replace('.', "${PROJECT_ROOT}");
            format!("- {{paths: ['{folder}/**'], operations: {operations:?}, decision: {decision}}}\n")
        };
        let last = if denies_the_rest { "- {paths: ['**'], decision: deny}" } else { "" };
        let text = format!("file_rules:\n{}{last}", rules.iter().map(spell).collect::<String>());
        compare(&text, |file, operation| first_match(&rules, file, operation).unwrap_or(operation == "read" && !denies_the_rest))?;
    }

    #[test]
    fn agentvault_files_are_no_more_open(rules in ordered_rules(), default in select(&["allow", "deny"][..])) {
        let spell = |(folder, operations, effect): &Rule| {
            format!("- {{effect: {effect}, match: {{path: '{folder}/**', action: [fs.{}]}}}}\n", operations.join(", fs."))
        };
        let text = format!("defaults: {{action: {default}}}\nrules:\n{}", rules.iter().map(spell).collect::<String>());
        compare(&text, |file, operation| first_match(&rules, file, operation).unwrap_or(default == "allow"))?;
    }

    #[test]
    fn srt_files_are_no_more_open(lists in prop::array::uniform3(subsequence(FOLDERS, 0..3))) {
        let [hidden, writable, protected] = &lists;
        let text = format!(r#"{{"filesystem": {{"denyRead": {hidden:?}, "allowWrite": {writable:?}, "denyWrite": {protected:?}}}}}"#);
        compare(&text, |file, operation| {
            let is_in = |list: &[&str]| list.iter().any(|folder| file.starts_with(place(folder)));
            if operation == "read" { !is_in(hidden) } else { is_in(writable) && !is_in(protected) }
        })?;
    }
}

#[test]
fn a_glob_closes_paths_but_opens_none() {
    let policy = load(
        r#"{"filesystem": {"denyRead": ["/nowhere/*/.*"], "allowWrite": [".", "~/.cache", "/nowhere/da*"]}}"#,
    );
    assert_eq!(policy.filesystem().write, [""; 0]);
    assert!(policy.filesystem().hide.contains(&"/nowhere/*/.*".into()));
}

#[test]
fn what_srt_protects_is_neither_shown_nor_written() {
    let can = |settings: &str, file| {
        let policy = load(&format!(r#"{{"filesystem": {{{settings}}}}}"#));
        access(policy.filesystem(), &place(file))
    };
    let command = ".claude/commands/a.md";
    assert_eq!(can(r#""allowWrite": ["."]"#, command), (true, false));
    assert_eq!(
        can(r#""allowWrite": ["."], "denyRead": [".claude"]"#, command),
        (false, false)
    );
    assert_eq!(
        can(r#""allowWrite": [".vscode/a", "out/a"]"#, "out/a"),
        (true, true)
    );
    assert_eq!(
        can(r#""allowWrite": [".vscode/a", "out/a"]"#, ".vscode/a"),
        (true, false)
    );
}

#[test]
fn a_folder_without_a_wildcard_opens_nothing_in_it() {
    let crate_folder = env!("CARGO_MANIFEST_DIR");
    let can = |opened: &str| {
        let policy = load(&format!(
            "defaults: {{action: allow}}\nrules:\n\
             - {{effect: allow, match: {{path: '{opened}'}}}}\n\
             - {{effect: deny, match: {{path: '{crate_folder}/src/**'}}}}"
        ));
        access(
            policy.filesystem(),
            &Path::new(crate_folder).join("src/lib.rs"),
        )
    };
    assert_eq!(can(&format!("{crate_folder}/**")), (true, true));
    assert_eq!(can(crate_folder), (false, false));
    assert_eq!(can(""), (false, false));
}

#[test]
fn an_agentsh_rule_without_paths_opens_nothing() {
    let policy =
        load("file_rules: [{decision: allow}, {paths: ['${HOME}/keys/**'], decision: deny}]");
    assert_eq!(
        access(policy.filesystem(), &place("~/keys/a")),
        (false, false)
    );
    assert_eq!(access(policy.filesystem(), &place("a")), (true, false));
}

#[test]
fn a_path_that_egressd_would_refuse_is_a_mistake_at_its_own_line() {
    let denying = |path: &str| {
        let files = format!(r#""filesystem": {{"denyRead": ["{path}"]}}"#);
        crate::import(&format!(
            "{{\"network\": {{\"allowedDomains\": []}},\n{files}}}"
        ))
    };
    assert!(denying("~/old,new").policy.contains("~/old,new"));
    for path in ["~/old, new", "!keys", "\u{201C}keys\u{201D}", "a\\tb"] {
        let import = denying(path);
        assert_eq!(import.policy, "", "{path}");
        let mut notes = import.differences.iter();
        let said = notes.find(|note| note.message.contains("cannot take this path"));
        assert_eq!(said.map(|note| note.line), Some(2), "{path}");
    }
}
