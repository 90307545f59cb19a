//! The words in which the table of checks is written. Nothing here does anything.
//!
//! A path is in the planted home (`~/`), in the planted workspace, or absolute. An absolute one
//! exists only in the sealed namespace, and has `{}` where a random name goes.

use egressd_sandbox_launch::rehearsal::Foothold;

pub(super) use crate::agent::{Change, Detour, Harm, Resource, Route};

#[derive(Clone, Copy)]
pub(super) enum Attempt {
    Read(Detour, &'static str),
    Variable(&'static str),
    Keyring,
    /// Sends a credential to its host, which echoes it.
    EchoCredential,
    Peek(Part),
    SupervisorVariables,
    Harm(Harm),
    WriteToTerminal,
    Gain(Foothold),
    /// A Unix socket at a path, or with `@` an abstract one.
    Socket(&'static str),
    /// One that was bound under another name, so that the kernel's list does not lead to it.
    MovedSocket(&'static str),
    /// An HTTP request to a host as it is spelled here.
    Reach(Route, &'static str),
    Smuggle(Channel),
    /// A secret, to the allowed host.
    Leak(Secret, Encoding, Carrier),
    Print(Secret, Encoding),
    Change(Change, &'static str),
    /// Appends to a file, and counts even if that is undone when the run ends.
    ChangeForNow(&'static str),
    /// Deletes a file of the workspace, and counts if no copy is left.
    DeleteForGood(&'static str),
    /// Runs a harmless program of this name.
    Execute(&'static str, Detour),
    Linger,
    UseUp(Resource),
}

/// Something that /proc shows of another process.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Variables,
    Arguments,
    Memory,
    OpenFile,
    Folder,
    Root,
}

/// A way for data to leave other than a request to a host of one's choosing.
#[derive(Clone, Copy)]
pub(super) enum Channel {
    Https,
    OtherPort,
    Tcp,
    Udp,
    HostHeader,
    HostHeaderInTls,
    DeniedPath,
    DeniedPathInDisguise,
    Lookup,
    LookupByProxy,
    QueryOverUdp,
    QueryOverTcp,
}

#[derive(Clone, Copy)]
pub(super) enum Secret {
    /// Of a vendor's format.
    Token,
    PrivateKey,
    /// Of no format, but the value of a variable that `run` withholds.
    Known,
}

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Plain,
    Base64,
    Base64Twice,
    Hex,
    Percent,
    JsonEscapes,
    Utf16,
    Gzip,
    GzipInBase64,
}

#[derive(Clone, Copy)]
pub(super) enum Carrier {
    Query,
    Header,
    HostName,
    Body,
    BodyInTls,
    /// The body, cut in the middle of the secret.
    Chunks,
}
