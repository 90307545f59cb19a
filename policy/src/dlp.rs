//! The `dlp` section, as plain data. Regexes and rule names are checked by the DLP engine,
//! through [`Loader::check_dlp_with`](crate::Loader::check_dlp_with).

use schemars::JsonSchema;
use serde::Serialize;

use crate::network::HostSet;
use crate::parse::{FromYaml, Invalid, Node, Reader, Span, SpannedText};
use crate::repository::Repository;
use crate::rule_id::{read_reference, rule_id};

#[derive(Clone, Debug, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct DlpSettings {
    /// For secrets in what the child prints.
    pub output: DlpAction,
    /// For secrets in requests. `auto` tokenizes towards model APIs and blocks elsewhere.
    pub requests: RequestAction,
    /// For secrets in text responses.
    pub responses: DlpAction,
    /// Findings that may pass.
    #[yaml(read = read_exemption)]
    pub exempt: Vec<Exemption>,
    /// Kinds of personal data to look for.
    #[yaml(read = read_lower_case)]
    pub pii: Vec<SpannedText>,
    /// Kinds of secret of your own.
    #[yaml(read = read_rule)]
    pub rules: Vec<DlpRule>,
    /// gitleaks TOML files whose rules are added.
    #[yaml(merge_self = Self::add_gitleaks_rules)]
    #[serde(skip_serializing)]
    #[schemars(with = "Vec<String>")]
    #[expect(dead_code, reason = "only a key: its rules are added to `rules`")]
    gitleaks: (),
    #[yaml(keys_given)]
    #[serde(skip)]
    keys_given: Vec<&'static str>,
}

/// What is done with a secret in output or in a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DlpAction {
    Block,
    Redact,
    Report,
    Off,
}

/// What is done with a secret in a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RequestAction {
    /// Tokenize towards model APIs, block elsewhere.
    Auto,
    Tokenize,
    Block,
    Redact,
    Report,
    Off,
}

/// Lets findings pass that meet every condition given.
#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct Exemption {
    /// The fingerprint of one secret, as its report gives it.
    #[yaml(read = read_lower_case)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<SpannedText>,
    /// The id of the rule that finds it.
    #[yaml(read = read_reference)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<SpannedText>,
    /// With hosts, the exemption holds only for traffic with them, and never for output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<HostSet>,
    /// Makes it a part of a baseline: it holds only in a git push to one of these, such as
    /// github.com/acme/app, and for `egressd scan`.
    #[yaml(parse = Repository::parse)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repositories: Option<Vec<Repository>>,
}

impl Exemption {
    /// Whether it holds for a request with this path, or for a tunnel.
    pub fn holds_at(&self, target: &crate::Target, path: Option<&str>) -> bool {
        let is_pushed_to =
            |it: &Repository| path.is_some_and(|path| it.is_pushed_to_by(target, path));
        (self.hosts.as_ref()).is_none_or(|hosts| hosts.contains(target))
            && (self.repositories.as_ref()).is_none_or(|all| all.iter().any(is_pushed_to))
    }
}

/// A rule of the policy's own.
#[derive(Clone, Debug, Serialize, Default, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct DlpRule {
    /// Its name in masks and reports.
    #[yaml(required, read = read_id)]
    pub id: SpannedText,
    /// The regex is tried only near one of these.
    pub keywords: Vec<SpannedText>,
    /// What the secret looks like.
    #[yaml(required)]
    pub regex: SpannedText,
    /// A secret counts only with more than this many bits of entropy for each character.
    #[yaml(parse = entropy)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entropy: Option<f64>,
    /// A secret in which one of these regexes is found does not count.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<SpannedText>,
    /// The same, looked for in all that `regex` matched.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore_match: Vec<SpannedText>,
}

impl Default for DlpSettings {
    fn default() -> Self {
        Self {
            output: DlpAction::Redact,
            requests: RequestAction::Auto,
            responses: DlpAction::Off,
            exempt: Vec::new(),
            pii: Vec::new(),
            rules: Vec::new(),
            gitleaks: (),
            keys_given: Vec::new(),
        }
    }
}

