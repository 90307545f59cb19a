//! Each parser's promises and seeds.

mod audit;
mod conversations;
mod credentials;
mod hosts;
mod listeners;
mod mcp;
mod payloads;
mod policies;
mod providers;
mod pushes;
mod secrets;
mod usage;

use crate::Target;

pub const ALL: &[Target] = &[
    hosts::HOSTS,
    listeners::SOCKS5,
    listeners::CLIENT_HELLO,
    listeners::PROXY_HEADER,
    secrets::DECODERS,
    payloads::BODIES,
    payloads::STREAMS,
    providers::PROVIDERS,
    pushes::PUSHES,
    usage::USAGE,
    credentials::SIGNATURES,
    credentials::DOCUMENTS,
    policies::POLICIES,
    policies::IMPORTERS,
    policies::GITLEAKS,
    policies::EDITS,
    mcp::MCP,
    conversations::CONVERSATIONS,
    audit::EVENTS,
    audit::FILE,
    audit::ARCHIVE,
];

fn owned(seeds: &[impl AsRef<[u8]>]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_ref().to_vec()).collect()
}

/// A piece size that depends on the input alone, so that a crash can be replayed.
fn piece_size(input: &[u8]) -> usize {
    1 + input.len() % 61
}
