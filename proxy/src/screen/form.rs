//! Refuses a login in a form (RFC 6750, section 2.2) at a host that has a credential.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode;

use super::Screen;
use super::credentials::{PARAMETERS, foreign};
use crate::forward::Carried;
use crate::rejection::Rejection;

const FORM: &[u8] = b"application/x-www-form-urlencoded";
/// Longer than any login field's name, even with each letter escaped.
const NAME_BYTES: usize = 512;

impl Screen<'_> {
    pub(crate) fn refuse_form_login(
        &self,
        headers: &HeaderMap,
        body: Carried,
    ) -> Result<Carried, Rejection> {
        let is_form = |value: &HeaderValue| {
            let start = value.as_bytes().get(..FORM.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(FORM))
        };
        if !self.is_exclusive() || !headers.get_all(CONTENT_TYPE).iter().any(is_form) {
            return Ok(body);
        }
        let (visit, mut form) = (self.visit.clone(), Form::default());
        body.watched(move |data| {
            let signs_in = |name: &str| {
                let mut credentials = visit.caller.credentials_for(visit.target());
                PARAMETERS.contains(&name)
                    || credentials.any(|held| held.rule.query.as_deref() == Some(name))
            };
            match form.find_filled(data, signs_in) {
                Some(name) => Err(foreign(&visit, &format!("form field {name}"))),
                None => Ok(()),
            }
        })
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
                    // Some servers pass over spaces before a name.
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
