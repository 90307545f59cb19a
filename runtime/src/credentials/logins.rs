//! An agent's own login file. The sandbox has a copy with placeholders for its tokens, and what it saves
//! there reaches the host's file with the tokens back in it. So the login works outside too.

use std::path::Path;
use std::sync::Arc;

use egressd_policy::LoginSource;
use egressd_proxy::HeldCredential;
use egressd_sandbox_launch::files::{Layout, real_path};
use egressd_workspace::{Translation, Workspace};
use serde_json::Value;

use crate::notices::notice;

struct Login {
    held: Arc<HeldCredential>,
    source: Arc<LoginSource>,
}

/// Covers the file of each login, before any command starts. Returns the logins whose files the
/// sandbox cannot see or has in full, and whose tokens the proxy must therefore leave alone.
pub(crate) fn cover(
    credentials: &[(Arc<HeldCredential>, String)],
    layout: &Layout,
    workspace: &Workspace,
) -> Vec<String> {
    let mut uncovered = Vec::new();
    for (held, _) in credentials {
        let Some(source) = held.rule().login.clone() else {
            continue;
        };
        let named = layout.expand(&source.file).unwrap_or_default();
        let path = real_path(&named);
        // Where the name is a link, a rename onto it would take the link's place.
        let link = (named.parent().zip(named.file_name()))
            .map(|(folder, name)| real_path(folder).join(name))
            .filter(|link| *link != path);
        let cover = |path: &Path| {
            let (held, source) = (held.clone(), source.clone());
            workspace.cover(path, Box::new(Login { held, source }))
        };
        if !named.is_absolute()
            || layout.mounts().conceals(&path)
            || layout.exposed().contains(&path)
        {
            uncovered.push(held.name().into());
        } else if let Err(cause) = cover(&path).and_then(|()| link.as_deref().map_or(Ok(()), cover))
        {
            uncovered.push(held.name().into());
            if path.exists() {
                notice(format_args!(
                    "the command can read the login in {path:?}: {cause}"
                ));
            }
        }
    }
    uncovered
}

fn parse(bytes: &[u8]) -> Option<Value> {
    serde_json::from_slice(bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes)).ok()
}

impl Login {
    /// Only the login's own fields change, in either direction. So no token can be written to a place
    /// where a later run would show it.
    fn replace(
        &self,
        bytes: &[u8],
        mut new: impl FnMut(&str, &str) -> Option<Value>,
    ) -> Option<Vec<u8>> {
        let (mut document, mut has_changed) = (parse(bytes)?, false);
        for pointer in &self.source.fields {
            if let Some(field) = document.pointer_mut(pointer)
                && let Some(value) = field.as_str().and_then(|text| new(pointer, text))
            {
                (*field, has_changed) = (value, true);
            }
        }
        match has_changed {
            true => serde_json::to_vec_pretty(&document).ok(),
            false => Some(bytes.into()),
        }
    }

    /// Whether a text that is not JSON may be a login that is damaged, or half written.
    fn may_be_login(&self, bytes: &[u8]) -> bool {
        let names = self
            .source
            .fields
            .iter()
            .filter_map(|it| it.rsplit('/').next());
        (names.chain([self.held.placeholder()]))
            .any(|word| memchr::memmem::find(bytes, word.as_bytes()).is_some())
    }
}

impl Translation for Login {
    fn inward(&self, host: &[u8]) -> Option<Vec<u8>> {
        let hold =
            |_: &str, token: &str| (!token.is_empty()).then(|| self.held.hold_token(token).into());
        (self.replace(host, hold)).or_else(|| (!self.may_be_login(host)).then(|| host.into()))
    }

    fn outward(&self, copy: &[u8], host: &[u8], is_final: bool) -> Option<Vec<u8>> {
        let restore = |pointer: &str, text: &str| match self.held.held_token(text) {
            Some(token) => Some(token.into()),
            // It is an earlier run's, and would be of no use to anyone.
            None if text.contains(self.held.placeholder()) => {
                let present = parse(host).and_then(|it| it.pointer(pointer).cloned());
                Some(present.unwrap_or_default())
            }
            None => None,
        };
        let is_other = is_final && !self.may_be_login(copy);
        (self.replace(copy, restore)).or_else(|| is_other.then(|| copy.into()))
    }
}
