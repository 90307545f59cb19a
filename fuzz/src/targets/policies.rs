//! Policy files: egressd's own, other tools', and gitleaks rules with their Go regexes.

use std::path::Path;
use std::sync::LazyLock;

use egressd_import::{Places, import};
use egressd_policy::{Loader, syntax};
use tempfile::TempDir;

use crate::Target;
use egressd_runtime::policy_edit::{Item, add_items, scalar};

pub(super) const POLICIES: Target = Target {
    name: "policies",
    check: |input| match Loader::new()
        .file(FOLDER.path().join("policy.yaml"), input)
        .with_warnings()
        .load()
    {
        Ok(policy) => assert!(policy.to_yaml().is_ok()),
        Err(mistakes) => assert!(!mistakes.to_string().is_empty()),
    },
    seeds: || fixtures("policies", "yaml"),
};

pub(super) const IMPORTERS: Target = Target {
    name: "importers",
    check: |input| {
        let imported = str::from_utf8(input)
            .ok()
            .and_then(|text| import(text, None, &Places::new("/home/a", "/home/a/project")));
        let Some(imported) = imported else { return };
        if let Err(mistakes) = Loader::new().file("imported.yaml", imported.policy).load() {
            panic!("an import must load:\n{mistakes}");
        }
    },
    seeds: || [fixtures("import", "yaml"), fixtures("import", "json")].concat(),
};

pub(super) const GITLEAKS: Target = Target {
    name: "gitleaks",
    check: |input| {
        std::fs::write(FOLDER.path().join("rules.toml"), input).unwrap();
        let loader = Loader::new().file(
            FOLDER.path().join("policy.yaml"),
            "dlp: {gitleaks: rules.toml}",
        );
        if let Err(mistakes) = loader.with_warnings().load() {
            assert!(!mistakes.to_string().is_empty());
        }
    },
    seeds: || {
        let odd = "[[rules]]\nid = 'a'\nregex = '''(?i)(?P<1x>\\Qa.b\\E[\\w-.[&&]{,3}\\p{^L}\\012[[:alpha:]]\\<)'''\nsecretGroup = 1\n";
        [fixtures("policies", "toml"), vec![odd.into()]].concat()
    },
};

/// The editor belongs to the program, which cannot be linked, so its file is compiled in here.
pub(super) const EDITS: Target = Target {
    name: "policy-edits",
    check: |input| {
        let text = String::from_utf8_lossy(input);
        let last_line = text.lines().last().unwrap_or_default();
        let value = scalar(last_line);
        if let Ok(node) = syntax::parse(&value) {
            assert_eq!(node.as_text(), Some(last_line), "any text stays one value");
        }
        let comment = "new".into();
        let _ = add_items(&text, &["network", "allow"], &[Item { value, comment }]);
    },
    seeds: || {
        let layouts = super::owned(&[
            "\u{FEFF}network:\r\n  allow: []  # é\r\n",
            "network: {allow: 'a.example'}",
            "---\nnetwork:\n  allow:\n",
        ]);
        [fixtures("policies", "yaml"), layouts].concat()
    },
};

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

fn fixtures(folder: &str, extension: &str) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../fixtures")
        .join(folder);
    let files = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    files
        .filter(|file| file.extension().is_some_and(|end| end == extension))
        .map(|file| std::fs::read(file).unwrap())
        .collect()
}
