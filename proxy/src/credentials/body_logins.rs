//! Refuses a login in a request's body at a host that has a credential. Many servers take one from
//! a form (RFC 6750, section 2.2), and some frameworks from multipart and JSON as well.

use std::sync::Arc;

use egressd_payload::TopLevelKeys;
use futures_util::future::BoxFuture;
use http::header::CONTENT_TYPE;
use http::{Method, request};
use hyper::body::Body as _;
use percent_encoding::percent_decode;

use super::{Credentials, PARAMETERS, foreign};
use crate::body::{BodyReader, ProxyBody};
use crate::flow::Flow;
use crate::rejection::Rejection;
use crate::{fields, provider};

/// Longer than any login field's name, even with each letter escaped.
const NAME_BYTES: usize = 512;

/// A body with several Content-Type headers is read as each of those types.
struct BodyLogins {
    flow: Arc<Flow>,
    form: Option<Form>,
    json: Option<TopLevelKeys>,
    parts: Option<Parts>,
}

impl Credentials<'_> {
    pub(crate) fn login_reader(
        &self,
        head: &request::Parts,
        body: &ProxyBody,
    ) -> Option<Box<dyn BodyReader>> {
        if !self.is_exclusive() || body.is_end_stream() {
            return None;
        }
        let says = |word| fields::mentions(&head.headers, CONTENT_TYPE, word);
        // Rack takes a POST with no type for a form.
        let is_untyped = head.method == Method::POST && !head.headers.contains_key(CONTENT_TYPE);
        // Model APIs take no login in JSON, and their requests are the largest.
        let is_json = says("json") && !provider::is_model_api(self.flow);
        let logins = BodyLogins {
            flow: self.flow.clone(),
            form: (says("x-www-form-urlencoded") || is_untyped).then(Form::default),
            json: is_json.then(TopLevelKeys::default),
            parts: says("multipart/").then(Parts::default),
        };
        let reads = logins.form.is_some() || logins.json.is_some() || logins.parts.is_some();
        reads.then(|| Box::new(logins) as _)
    }
}

impl BodyReader for BodyLogins {
    fn read<'r>(&'r mut self, bytes: &'r [u8]) -> BoxFuture<'r, Result<(), Rejection>> {
        let flow = &self.flow;
        let signs_in = |name: &str| {
            let mut credentials = flow.context.credentials_for(flow.target());
            PARAMETERS.contains(&name)
                || credentials.any(|held| held.rule.query.as_deref() == Some(name))
        };
        // `key` is a common name for a credential's parameter, and in JSON for much else.
        let signs_in_anywhere = |name: &str| PARAMETERS.contains(&name);
        let name = (self
            .form
            .as_mut()
            .and_then(|form| form.find_filled(bytes, signs_in)))
        .or_else(|| self.parts.as_mut()?.find(bytes, signs_in))
        .or_else(|| self.json.as_mut()?.find_filled(bytes, signs_in_anywhere));
        let denial = name.map(|name| foreign(flow, &format!("form field {name}")));
        Box::pin(std::future::ready(denial.map_or(Ok(()), Err)))
    }
}

/// Follows the lines of a multipart body.
#[derive(Default)]
struct Parts {
    line: Vec<u8>,
}

impl Parts {
    /// The name of a part that is `wanted`.
    fn find(&mut self, piece: &[u8], wanted: impl Fn(&str) -> bool) -> Option<String> {
        for part in piece.split_inclusive(|&byte| byte == b'\n') {
            let room = NAME_BYTES - self.line.len();
            self.line.extend_from_slice(&part[..part.len().min(room)]);
            if part.ends_with(b"\n") {
                let name = egressd_payload::part_name(&self.line).filter(|name| wanted(name));
                self.line.clear();
                if name.is_some() {
                    return name;
                }
            }
        }
        None
    }
}

/// Follows a form's fields, however it is cut into pieces.
#[derive(Default)]
struct Form {
    name: Vec<u8>,
    place: Place,
}

#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    InName,
    BeforeValue,
    InValue,
}

impl Form {
    /// The name of a field that is `wanted`, as soon as its value has a first byte.
    fn find_filled(&mut self, piece: &[u8], wanted: impl Fn(&str) -> bool) -> Option<String> {
        for &byte in piece {
            match (self.place, byte) {
                (_, b'&') => {
                    self.name.clear();
                    self.place = Place::InName;
                }
                (Place::InName, b'=') => self.place = Place::BeforeValue,
                (Place::InName, _) if self.name.len() < NAME_BYTES => {
                    self.name.push(byte);
                    // Some servers ignore spaces before a name.
                    if matches!(&self.name[..], b" " | b"+" | b"%20") {
                        self.name.clear();
                    }
                }
                (Place::BeforeValue, _) => {
                    self.place = Place::InValue;
                    let name = percent_decode(&self.name).decode_utf8_lossy();
                    if wanted(&name) {
                        return Some(name.into_owned());
                    }
                }
                (Place::InName | Place::InValue, _) => {}
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filled_field_is_found_however_the_form_is_cut() {
        for (text, is_found) in [
            ("api_key=x", true),
            ("+%20+api_key=x", true),
            ("a=b=c&& %61pi_key=x&d=e", true),
            ("api_key=&my_api_key=x&text=api_key=x&api_key", false),
        ] {
            for size in 1..=text.len() {
                let mut form = Form::default();
                let mut pieces = text.as_bytes().chunks(size);
                let found = pieces.find_map(|piece| form.find_filled(piece, |it| it == "api_key"));
                assert_eq!(found.is_some(), is_found, "{text} by {size}");
            }
        }
    }
}
