//! The JSON Schema of a policy. schemars derives it from the structs that are read and from their
//! doc comments, and the transforms here add the spellings that the reader accepts beyond those.

use schemars::generate::SchemaSettings;
use schemars::transform::transform_subschemas;
use schemars::{Schema, json_schema};
use serde_json::{Value, json};

use crate::parse::Mapping;
use crate::policy::Policy;

/// A JSON Schema (draft 7) of the policy file, for editors.
pub fn json_schema() -> Value {
    let mut settings = SchemaSettings::draft07().with_transform(lenient);
    settings.inline_subschemas = true;
    let schema = settings.into_generator().into_root_schema_for::<Policy>();
    let mut schema = schema.to_value();
    schema["title"] = "egressd policy".into();
    schema["description"] = "What an agent may reach, read and run.".into();
    let sections = &mut schema["properties"];
    for &key in crate::clients::POLICY_KEYS {
        for owner in ["clients", "roles"] {
            sections[owner]["additionalProperties"]["properties"][key] = sections[key].clone();
        }
    }
    schema
}

/// Every struct that derives `FromYaml` takes this transform.
pub(crate) fn mapping<T: Mapping>(schema: &mut Schema) {
    schema.insert("additionalProperties".into(), false.into());
    schema.insert("required".into(), json!(T::REQUIRED));
    if T::SHORTHAND.is_some() {
        add_alternative(schema, json!({"type": "string"}));
    }
}

/// For a section that may also be `true` or `false`.
pub(crate) fn or_switch(schema: &mut Schema) {
    add_alternative(schema, json!({"type": "boolean"}));
}

fn add_alternative(schema: &mut Schema, other: Value) {
    let description = schema.remove("description");
    *schema = json_schema!({"anyOf": [schema, other]});
    (schema.ensure_object()).extend(description.map(|text| ("description".into(), text)));
}

/// A lone value is a list of one, a section may be empty, and any scalar is read as text.
fn lenient(schema: &mut Schema) {
    transform_subschemas(&mut lenient, schema);
    let Some(fields) = schema.as_object_mut() else {
        return;
    };
    fields.retain(|key, _| !matches!(&**key, "format" | "minimum" | "maximum" | "uniqueItems"));
    let kind = fields.remove("type").unwrap_or_default();
    if let Some(Value::Array(words)) = fields.get_mut("enum") {
        words.retain(|word| !word.is_null());
        if words.contains(&"off".into()) {
            words.extend(["no".into(), false.into()]);
        }
        return;
    }
    // The type of an `Option` is a list that ends in "null".
    match kind.get(0).unwrap_or(&kind).as_str() {
        None => {}
        Some("null") => fields.extend([("type".into(), kind)]),
        Some("object") => fields.extend([("type".into(), json!(["object", "null"]))]),
        Some("boolean") => fields.extend([(
            "enum".into(),
            json!([true, false, "yes", "no", "on", "off"]),
        )]),
        Some("array") => {
            let item = fields.remove("items").unwrap_or(true.into());
            let list =
                json!({"type": ["array", "null"], "items": {"anyOf": [item, {"type": "null"}]}});
            fields.insert("anyOf".into(), json!([item, list]));
        }
        Some(_) => fields.extend([("type".into(), json!(["string", "number", "boolean"]))]),
    }
}
