//! The values in a call's arguments, as rules see them.

use std::borrow::Cow;
use std::rc::Rc;

use egressd_policy::{Decision, McpSettings, ToolArgument, fold_name};

use crate::json::Json;

/// A value, and the key that is nearest above it.
pub(crate) struct Leaf<'a> {
    pub(crate) key: Cow<'a, str>,
    pub(crate) argument: ToolArgument<'a>,
}

/// What the policy's `mcp` section alone says of a call. The error completes "the arguments …".
pub fn decide_call<'p>(
    rules: &'p McpSettings,
    server: &str,
    tool: &str,
    arguments: &str,
) -> Result<Decision<'p>, &'static str> {
    let json = Json::parse(arguments).ok().filter(Json::is_object);
    let json = json.ok_or("are not one JSON object with distinct keys")?;
    let values: Vec<_> = leaves(&json)
        .into_iter()
        .map(|leaf| leaf.argument)
        .collect();
    Ok(rules.decide(server, tool, &values))
}

pub(crate) fn leaves<'a>(arguments: &'a Json) -> Vec<Leaf<'a>> {
    let mut leaves = Vec::new();
    for (name, value) in arguments.members() {
        let folded: Rc<str> = fold_name(name).into();
        walk(name, value, &mut |key, text, is_inferred| {
            let argument = ToolArgument {
                name,
                folded_name: folded.clone(),
                text,
                is_inferred,
            };
            let key = key.into();
            leaves.push(Leaf { key, argument });
        });
        // The Python SDK parses a string where the tool takes a list or an object.
        if let Some(text) = value.string()
            && text.trim_start().starts_with(['[', '{'])
            && let Ok(inner) = Json::parse(&text)
        {
            walk(name, &inner, &mut |key, text, _| {
                let argument = ToolArgument {
                    name,
                    folded_name: folded.clone(),
                    text: text.into_owned().into(),
                    is_inferred: true,
                };
                let key = shortened(key).to_owned().into();
                leaves.push(Leaf { key, argument });
            });
        }
    }
    leaves
}

/// A key is copied for each value below it, and only its last words matter.
fn shortened(key: &str) -> &str {
    const KEPT_BYTES: usize = 32;
    &key[key.ceil_char_boundary(key.len().saturating_sub(KEPT_BYTES))..]
}

/// The key, the text, and whether that was put together here.
type Visit<'v, 'a> = &'v mut dyn FnMut(&'a str, Cow<'a, str>, bool);

fn walk<'a>(key: &'a str, value: &'a Json, visit: Visit<'_, 'a>) {
    if let Some(items) = value.items() {
        items.iter().for_each(|item| walk(key, item, visit));
        // A list of words is often a command line.
        let words: Vec<_> = items.iter().filter_map(Json::string).collect();
        if words.len() > 1 {
            visit("text", words.join(" ").into(), true);
        }
    } else if value.is_object() {
        for (key, member) in value.members() {
            walk(key, member, visit);
        }
    } else {
        visit(
            shortened(key),
            value.string().unwrap_or(value.raw.into()),
            false,
        );
    }
}
