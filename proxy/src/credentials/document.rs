//! The text fields of what a token endpoint takes or returns: JSON, XML, a form, or a bare token.

use serde_json::Value;

/// Is given a field's name and value, and returns another value if it is to have one.
type Visit<'v> = &'v mut dyn FnMut(&str, &str) -> Option<String>;

/// Visits every field. Returns the new document, if any has changed. The format is told from the
/// bytes, since endpoints often label it wrongly.
pub(crate) fn replace_fields(body: &[u8], visit: Visit) -> Option<Vec<u8>> {
    let text = String::from_utf8_lossy(body);
    let text = text.trim_start_matches('\u{FEFF}').trim();
    let mut has_changed = false;
    let visit = &mut |name: &str, value: &str| visit(name, value).inspect(|_| has_changed = true);
    let new = match text.as_bytes().first()? {
        b'{' | b'[' | b'"' => {
            let mut document = serde_json::from_str(text).ok()?;
            in_json("token", &mut document, visit);
            document.to_string()
        }
        b'<' => in_xml(text, visit),
        _ if text.contains(char::is_whitespace) && !text.contains('&') => return None,
        _ if text.trim_end_matches('=').contains('=') => in_form(text, visit),
        _ => visit("token", text)?,
    };
    has_changed.then(|| new.into())
}

/// The first value of the field `name`.
pub(super) fn field(body: &[u8], name: &str) -> Option<String> {
    let mut found = None;
    replace_fields(body, &mut |key, value| {
        found = found.take().or_else(|| (key == name).then(|| value.into()));
        None
    });
    found
}

/// The parser limits the depth.
fn in_json(name: &str, value: &mut Value, visit: Visit) {
    match value {
        Value::String(text) => {
            if let Some(new) = visit(name, text) {
                *text = new;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|it| in_json(name, it, visit)),
        Value::Object(fields) => fields
            .iter_mut()
            .for_each(|(key, it)| in_json(key, it, visit)),
        _ => {}
    }
}

/// Takes the text after each opening tag for a field. Keys and tokens need no escapes.
fn in_xml(text: &str, visit: Visit) -> String {
    let mut replace = |piece: &str| {
        let (tag, value) = piece.split_once('>').filter(|_| !piece.starts_with('/'))?;
        let name = tag.split_whitespace().next()?.rsplit(':').next()?;
        let value = Some(value.trim()).filter(|value| !value.is_empty())?;
        Some(format!("{tag}>{}", visit(name, value)?))
    };
    let pieces = text.split('<');
    let pieces = pieces.map(|piece| replace(piece).unwrap_or_else(|| piece.into()));
    pieces.collect::<Vec<_>>().join("<")
}

fn in_form(text: &str, visit: Visit) -> String {
    let mut replace = |pair: &str| {
        let (name, value) = form_urlencoded::parse(pair.as_bytes()).next()?;
        let mut new = form_urlencoded::Serializer::new(String::new());
        Some(new.append_pair(&name, &visit(&name, &value)?).finish())
    };
    let pairs = text.split('&');
    let pairs = pairs.map(|pair| replace(pair).unwrap_or_else(|| pair.into()));
    pairs.collect::<Vec<_>>().join("&")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_replaced_in_each_format_and_the_rest_is_kept() {
        for (before, after) in [
            (
                r#"{"a":[{"\u0074oken":"x/y"}],"b":1}"#,
                r#"{"a":[{"token":"new"}],"b":1}"#,
            ),
            (
                "<a><n:token k='v'> x/y </n:token><b>1</b></a>",
                "<a><n:token k='v'>new</n:token><b>1</b></a>",
            ),
            ("b=1+2&%74oken=x%2Fy", "b=1+2&token=new"),
            ("x/y\n", "new"),
        ] {
            let mut visit =
                |name: &str, value: &str| ((name, value) == ("token", "x/y")).then(|| "new".into());
            let replaced = replace_fields(before.as_bytes(), &mut visit);
            assert_eq!(replaced.as_deref(), Some(after.as_bytes()));
            assert_eq!(replace_fields(before.as_bytes(), &mut |_, _| None), None);
        }
    }
}
