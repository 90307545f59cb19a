//! The `dlp` section, as plain data. Regexes and rule names are judged by the DLP engine,
//! through [`Loader::check_dlp_with`](crate::Loader::check_dlp_with).

use serde::Serialize;

use crate::network::HostSet;
use crate::reading::{Keys, Located, Node, Reader};

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DlpSettings {
    /// For what a child prints.
    pub output: DlpAction,
    pub requests: RequestAction,
    pub responses: DlpAction,
    pub exempt: Vec<Exemption>,
    /// The kinds of personal data to look for.
    pub pii: Vec<Located>,
    pub rules: Vec<DlpRule>,
    #[serde(skip)]
    keys_given: Vec<&'static str>,
}

/// What is done with a secret in output or in a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DlpAction {
    Block,
    Redact,
    Report,
    Off,
}

/// What is done with a secret in a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Exemption {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Located>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Located>,
    /// With hosts, the exemption holds only for traffic with them, and never for output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<HostSet>,
}

/// A rule of the policy's own.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DlpRule {
    pub id: Located,
    pub keywords: Vec<Located>,
    pub regex: Located,
    /// A secret counts only with more than this many bits of entropy for each character.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entropy: Option<f64>,
    /// A secret in which one of these regexes is found does not count.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<Located>,
    /// The same, looked for in all that `regex` matched.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore_match: Vec<Located>,
}

const ACTIONS: &[(&str, DlpAction)] = &[
    ("block", DlpAction::Block),
    ("redact", DlpAction::Redact),
    ("report", DlpAction::Report),
    ("off", DlpAction::Off),
];

const REQUEST_ACTIONS: &[(&str, RequestAction)] = &[
    ("auto", RequestAction::Auto),
    ("tokenize", RequestAction::Tokenize),
    ("block", RequestAction::Block),
    ("redact", RequestAction::Redact),
    ("report", RequestAction::Report),
    ("off", RequestAction::Off),
];

impl Default for DlpSettings {
    fn default() -> Self {
        Self {
            output: DlpAction::Redact,
            requests: RequestAction::Auto,
            responses: DlpAction::Off,
            exempt: Vec::new(),
            pii: Vec::new(),
            rules: Vec::new(),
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
        let giver = |key| {
            if self.keys_given.contains(&key) {
                self
            } else {
                global
            }
        };
        Self {
            output: giver("output").output,
            requests: giver("requests").requests,
            responses: giver("responses").responses,
            exempt: [&global.exempt[..], &self.exempt].concat(),
            pii: [&global.pii[..], &self.pii].concat(),
            rules: [&global.rules[..], &self.rules].concat(),
            keys_given: self.keys_given.clone(),
        }
    }

    /// Whether `target` is a model API that some preset knows, used or not.
    pub fn is_model_api(&self, target: &crate::Target) -> bool {
        crate::presets::is_model_api(target)
    }

    pub(crate) fn read(&mut self, node: &Node, reader: &mut Reader) {
        const KEYS: Keys = Keys::of(&[
            "output",
            "requests",
            "responses",
            "exempt",
            "pii",
            "rules",
            "gitleaks",
        ]);
        for (key, value) in reader.fields(node, &KEYS) {
            self.keys_given.push(key);
            match key {
                "output" => self.output = reader.choice(value, ACTIONS).unwrap_or(self.output),
                "requests" => {
                    self.requests = reader
                        .choice(value, REQUEST_ACTIONS)
                        .unwrap_or(self.requests);
                }
                "responses" => {
                    self.responses = reader.choice(value, ACTIONS).unwrap_or(self.responses);
                }
                "exempt" => self.exempt.extend(reader.each(value, read_exemption)),
                "gitleaks" => self
                    .rules
                    .extend(reader.each(value, crate::gitleaks::read).concat()),
                "pii" => self.pii.extend(reader.each(value, read_word)),
                _ => self.rules.extend(reader.each(value, read_rule)),
            }
        }
    }
}

fn read_word(reader: &mut Reader, node: &Node) -> Option<Located> {
    Some(Located {
        text: reader.text(node)?.to_lowercase(),
        place: reader.place(node),
    })
}

fn read_exemption(reader: &mut Reader, node: &Node) -> Option<Exemption> {
    let mut exemption = Exemption::default();
    let mistakes_before = reader.objections.len();
    for (key, value) in reader.fields(node, &Keys::of(&["fingerprint", "rule", "hosts"])) {
        match key {
            "fingerprint" => exemption.fingerprint = read_word(reader, value),
            "rule" => exemption.rule = reader.id(value),
            _ => exemption.hosts.get_or_insert_default().read(value, reader),
        }
    }
    let names_a_finding = exemption.fingerprint.is_some() || exemption.rule.is_some();
    if !names_a_finding && reader.objections.len() == mistakes_before {
        reader.mistake(
            node,
            "this would exempt every secret",
            "add `fingerprint` or `rule`",
        );
    }
    names_a_finding.then_some(exemption)
}

fn read_rule(reader: &mut Reader, node: &Node) -> Option<DlpRule> {
    const KEYS: Keys = Keys::of(&[
        "id",
        "keywords",
        "regex",
        "entropy",
        "ignore",
        "ignore_match",
    ]);
    let (mut entropy, mut ignore, mut ignore_match) = (None, Vec::new(), Vec::new());
    let (mut id, mut keywords, mut regex) = (None, Vec::new(), None);
    for (key, value) in reader.fields(node, &KEYS) {
        match key {
            "id" => id = reader.rule_id(value),
            "keywords" => keywords = reader.each(value, Reader::located),
            "entropy" => entropy = read_entropy(reader, value),
            "ignore" => ignore = reader.each(value, Reader::located),
            "ignore_match" => ignore_match = reader.each(value, Reader::located),
            _ => regex = reader.located(value),
        }
    }
    reader.require(node, &["id", "regex"]);
    Some(DlpRule {
        id: id?,
        keywords,
        regex: regex?,
        entropy,
        ignore,
        ignore_match,
    })
}

pub(crate) fn read_entropy(reader: &mut Reader, node: &Node) -> Option<f64> {
    reader.parsed(node, ("a number of bits from 0 to 8", "3.5"), |text| {
        text.parse().ok().filter(|bits| (0.0..=8.0).contains(bits))
    })
}
