//! Makes out the envelope of JSON that streams past, in constant memory and whatever its faults:
//! to tell MCP from other traffic, and to find the id of a message that cannot be read.

use egressd_payload::{Token, Tokenizer};
use egressd_policy::fold_name;

use crate::json::{Json, unquote};
use crate::{Id, Refusal, Unreadable, limits};

/// An escape takes six bytes.
const KEPT_BYTES: usize = 6 * limits::NAME_BYTES;
/// The methods that make a body MCP although no header says so.
const FAMILIES: &[&str] = &["tools/", "resources/", "prompts/"];

#[derive(Default)]
pub struct Skimmer {
    tokenizer: Tokenizer,
    depth: usize,
    in_batch: bool,
    /// The key or value of the envelope that is being read.
    token: Vec<u8>,
    key: Option<String>,
    has_begun: bool,
    is_other: bool,
    is_wide: bool,
    is_rpc: bool,
    is_mcp: bool,
    is_response: bool,
    id: Option<Id>,
}

impl Skimmer {
    /// Takes the zeros that come before anything else, and gives the rest.
    pub fn pass_leading_zeros<'b>(&mut self, bytes: &'b [u8]) -> &'b [u8] {
        if self.has_begun {
            return bytes;
        }
        let blocks = bytes.as_chunks::<64>().0.iter();
        let zeros = 64 * blocks.take_while(|block| **block == [0; 64]).count();
        let zeros = zeros + bytes[zeros..].iter().take_while(|&&byte| byte == 0).count();
        self.is_wide |= zeros > 0;
        &bytes[zeros..]
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let mut bytes = self.pass_leading_zeros(bytes);
        while !self.is_other && !bytes.is_empty() {
            let (token, length) = self.tokenizer.step(bytes);
            let (piece, rest) = bytes.split_at(length);
            self.step(token, piece);
            bytes = rest;
        }
    }

    /// It began as no JSON-RPC does, so the rest need not be shown.
    pub fn is_other(&self) -> bool {
        self.is_other
    }

    /// It may be JSON in UTF-16 or UTF-32, which some servers read and this does not.
    pub fn is_wide(&self) -> bool {
        self.is_wide && self.has_begun
    }

    /// It has a key that only JSON-RPC has.
    pub fn is_rpc(&self) -> bool {
        self.is_rpc
    }

    /// It names one of MCP's methods. This holds before the message's last byte is pushed past.
    pub fn is_mcp(&self) -> bool {
        self.is_mcp
    }

    pub fn unreadable(self, refusal: Refusal) -> Unreadable {
        Unreadable {
            refusal,
            id: self.id.filter(|_| !self.in_batch),
            is_response: self.is_response,
        }
    }

    fn step(&mut self, token: Token, piece: &[u8]) {
        let in_envelope = self.depth == 1 + usize::from(self.in_batch);
        match token {
            Token::Space => {}
            Token::Invalid if piece == [0] => self.is_wide = true,
            // The bytes of byte order marks.
            _ if self.depth == 0 && matches!(piece, [0xEF | 0xBB | 0xBF | 0xFE | 0xFF]) => {}
            Token::Open => {
                if self.depth == 0 {
                    (self.has_begun, self.in_batch) = (true, piece == b"[");
                }
                self.keep(piece);
                self.depth += 1;
            }
            _ if self.depth == 0 => {
                self.is_other = !self.has_begun;
                // A stray quote between two messages must not hide the second.
                self.tokenizer = Tokenizer::default();
            }
            Token::Colon if in_envelope => self.key = Some(self.take_name().unwrap_or_default()),
            Token::Comma if in_envelope => self.end_member(),
            Token::Close => {
                if in_envelope {
                    self.end_member();
                }
                self.depth -= 1;
                self.keep(piece);
            }
            _ => self.keep(piece),
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        let is_wanted = (self.key.as_deref()).is_none_or(|key| matches!(key, "id" | "method"));
        if is_wanted && self.depth > usize::from(self.in_batch) {
            let room = KEPT_BYTES - self.token.len();
            self.token
                .extend_from_slice(&bytes[..bytes.len().min(room)]);
        }
    }

    fn take_name(&mut self) -> Option<String> {
        let token = String::from_utf8_lossy(&self.token);
        let name = (token.starts_with('"')).then(|| fold_name(&unquote(&token)));
        self.token.clear();
        name
    }

    fn end_member(&mut self) {
        match self.key.take().as_deref() {
            Some("jsonrpc") => self.is_rpc = true,
            Some("result" | "error") => self.is_response = true,
            Some("id") => {
                let json = str::from_utf8(&self.token).ok().map(Json::parse);
                self.id = json.and_then(|json| Id::of(&json.ok()?));
            }
            Some("method") => {
                let method = self.take_name().unwrap_or_default();
                self.is_mcp |= FAMILIES.iter().any(|family| method.starts_with(family));
            }
            _ => {}
        }
        self.token.clear();
    }
}
