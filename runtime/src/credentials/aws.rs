//! Finds AWS keys: in variables, in a profile, or in what a `credential_process` prints.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use egressd_policy::AwsSource;
use egressd_proxy::{AwsKeys, Secret};
use egressd_sandbox_launch::Variables;
use serde_json::Value;

use super::reading::Surroundings;
use super::source::{Obtained, time_until};

pub(super) fn find(source: &AwsSource, around: &Surroundings) -> Result<Option<Obtained>> {
    if !source.command.is_empty() {
        return around
            .command(&source.command)?
            .as_deref()
            .map(parse)
            .transpose();
    }
    let variables = &around.variables;
    let Some(name) = profile_name(source, variables) else {
        return fixed(|name| around.variable(&name.to_uppercase()).ok().flatten()).transpose();
    };
    let profile = profile(name, variables);
    ensure!(!profile.is_empty(), "there is no AWS profile {name:?}");
    if let Some(keys) = fixed(|key| profile.get(key).cloned())
        && !profile.contains_key("role_arn")
    {
        return keys.map(Some);
    }
    // Roles and single sign-on are the CLI's business.
    let printed = match profile.get("credential_process") {
        Some(line) if !profile.contains_key("role_arn") => around.command(&["/bin/sh", "-c", line]),
        _ => around.command(&["aws", "configure", "export-credentials", "--profile", name]),
    };
    let printed = printed.with_context(|| format!("the profile {name:?} has no fixed keys"))?;
    printed.as_deref().map(parse).transpose()
}

/// As in the SDKs, keys in variables come before AWS_PROFILE.
pub(super) fn profile_name<'a>(source: &'a AwsSource, variables: &'a Variables) -> Option<&'a str> {
    let given = |name| variables.text(name).filter(|value| !value.is_empty());
    let chosen = given("AWS_PROFILE").filter(|_| given("AWS_ACCESS_KEY_ID").is_none());
    source.profile.as_deref().or(chosen)
}

/// The region that a sandbox cannot read from the hidden settings, or else the only one listed.
pub(super) fn region(source: &AwsSource, variables: &Variables) -> Option<String> {
    let name = profile_name(source, variables).unwrap_or("default");
    let usual = profile(name, variables).remove("region");
    match source.regions.as_deref() {
        Some([only]) => Some(only.clone()),
        _ => usual,
    }
}

fn fixed(get: impl Fn(&str) -> Option<String>) -> Option<Result<Obtained>> {
    let (key_id, secret_key) = get("aws_access_key_id").zip(get("aws_secret_access_key"))?;
    Some(keys(key_id, secret_key, get("aws_session_token"), None))
}

/// Reads a `credential_process`'s JSON, or the reply of `aws sts assume-role`.
pub(super) fn parse(text: &str) -> Result<Obtained> {
    let shape = "it is not JSON with AccessKeyId and SecretAccessKey";
    let document: Value = serde_json::from_str(text).ok().context(shape)?;
    let fields = document.get("Credentials").unwrap_or(&document);
    let get = |key: &str| {
        fields[key]
            .as_str()
            .filter(|it| !it.is_empty())
            .map(String::from)
    };
    let (key_id, secret_key) = get("AccessKeyId")
        .zip(get("SecretAccessKey"))
        .context(shape)?;
    keys(key_id, secret_key, get("SessionToken"), get("Expiration"))
}

fn keys(
    key_id: String,
    secret_key: String,
    session_token: Option<String>,
    expiry: Option<String>,
) -> Result<Obtained> {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"/,".contains(&byte);
    ensure!(key_id.bytes().all(is_allowed), "its key id is not one word");
    Ok(Obtained {
        lifetime: expiry.as_deref().map(time_until).transpose()?,
        secret: Secret::Aws(AwsKeys {
            key_id,
            secret_key,
            session_token,
        }),
    })
}

/// A profile's settings from both of the CLI's files.
fn profile(name: &str, variables: &Variables) -> HashMap<String, String> {
    let mut settings = HashMap::new();
    for (variable, file, prefix) in [
        ("AWS_CONFIG_FILE", ".aws/config", "profile "),
        ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials", ""),
    ] {
        let path = variables.get(variable).map(PathBuf::from);
        let path = path.or_else(|| Some(variables.home()?.join(file)));
        let text = path
            .filter(|it| it.is_file())
            .and_then(|it| std::fs::read(it).ok());
        let text = String::from_utf8_lossy(text.as_deref().unwrap_or_default());
        let mut is_inside = false;
        for line in text.trim_start_matches('\u{FEFF}').lines().map(str::trim) {
            if let Some((section, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
                let section = section.trim();
                let named = section
                    .strip_prefix(prefix)
                    .map(|it| it.trim().trim_matches('"'));
                is_inside = named == Some(name) || section == "default" && name == section;
            } else if let Some((key, value)) = line.split_once('=').filter(|_| is_inside) {
                settings.insert(key.trim().to_lowercase(), value.trim().to_owned());
            }
        }
    }
    settings.retain(|key, value| !key.starts_with(['#', ';']) && !value.is_empty());
    settings
}
