//! The JSON Schema and the reader are derived from the same structs, and must agree.

use egressd_policy::{Loader, json_schema};
use serde_json::Value;

/// Calls `visit` with the path and the schema of each key.
fn walk(schema: &Value, path: &[&str], visit: &mut impl FnMut(&[&str], &Value)) {
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        let path = [path, &[key]].concat();
        visit(&path, inner);
        walk(inner, &path, visit);
    }
    for form in schema["anyOf"].as_array().into_iter().flatten() {
        walk(form, path, visit);
    }
    if schema["additionalProperties"].is_object() {
        walk(
            &schema["additionalProperties"],
            &[path, &["any"]].concat(),
            visit,
        );
    }
}

#[test]
fn every_key_of_the_schema_is_described_and_known_to_the_reader() {
    let mut count = 0;
    walk(&json_schema(), &[], &mut |path, schema| {
        count += 1;
        assert!(
            schema["description"].is_string(),
            "{path:?} has no doc comment"
        );
        let yaml =
            (path.iter().rev()).fold("~".to_owned(), |inner, key| format!("{{{key}: {inner}}}"));
        if let Err(errors) = Loader::new().file("policy.yaml", yaml).load() {
            assert!(!errors.to_string().contains("unknown key"), "{errors}");
        }
    });
    assert!(count > 200, "{count}");
}

#[test]
fn every_mapping_of_the_schema_refuses_unknown_keys() {
    walk(&json_schema(), &[], &mut |path, schema| {
        let forms = schema["anyOf"].as_array().into_iter().flatten();
        for form in forms
            .chain([schema])
            .filter(|form| form["properties"].is_object())
        {
            assert_eq!(form["additionalProperties"], false, "{path:?}");
        }
    });
}