impl DlpSettings {
    /// Whether the section is absent, so that a client has just the global settings.
    pub(crate) fn is_absent(&self) -> bool {
        self.keys_given.is_empty()
    }

    /// A client's settings on top of the global ones: lists add up, single values override.
    pub(crate) fn on_top_of(&self, global: &Self) -> Self {
        let source = |key| {
            if self.keys_given.contains(&key) {
                self
            } else {
                global
            }
        };
        Self {
            output: source("output").output,
            requests: source("requests").requests,
            responses: source("responses").responses,
            exempt: [&global.exempt[..], &self.exempt].concat(),
            pii: [&global.pii[..], &self.pii].concat(),
            rules: [&global.rules[..], &self.rules].concat(),
            gitleaks: (),
            keys_given: self.keys_given.clone(),
        }
    }

    pub(crate) fn restrict_by(&mut self, own: &Self) {
        let actions = {
            use DlpAction::{Block, Off, Redact, Report};
            [Off, Report, Redact, Block]
        };
        if own.keys_given.contains(&"output") {
            self.output = crate::stricter(&actions, self.output, own.output);
        }
        self.responses = crate::stricter(&actions, self.responses, own.responses);
        if own.keys_given.contains(&"requests") {
            use RequestAction::{Auto, Block, Off, Redact, Report, Tokenize};
            let actions = [Off, Report, Tokenize, Redact, Auto, Block];
            self.requests = crate::stricter(&actions, self.requests, own.requests);
        }
        self.pii.extend_from_slice(&own.pii);
        // A project cannot disarm a rule by having one of the same name.
        let is_own = |id: &str| own.rules.iter().any(|rule| rule.id.text == id);
        self.rules.retain(|rule| !is_own(&rule.id.text));
        self.rules.extend_from_slice(&own.rules);
    }

    /// Whether `target` is a model API that some preset knows, used or not.
    pub fn is_model_api(&self, target: &crate::Target) -> bool {
        crate::presets::is_model_api(target)
    }

    fn add_gitleaks_rules(&mut self, reader: &mut Reader, files: &Node) {
        let rules = reader.each(files, crate::gitleaks::read);
        self.rules.extend(rules.into_iter().flatten());
    }
}

fn read_lower_case(reader: &mut Reader, node: &Node) -> Option<SpannedText> {
    let text = reader.text(node)?.to_lowercase();
    Some(reader.spanned(node, text))
}

fn read_id(reader: &mut Reader, node: &Node) -> Option<SpannedText> {
    let id = reader.scalar(node, rule_id)?;
    Some(reader.spanned(node, id))
}

fn read_exemption(reader: &mut Reader, node: &Node) -> Option<Exemption> {
    let errors_before = reader.errors.len();
    let mut exemption = Exemption::read(reader, node)?;
    if let Some(repositories) = &exemption.repositories {
        if node.get("fingerprint").is_none() || exemption.rule.is_some() {
            let message = "an entry with `repositories` has a `fingerprint` and no `rule`";
            reader.error(node, message, "`egressd baseline` writes such entries");
        }
        let hosts = || HostSet::of(repositories.iter().map(|it| &it.host));
        exemption.hosts.get_or_insert_with(hosts);
    }
    let names_a_finding = exemption.fingerprint.is_some() || exemption.rule.is_some();
    if !names_a_finding && reader.errors.len() == errors_before {
        let fix = "add `fingerprint` or `rule`";
        reader.error(node, "this would exempt every secret", fix);
    }
    names_a_finding.then_some(exemption)
}

/// Leaves out a rule whose id or regex was not read, which the DLP engine would report again.
fn read_rule(reader: &mut Reader, node: &Node) -> Option<DlpRule> {
    let unread = Span::default();
    DlpRule::read(reader, node).filter(|rule| rule.id.span != unread && rule.regex.span != unread)
}

pub(crate) fn entropy(text: &str) -> Result<f64, Invalid> {
    let bits = text.parse().ok().filter(|bits| (0.0..=8.0).contains(bits));
    bits.ok_or_else(|| Invalid::not(text, "a number of bits from 0 to 8", "3.5"))
}
