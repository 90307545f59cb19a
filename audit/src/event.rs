//! What is recorded: one decision, described with borrowed text.

use std::fmt;
use std::net::SocketAddr;

use serde::{Serialize, Serializer};

/// The most bytes kept of a client, host, rule or detail name. Longer text is cut and ends in `…`.
pub const MAX_NAME: usize = 256;
/// The most bytes kept of a target, reason or detail value. Longer text is cut and ends in `…`.
pub const MAX_TEXT: usize = 2048;
/// The most details kept of one event.
pub(crate) const MAX_DETAILS: usize = 16;

/// Declares an enum whose codes are stored and whose names are printed. Neither may ever change.
macro_rules! stored_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $code:literal $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum $name { $($(#[$about])* $variant = $code,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }

            pub(crate) fn from_code(code: u8) -> Option<Self> {
                match code { $($code => Some(Self::$variant),)* _ => None }
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.serialize_str(self.as_str())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

stored_enum! {
    /// What an event is about.
    Kind {
        Network = 1 "network",
        Dlp = 2 "dlp",
        Credential = 3 "credential",
        Command = 4 "command",
        File = 5 "file",
        Approval = 6 "approval",
        Mcp = 7 "mcp",
        Start = 8 "start",
        End = 9 "end",
        /// A policy was reloaded, or a reload was refused.
        Policy = 10 "policy",
        /// Written by the log itself: `count` events could not be kept.
        Lost = 11 "lost",
        /// A gateway's session began, changed or ended.
        Session = 12 "session",
    }
}

stored_enum! {
    /// What was decided.
    Verdict {
        Allow = 1 "allow",
        /// Refused, which includes a DLP block.
        Deny = 2 "deny",
        Ask = 3 "ask",
        Redact = 4 "redact",
        Tokenize = 5 "tokenize",
        /// Let through unchanged and only recorded.
        Report = 6 "report",
    }
}

/// The value of a named detail. `.into()` makes one from each of these types, or an `Option` of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// The detail is left out.
    Absent,
    Text(&'a str),
    Number(u64),
    Flag(bool),
    Address(SocketAddr),
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(&'a str => Text, u64 => Number, u32 => Number, u16 => Number, u8 => Number,
    bool => Flag, SocketAddr => Address);

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Absent => out.serialize_none(),
            Self::Text(text) => out.serialize_str(text),
            Self::Number(number) => out.serialize_u64(number),
            Self::Flag(flag) => out.serialize_bool(flag),
            Self::Address(address) => out.collect_str(&address),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => Ok(()),
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// One decision. Empty text and port 0 mean "does not apply".
///
/// The caller redacts secrets first. The log adds the time, the run and the sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event<'a> {
    pub kind: Kind,
    pub verdict: Verdict,
    pub client: &'a str,
    /// The canonical host. An IPv6 address may come with or without brackets.
    pub host: &'a str,
    pub port: u16,
    /// What was asked for: `GET /path`, a command line, a file.
    pub target: &'a str,
    pub rule: &'a str,
    pub reason: &'a str,
    pub bytes_up: u64,
    pub bytes_down: u64,
    /// How many identical decisions this event stands for.
    pub count: u32,
    pub details: &'a [(&'a str, Value<'a>)],
}

impl<'a> Event<'a> {
    pub fn new(kind: Kind, verdict: Verdict) -> Self {
        Self {
            kind,
            verdict,
            client: "",
            host: "",
            port: 0,
            target: "",
            rule: "",
            reason: "",
            bytes_up: 0,
            bytes_down: 0,
            count: 1,
            details: &[],
        }
    }

    pub fn client(self, client: &'a str) -> Self {
        Self { client, ..self }
    }

    pub fn host(self, host: &'a str, port: u16) -> Self {
        Self { host, port, ..self }
    }

    pub fn target(self, target: &'a str) -> Self {
        Self { target, ..self }
    }

    pub fn rule(self, rule: &'a str) -> Self {
        Self { rule, ..self }
    }

    pub fn reason(self, reason: &'a str) -> Self {
        Self { reason, ..self }
    }

    pub fn bytes(self, bytes_up: u64, bytes_down: u64) -> Self {
        Self {
            bytes_up,
            bytes_down,
            ..self
        }
    }

    pub fn count(self, count: u32) -> Self {
        Self { count, ..self }
    }

    pub fn details(self, details: &'a [(&'a str, Value<'a>)]) -> Self {
        Self { details, ..self }
    }

    /// The value of the named detail.
    pub fn detail(&self, name: &str) -> Value<'a> {
        let found = self.details.iter().find(|(known, _)| *known == name);
        found.map_or(Value::Absent, |(_, value)| *value)
    }
}

/// Declares a reader for each detail that egressd acts on. The method's name is the stored one.
macro_rules! details {
    ($($(#[$doc:meta])* $name:ident: $variant:ident $type:ty,)*) => {
        impl<'a> Event<'a> {$(
            $(#[$doc])*
            pub fn $name(&self) -> Option<$type> {
                match self.detail(stringify!($name)) {
                    Value::$variant(value) => Some(value),
                    _ => None,
                }
            }
        )*}
    };
}

details! {
    /// The address that was dialled.
    address: Address SocketAddr,
    /// The value of an `--allow` flag that would lift a denial.
    allow_entry: Text &'a str,
    /// The command that it is of, where a sandbox or a session has several.
    command_id: Text &'a str,
    /// Why an allowed connection failed.
    error: Text &'a str,
    exit: Number u64,
    /// Of a secret.
    fingerprint: Text &'a str,
    /// Whether the requests in a tunnel have events of their own.
    inspected: Flag bool,
    layers: Text &'a str,
    /// The variable that a secret came from.
    name: Text &'a str,
    /// What was done to a file.
    operation: Text &'a str,
    path: Text &'a str,
    /// `open` or `close`, for a long connection.
    phase: Text &'a str,
    /// The policy's hash.
    policy: Text &'a str,
    program: Text &'a str,
    /// What would lift a denial.
    remedy: Text &'a str,
    /// Of a client or session that was made at run time.
    role: Text &'a str,
    /// The MCP server.
    server: Text &'a str,
    /// The name in a tunnel's TLS greeting, if it is not the host's.
    server_name: Text &'a str,
    /// The HTTP status.
    status: Number u64,
}

impl Event<'_> {
    /// Whether it is the end of a long connection, whose opening has an event too.
    pub fn is_closing(&self) -> bool {
        self.phase() == Some("close")
    }
}
