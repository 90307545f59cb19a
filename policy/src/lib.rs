//! The egressd policy: reading it, compiling it and deciding by it. No sockets, no clock.
//!
//! ```
//! use egressd_policy::{Loader, Target, Verdict};
//!
//! let policy = Loader::new().allow("*.example.org").load()?;
//! let target = Target::parse("API.Example.org:443", None)?;
//! assert!(matches!(policy.network().decide(&target), Verdict::Allow(_)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod approvals;
mod audit;
mod clients;
mod commands;
mod conversion;
mod credentials;
mod decision;
mod dlp;
mod env;
mod expectations;
mod filesystem;
mod gitleaks;
mod go_regex;
mod host;
mod issuers;
mod limits;
mod loader;
mod mcp;
mod network;
mod parse;
mod policy;
mod presets;
mod provenance;
mod quotas;
mod repository;
mod roles;
mod rule_id;
mod sandbox;
mod schema;
mod target;
mod trash;
mod watch;

pub use approvals::{ApprovalSettings, Channel, Grant, WebhookUrl};
pub use audit::{AuditSettings, OnFull};
pub use clients::{Client, ClientEvidence, Clients, IdentifyError, Roster};
pub use commands::{CommandRules, Commands, Program};
pub use conversion::Conversion;
pub use credentials::{
    AwsSource, ClientAuth, Credential, EndpointUrl, GcpSource, GitHubAppSource, IssuedTokens,
    LoginSource, LoginStore, OAuthSource, SecretSource,
};
pub use decision::{Action, Decision, Denial, Remedy, Topic};
pub use dlp::{DlpAction, DlpRule, DlpSettings, Exemption, RequestAction};
pub use env::EnvSettings;
pub use expectations::Expectation;
pub use filesystem::{FilesystemSettings, FirstFile, OwnPaths, without_dots};
pub use host::{DnsName, Host, HostError};
pub use issuers::Issuer;
pub use limits::LimitSettings;
pub use loader::Loader;
pub use mcp::{McpSettings, ToolArgument, fold_name};
pub use network::{
    ClearedAddr, HostSet, Inspection, LOCALHOST, Network, OwnAddresses, PendingPermit, Permit,
    ProxyDns, ProxyUrl, PushRules, RefChange, RefUpdate, UpstreamProxy, Verdict, WebFetch,
    WebSearch,
};
pub use parse::units::{check_duration, parse_size};
pub use parse::{Diagnostic, Diagnostics, Invalid, MAX_POLICY_BYTES, RawDiagnostic, SpannedText};
pub use policy::Policy;
pub use presets::{Preset, Registries};
pub use quotas::{Quotas, Rate};
pub use repository::Repository;
pub use roles::{NotPermitted, Role, Roles};
pub use rule_id::check_client_name;
pub use sandbox::{AgentSandbox, SandboxSettings};
pub use schema::json_schema;
pub use target::{Target, TargetError};
pub use trash::{Trash, TrashFull, TrashSettings};
pub use watch::{FileOperation, WatchRule, WatchSettings};

/// What the importer shares with this crate. No part of its stable interface.
#[doc(hidden)]
pub mod syntax {
    pub use crate::commands::is_command_name;
    pub use crate::filesystem::path_glob;
    pub use crate::parse::{Node, Value, parse};
    pub use crate::rule_id::rule_id;

    /// A regex of Go's in the dialect of a policy, or why it is none.
    pub fn translate_go_regex(go: &str) -> Result<String, &'static str> {
        let regex = crate::go_regex::translate(go, None)?;
        regex_syntax::parse(&regex).map_err(|_| "it cannot be parsed")?;
        Ok(regex)
    }

    /// The text of a file as the loader sees it, or why it has none.
    pub fn decode(content: Vec<u8>) -> Result<String, String> {
        let source = crate::parse::Source::file("".as_ref(), &content);
        source
            .decode_error
            .map_or_else(|| Ok(source.text.to_string()), Err)
    }
}

/// The one of two settings that stands later in `from_loosest`.
fn stricter<T: Copy + PartialEq>(from_loosest: &[T], one: T, other: T) -> T {
    let rank = |value: &T| from_loosest.iter().position(|listed| listed == value);
    std::cmp::max_by_key(one, other, rank)
}
