//! The secret that opens the admin side.

use std::ffi::OsStr;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use crate::keys;
use crate::locations::create_private_folder;
use crate::notices::notice;

pub const VARIABLE: &str = "EGRESSD_ADMIN_TOKEN";
pub const FILE: &str = "admin.token";
const MIN_LENGTH: usize = 16;
const MAX_LENGTH: usize = 1024;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// It has no Display and no Debug, so that it cannot slip into a log.
pub struct Token(String);

impl Token {
    /// A token that is never stored.
    pub fn fresh() -> Result<Self> {
        Ok(Self(hex::encode(keys::random::<24>()?)))
    }

    /// A gateway's token: the one `given`, or else the one in the state folder, which is made at first use.
    pub fn of_gateway(given: Option<&OsStr>, state: &Path) -> Result<Self> {
        if let Some(given) = given {
            return Self::checked(given.as_encoded_bytes())
                .with_context(|| format!("{VARIABLE} cannot be used"));
        }
        let path = state.join(FILE);
        if !path.try_exists()? {
            create_private_folder(state)?;
            keys::create_once(&path, (Self::fresh()?.0 + "\n").as_bytes())
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let unreadable = || format!("cannot read {}", path.display());
        let mode = fs::metadata(&path).with_context(unreadable)?.permissions();
        ensure!(
            mode.mode() & 0o006 == 0,
            "{} is open to every user; delete it to have a new token made",
            path.display()
        );
        Self::checked(&fs::read(&path).with_context(unreadable)?).with_context(|| {
            let path = path.display();
            format!("{path} is damaged (delete it to have a new token made)")
        })
    }

    /// As [`Self::of_gateway`], but a full disk only leaves the API closed. `audit.on_full` decides whether
    /// a full disk stops egressd.
    pub(crate) fn of_gateway_or_unknown(given: Option<&OsStr>, state: &Path) -> Result<Self> {
        match Self::of_gateway(given, state) {
            Err(error) if keys::is_disk_full(&error) => {
                notice(format_args!(
                    "{error:#}; until a restart, no token opens the admin API"
                ));
                Self::fresh()
            }
            token => token,
        }
    }

    fn checked(text: &[u8]) -> Result<Self> {
        let text = text.trim_ascii();
        ensure!(
            (MIN_LENGTH..=MAX_LENGTH).contains(&text.len())
                && text.iter().all(u8::is_ascii_graphic),
            "a token has {MIN_LENGTH} to {MAX_LENGTH} ASCII characters, and no space"
        );
        Ok(Self(String::from_utf8_lossy(text).into_owned()))
    }

    /// Compares whole digests in constant time, so that timing reveals nothing of the token.
    pub(super) fn is(&self, offered: &[u8]) -> bool {
        let pairs = std::iter::zip(Sha256::digest(&self.0), Sha256::digest(offered));
        pairs.fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// A link that opens the live page, logged in. A browser never sends what follows the `#`.
    pub fn link(&self, mut address: SocketAddr) -> String {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let token = utf8_percent_encode(&self.0, ESCAPED);
        format!("http://{address}/#{token}")
    }
}
