//! `dlp.gitleaks`: the rules of a gitleaks TOML file, as DLP rules of the policy's own.

mod allowlist;
mod table;

use regex_syntax::ParserBuilder;
use regex_syntax::hir::HirKind;

use self::allowlist::Allowlist;
use self::table::{items, warn_of_others};
use crate::dlp::DlpRule;
use crate::go_regex;
use crate::parse::{FromYaml, Invalid, Node, Reader, Source, Span, SpannedText};

/// As in gitleaks.
const MAX_EXTEND_DEPTH: usize = 2;
const MAX_ID_BYTES: usize = 64;
/// What follows a secret in its regex is a delimiter if it matches at most this many bytes.
const MAX_DELIMITER_BYTES: usize = 8;

const FILE_KEYS: &[&str] = &[
    "title",
    "description",
    "minVersion",
    "extend",
    "rules",
    "allowlist",
    "allowlists",
];
const RULE_KEYS: &[&str] = &[
    "id",
    "description",
    "regex",
    "path",
    "secretGroup",
    "entropy",
    "keywords",
    "tags",
    "skipReport",
    "required",
    "allowlist",
    "allowlists",
];

#[derive(Default)]
struct Config {
    rules: Vec<Rule>,
    allowlists: Vec<Allowlist>,
}

#[derive(Default)]
struct Rule {
    id: String,
    span: Span,
    /// In Go's dialect.
    regex: Option<SpannedText>,
    secret_group: Option<usize>,
    entropy: Option<f64>,
    keywords: Vec<SpannedText>,
    allowlists: Vec<Allowlist>,
    is_left_out: bool,
}

/// Reads the file that `name` names.
pub(crate) fn read(reader: &mut Reader, name: &Node) -> Option<Vec<DlpRule>> {
    let Config { rules, allowlists } = read_file(name, 0, reader)?;
    let mut compile = |rule: Rule| {
        let source = rule.regex.filter(|_| !rule.is_left_out)?;
        let group = rule.secret_group.or_else(|| value_group(source.as_str()));
        let text = go_regex::translate(source.as_str(), group)
            .map_err(|why| {
                reader
                    .errors
                    .push(source.span.diagnostic(format!("invalid regex: {why}"), ""))
            })
            .ok()?;
        let shared = allowlists
            .iter()
            .filter(|list| list.rules.is_empty() || list.rules.contains(&rule.id));
        let lists: Vec<_> = rule.allowlists.iter().chain(shared).collect();
        Some(DlpRule {
            id: SpannedText {
                text: own_id(&rule.id),
                span: rule.span,
            },
            keywords: rule.keywords,
            regex: SpannedText {
                text,
                span: source.span,
            },
            entropy: rule.entropy,
            ignore: lists.iter().flat_map(|list| list.secrets.clone()).collect(),
            ignore_match: lists.iter().flat_map(|list| list.matches.clone()).collect(),
        })
    };
    Some(rules.into_iter().filter_map(&mut compile).collect())
}

fn read_file(name: &Node, depth: usize, reader: &mut Reader) -> Option<Config> {
    let source = Source::read(reader, name)?;
    let mut config = Config::default();
    reader.read_source(source, |text, reader| {
        let Some(file) = table::parse(text, reader) else {
            return;
        };
        warn_of_others(&file, FILE_KEYS, reader);
        if let Some(extend) = file.get("extend") {
            config = read_extend(extend, depth, reader);
        }
        let inherited: Vec<_> = config.rules.iter().map(|rule| rule.id.clone()).collect();
        for table in items(&file, "rules") {
            let Some(id) = table.get("id").and_then(Node::as_text) else {
                reader.error(table, "this rule has no `id`", "add one");
                continue;
            };
            let earlier = config
                .rules
                .iter()
                .position(|rule| rule.id == id)
                .map(|at| config.rules.remove(at));
            let mut rule = earlier
                .filter(|rule| inherited.contains(&rule.id))
                .unwrap_or_default();
            (rule.id, rule.span) = (id.to_owned(), reader.span(table));
            rule.read(table, file.get("extend").is_some(), reader);
            config.rules.push(rule);
        }
        config.allowlists.extend(allowlist::read_all(&file, reader));
    });
    Some(config)
}

