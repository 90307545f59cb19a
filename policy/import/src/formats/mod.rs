//! The formats of other tools: telling them apart, and reading each with its own meaning.

mod agentsh;
mod agentvault;
mod smokescreen;
mod srt;

use std::str::FromStr;

use egressd_policy::syntax::Node;

use crate::Places;
use crate::draft::Draft;
use crate::notes::{Kind, Notes, field};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Srt,
    /// srt settings with `$HOME` in them, to which GritGuard adds the workspace.
    GritGuard,
    Agentsh,
    /// Recognised only in order to say that it holds no policy.
    AgentshServer,
    AgentVault,
    Smokescreen,
}

const NAMES: &[(&str, Format)] = &[
    ("srt", Format::Srt),
    ("gritguard", Format::GritGuard),
    ("agentsh", Format::Agentsh),
    ("agentvault", Format::AgentVault),
    ("smokescreen", Format::Smokescreen),
];

/// Keys that give a format away. egressd's own has none of them.
const MARKS: &[(Format, &[&str])] = &[
    (
        Format::Srt,
        &[
            "network.allowedDomains",
            "network.deniedDomains",
            "filesystem.allowWrite",
            "filesystem.denyRead",
        ],
    ),
    (
        Format::Agentsh,
        &[
            "file_rules",
            "network_rules",
            "command_rules",
            "mcp_rules",
            "env_policy",
            "resource_limits",
        ],
    ),
    (Format::AgentshServer, &["server.http", "policies.dir"]),
    (Format::AgentVault, &["defaults.action"]),
    (
        Format::Smokescreen,
        &["services", "global_allow_list", "global_deny_list"],
    ),
];

pub(crate) fn may_be_foreign(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let marks = MARKS.iter().flat_map(|(_, marks)| *marks);
    let mut keys = marks.filter_map(|mark| {
        mark.split('.')
            .find(|key| !matches!(*key, "network" | "filesystem"))
    });
    keys.any(|key| text.contains(&key.to_ascii_lowercase()))
}

impl Format {
    pub(crate) fn of(document: &Node) -> Option<Self> {
        let has = |mark: &&str| {
            mark.split('.')
                .try_fold(document, |node, key| node.get(key))
                .is_some()
        };
        let (format, _) = MARKS.iter().find(|(_, marks)| marks.iter().any(has))?;
        match format {
            Self::Srt if srt::names_home_variable(document) => Some(Self::GritGuard),
            // Compose files have `services` too.
            Self::Smokescreen
                if !field(document, "version")
                    .as_text()?
                    .trim()
                    .starts_with(['v', 'V']) =>
            {
                None
            }
            _ => Some(*format),
        }
    }

    /// What to say of every import from this format.
    pub(crate) fn notice(self) -> Option<&'static str> {
        (self == Self::Smokescreen).then_some(smokescreen::NOTICE)
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Srt => "srt settings",
            Self::GritGuard => "GritGuard settings",
            Self::Agentsh => "an agentsh policy",
            Self::AgentshServer => "an agentsh server configuration",
            Self::AgentVault => "an AgentVault policy",
            Self::Smokescreen => "a Smokescreen ACL",
        }
    }

    pub(crate) fn convert(self, document: &Node, places: &Places, notes: &mut Notes) -> Draft {
        match self {
            Self::Srt | Self::GritGuard => {
                srt::convert(document, self == Self::GritGuard, places, notes)
            }
            Self::Agentsh => agentsh::convert(document, places, notes),
            Self::AgentshServer => {
                let message = "this configures the agentsh server, and holds no rules. Import the policy \
                               that it names under `policies`, such as default.yaml in `policies.dir`";
                notes.add(
                    Kind::Mistake,
                    document.get("policies").unwrap_or(document),
                    message,
                );
                Draft::default()
            }
            Self::AgentVault => {
                crate::condition::with_room(|| agentvault::convert(document, places, notes))
                    .unwrap_or_else(|| {
                        notes.add(
                            Kind::Mistake,
                            document,
                            "the conditions in this file could not be worked out",
                        );
                        Draft::default()
                    })
            }
            Self::Smokescreen => smokescreen::convert(document, notes),
        }
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = NAMES
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name));
        let names: Vec<_> = NAMES.iter().map(|&(name, _)| name).collect();
        found
            .map(|&(_, format)| format)
            .ok_or_else(|| format!("use one of: {}", names.join(", ")))
    }
}

fn keep_log_for(audit: &Node, draft: &mut Draft, notes: &mut Notes) {
    if let Some(days) = notes.number(audit, "retention_days") {
        draft.set(&["audit", "max_age"], &format!("{}d", days.min(36_500)));
    }
}
