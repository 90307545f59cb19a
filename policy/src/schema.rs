//! The JSON Schema of a policy, made by the parser itself, so that the two cannot differ.
//!
//! The parser is handed documents with a probe in one place, and the reader notes what it is asked
//! to find there: these keys, a list, one of these words.

use serde_json::{Map, Value as Json, json};

use crate::loader::Assembly;
use crate::reading::{Asked, Node, PROBE, Reader, Shelf, Value};

/// Stands for any key that the user chooses.
const ANY_KEY: &str = "any";

/// Lines of `key.path: text`, in which the path is the end of the key's full one.
const DESCRIPTIONS: &str = include_str!("../descriptions.txt");

/// A JSON Schema (draft 7) of the policy file, for editors.
pub fn json_schema() -> Json {
    let mut schema = describe(&mut Vec::new());
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "egressd policy".into();
    schema
}

fn ask_parser(path: &[&'static str]) -> Vec<Asked> {
    let (mut objections, mut shelf) = (Vec::new(), Shelf::default());
    for value in [Value::Text(ANY_KEY.into()), Value::Map(Vec::new())] {
        let document = path
            .iter()
            .rev()
            .fold(Node { value, span: PROBE }, |inner, &key| {
                let key = Node {
                    value: Value::Text(key.into()),
                    span: 0..0,
                };
                Node {
                    value: Value::Map(vec![(key, inner)]),
                    span: 0..0,
                }
            });
        Assembly::default().read(&document, &mut Reader::new(&mut objections, &mut shelf));
    }
    let mut distinct = Vec::new();
    for asked in shelf.asked.into_inner() {
        if !distinct.contains(&asked) {
            distinct.push(asked);
        }
    }
    distinct
}

fn describe(path: &mut Vec<&'static str>) -> Json {
    let asked = ask_parser(path);
    let has_words = asked.iter().any(|asked| matches!(asked, Asked::Word(_)));
    let mut forms = Vec::new();
    for question in &asked {
        forms.push(match question {
            Asked::Keys(keys) => object(path, keys, &asked),
            Asked::ChosenKeys => {
                json!({"type": ["object", "null"], "additionalProperties": describe_key(path, ANY_KEY)})
            }
            Asked::Word(words) => json!({"enum": words.iter().flat_map(|word| spellings(word)).collect::<Vec<_>>()}),
            Asked::Text if !has_words => json!({"type": ["string", "number", "boolean"]}),
            _ => continue,
        });
    }
    if asked.contains(&Asked::List) {
        forms.push(json!({"type": "null"}));
        forms.push(json!({"type": "array", "items": {"anyOf": forms}}));
    }
    match <[Json; 1]>::try_from(forms) {
        Ok([only]) => only,
        Err(forms) if forms.is_empty() => json!({}),
        Err(forms) => json!({"anyOf": forms}),
    }
}

fn object(path: &mut Vec<&'static str>, keys: &[&'static str], asked: &[Asked]) -> Json {
    let properties: Map<_, _> = keys
        .iter()
        .map(|&key| (key.to_owned(), describe_key(path, key)))
        .collect();
    let is_required = |key: &&&str| asked.contains(&Asked::Required((**key).to_owned()));
    let required: Vec<_> = keys.iter().filter(is_required).collect();
    let mut schema = json!({"type": ["object", "null"], "properties": properties, "additionalProperties": false});
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    schema
}

fn describe_key(path: &mut Vec<&'static str>, key: &'static str) -> Json {
    path.push(key);
    let mut schema = describe(path);
    let dotted = format!(".{}", path.join("."));
    let described = DESCRIPTIONS
        .lines()
        .filter_map(|line| line.split_once(": "));
    let fitting = described.filter(|(end, _)| dotted.ends_with(&format!(".{end}")));
    if let Some((_, text)) = fitting.max_by_key(|(end, _)| end.len()) {
        schema["description"] = text.into();
    }
    path.pop();
    schema
}

/// Editors read some plain words of YAML as booleans or numbers.
fn spellings(word: &str) -> Vec<Json> {
    match (word, word.parse::<u64>()) {
        ("off", _) => vec![word.into(), "no".into(), false.into()],
        ("true" | "false", _) => vec![(word == "true").into()],
        (_, Ok(number)) => vec![number.into(), word.into()],
        _ => vec![word.into()],
    }
}