fn read_extend(extend: &Node, depth: usize, reader: &mut Reader) -> Config {
    warn_of_others(extend, &["useDefault", "path", "disabledRules"], reader);
    if let Some(switch) = extend.get("useDefault")
        && bool::read(reader, switch) == Some(true)
    {
        let message = "egressd's built-in rules stand in for gitleaks' defaults; this file's allowlists and disabledRules do not reach them";
        reader.warn(
            switch,
            message,
            "exempt a built-in rule's findings under `dlp.exempt`",
        );
    }
    let mut config = match extend.get("path").filter(|path| path.as_text() != Some("")) {
        Some(path) if depth >= MAX_EXTEND_DEPTH => {
            reader.warn(
                path,
                "as in gitleaks, a file this deep in a chain is not read",
                "",
            );
            Config::default()
        }
        path => path
            .and_then(|path| read_file(path, depth + 1, reader))
            .unwrap_or_default(),
    };
    let disabled = items(extend, "disabledRules");
    config
        .rules
        .retain(|rule| !disabled.iter().any(|id| id.as_text() == Some(&rule.id)));
    config
}

impl Rule {
    /// What is given overrides or adds to what the rule inherited.
    fn read(&mut self, table: &Node, may_inherit: bool, reader: &mut Reader) {
        warn_of_others(table, RULE_KEYS, reader);
        let given = |key| table.get(key).filter(|value| value.as_text() != Some(""));
        self.regex = given("regex")
            .and_then(|regex| SpannedText::read(reader, regex))
            .or(self.regex.take());
        let group = given("secretGroup").and_then(|group| {
            reader.scalar(group, |text| {
                text.parse()
                    .map_err(|_| Invalid::not(text, "a group's number", "1"))
            })
        });
        self.secret_group = group.filter(|&group| group > 0).or(self.secret_group);
        let entropy = given("entropy").and_then(|bits| reader.scalar(bits, crate::dlp::entropy));
        self.entropy = entropy.filter(|&bits| bits > 0.0).or(self.entropy);
        self.keywords.extend(
            items(table, "keywords")
                .iter()
                .filter_map(|word| SpannedText::read(reader, word)),
        );
        self.allowlists.extend(allowlist::read_all(table, reader));
        if let Some(path) = given("path") {
            reader.warn(
                path,
                "a rule with a path is left out: traffic has no file names",
                "remove `path` to apply it everywhere",
            );
            self.is_left_out = true;
        } else if self.regex.is_none() && may_inherit {
            reader.warn(
                table,
                "this changes a rule that egressd does not have, so it does nothing",
                "give it a `regex`",
            );
        } else if self.regex.is_none() {
            reader.error(table, "this rule has no `regex`", "add one");
        }
        if let Some(required) = table.get("required") {
            reader.warn(
                required,
                "this rule applies here even without the findings that it requires",
                "",
            );
        }
        self.is_left_out |=
            given("skipReport").and_then(|switch| bool::read(reader, switch)) == Some(true);
    }
}

fn translated(
    regex: &Node,
    secret_group: Option<usize>,
    reader: &mut Reader,
) -> Option<SpannedText> {
    let source = SpannedText::read(reader, regex)?;
    let text = go_regex::translate(source.as_str(), secret_group);
    let text = text
        .map_err(|why| reader.error(regex, format!("invalid regex: {why}"), ""))
        .ok()?;
    Some(SpannedText { text, ..source })
}

/// gitleaks takes the first group for the secret, though in many rules it is a label, and masking
/// it would leave the value. So it counts only where no more than a delimiter follows it.
fn value_group(go: &str) -> Option<usize> {
    let rust = go_regex::translate(go, None).ok()?;
    let tree = ParserBuilder::new()
        .unicode(false)
        .utf8(false)
        .build()
        .parse(&rust)
        .ok()?;
    let HirKind::Concat(parts) = tree.kind() else {
        return None;
    };
    let at = parts
        .iter()
        .position(|part| matches!(part.kind(), HirKind::Capture(group) if group.index == 1))?;
    let after: Option<usize> = parts[at + 1..]
        .iter()
        .map(|part| part.properties().maximum_len())
        .sum();
    let is_longer = |after| {
        parts[at]
            .properties()
            .maximum_len()
            .is_none_or(|length| length > after)
    };
    after
        .filter(|&after| after <= MAX_DELIMITER_BYTES && is_longer(after))
        .map(|_| 1)
}

/// The prefix keeps it apart from the built-in rules, many of which have gitleaks' names.
fn own_id(id: &str) -> String {
    let plain = |c: char| {
        if c.is_ascii_alphanumeric() || matches!(c, '_' | '.') {
            c
        } else {
            '-'
        }
    };
    "gitleaks."
        .chars()
        .chain(id.chars().map(plain))
        .take(MAX_ID_BYTES)
        .collect()
}
