//! The command line. Each verb's own flags stand in that verb's module.

use clap::{Parser, Subcommand};

use crate::context::GlobalFlags;

/// An egress proxy, DLP gateway and Linux sandbox for AI agents.
#[derive(Parser)]
#[command(
    name = "egressd",
    version,
    arg_required_else_help = true,
    after_help = "As a shell: `egressd -c STRING` is `egressd run -- bash -c STRING`."
)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) global: GlobalFlags,
    #[command(subcommand)]
    pub(crate) verb: Verb,
}

#[derive(Subcommand)]
// Describing the flags of every verb would slow each start.
#[command(defer = true)]
pub(crate) enum Verb {
    /// Run a command in a sandbox whose only way out is the proxy
    Run(crate::run::AllFlags),
    #[command(flatten)]
    Named(crate::named::Command),
    /// Run the proxy, as a sidecar or a shared gateway
    Serve(Box<crate::serve::Flags>),
    /// Run an MCP server in the sandbox, and judge what passes between it and its client
    Mcp(Box<crate::mcp::Flags>),
    /// Copy standard input to standard output, with secrets masked
    Redact(crate::redact::Flags),
    /// Find secrets in files, archives, git history or standard input
    Scan(crate::scan::Flags),
    /// Let a finding pass that is no secret, by adding its fingerprint to the policy
    Exempt(crate::exempt::Flags),
    /// Accept the findings that a repository's history already holds, for that repository alone
    Baseline(crate::scan::baseline::Flags),
    /// Print the certificate that the clients of `serve` must trust for HTTPS to be inspected
    Ca(crate::ca::Command),
    /// Print the variables with which a client uses a gateway and trusts its CA, for `eval`
    Env(crate::env::Flags),
    /// Check a policy, or ask what it would decide
    #[command(subcommand)]
    Policy(crate::policy::Command),
    /// Answer what an `ask` rule holds, or open a host to a run in progress
    #[command(subcommand)]
    Approve(crate::approve::Command),
    /// Make, list, remove or stop the clients of a gateway
    #[command(subcommand)]
    Client(crate::client::Command),
    /// Show what past and present runs did, on a page in your browser
    Ui(crate::ui::Flags),
    /// Read or verify the audit log
    #[command(subcommand)]
    Audit(crate::audit::Command),
    /// Show what the last run changed in the files, as a patch
    Diff(crate::changes::diff::Flags),
    /// Take back what the last run changed in the files, and leave your own edits
    Undo(crate::changes::undo::Flags),
    /// Give the host the held changes to guarded files, such as hooks
    Accept(crate::changes::accept::Flags),
    /// List, restore or purge the files that sandboxed commands have deleted or overwritten
    #[command(subcommand)]
    Trash(crate::trash::Command),
    /// Print the token of a gateway's admin side, or a link to its live page
    #[command(subcommand)]
    Admin(crate::admin::Command),
    /// Say which layers of the sandbox work here, or prove that they do
    Doctor(crate::doctor::Flags),
    #[command(flatten)]
    Manual(crate::manual::Command),
}

/// Tells the verb even from a command line that does not parse.
fn verb_is(words: &[std::ffi::OsString], verbs: &[&str]) -> bool {
    let mut arguments = words.iter().skip(1);
    while let Some(argument) = arguments.next() {
        if argument == "--policy" || argument == "--state" {
            arguments.next();
        } else if !argument.as_encoded_bytes().starts_with(b"-") {
            return verbs.iter().any(|verb| argument == verb);
        }
    }
    false
}

/// These leave the low exit statuses to their commands.
pub(crate) fn runs_a_command(words: &[std::ffi::OsString]) -> bool {
    verb_is(words, &["run", "mcp", "exec"])
}

/// A guess, made before parsing. A wrong one costs only time.
pub(crate) fn starts_a_launcher(words: &[std::ffi::OsString]) -> bool {
    let needs_none = |word: &std::ffi::OsString| {
        let flags = ["-h", "--help", "--dry-run", "--container", "--detach"];
        (flags.iter()).any(|flag| word.as_encoded_bytes().starts_with(flag.as_bytes()))
    };
    verb_is(words, &["run", "mcp"])
        && !words
            .iter()
            .take_while(|word| *word != "--")
            .any(needs_none)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::Cli;

    #[test]
    fn a_verb_keeps_its_description_once_its_flags_are_added() {
        let (listed, mut built) = (Cli::command(), Cli::command());
        built.build();
        for verb in listed.get_subcommands() {
            let whole = built.find_subcommand(verb.get_name()).unwrap();
            assert!(verb.get_about().is_some());
            assert_eq!(whole.get_about(), verb.get_about());
        }
    }
}
