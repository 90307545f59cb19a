//! Turns the policy's `dlp` section into an engine, and judges that section when it is loaded.

use anyhow::{Result, bail};
use egressd_dlp::{Builder, Conditions, Engine, Fingerprint, Pii, Rule, RuleError};
use egressd_policy::{DlpRule, DlpSettings, Policy, RawDiagnostic};

/// The policy's rules, with the exemptions that hold everywhere. Those with `hosts` are the
/// proxy's to apply.
pub fn from_policy(policy: &Policy) -> Result<Engine> {
    match configure(policy.dlp()) {
        (builder, errors) if errors.is_empty() => Ok(builder.build()),
        _ => bail!("the policy's `dlp` section has mistakes; `egressd policy check` shows them"),
    }
}

/// What is wrong with the section, for the policy loader to show at its lines.
pub fn check(settings: &DlpSettings) -> Vec<RawDiagnostic> {
    configure(settings).1
}

fn configure(settings: &DlpSettings) -> (Builder, Vec<RawDiagnostic>) {
    let mut builder = Engine::builder();
    let mut errors = Vec::new();
    for rule in &settings.rules {
        add_rule(&mut builder, rule, &mut errors);
    }
    for name in &settings.pii {
        let kinds: Vec<&str> = Pii::ALL.iter().map(|kind| kind.rule().id()).collect();
        match kinds.iter().position(|kind| *kind == name.as_str()) {
            Some(index) => _ = builder.pii(Pii::ALL[index]),
            None => errors.push(name.error_unknown("kind of personal data", &kinds)),
        }
    }
    for exemption in &settings.exempt {
        if let Some(rule) = &exemption.rule {
            let mut ids: Vec<&str> = Rule::builtin().map(Rule::id).collect();
            ids.extend(settings.rules.iter().map(|rule| rule.id.as_str()));
            if !ids.contains(&rule.as_str()) {
                errors.push(rule.error_unknown("rule", &ids));
            }
        }
        let fingerprint = exemption.fingerprint.as_ref().and_then(|text| {
            let parsed = text.as_str().parse::<Fingerprint>();
            parsed
                .map_err(|error| errors.push(text.error(error.to_string(), None)))
                .ok()
        });
        match (&exemption.hosts, &exemption.rule, fingerprint) {
            (None, Some(rule), Some(value)) => _ = builder.exempt_under(rule.as_str(), value),
            (None, Some(rule), None) => _ = builder.exempt_rule(rule.as_str()),
            (None, None, Some(value)) => _ = builder.exempt(value),
            _ => {}
        }
    }
    (builder, errors)
}

fn add_rule(builder: &mut Builder, rule: &DlpRule, errors: &mut Vec<RawDiagnostic>) {
    let mut conditions = Conditions::default();
    if let Some(bits) = rule.entropy {
        conditions.entropy_above(bits);
    }
    for regex in &rule.ignore {
        let error = conditions.ignore_secret(regex.as_str()).err();
        errors.extend(error.map(|error| regex.error(error.to_string(), None)));
    }
    for regex in &rule.ignore_match {
        let error = conditions.ignore_match(regex.as_str()).err();
        errors.extend(error.map(|error| regex.error(error.to_string(), None)));
    }
    let keywords: Vec<&str> = rule.keywords.iter().map(|word| word.as_str()).collect();
    if let Err(error) =
        builder.rule_with(rule.id.as_str(), &keywords, rule.regex.as_str(), conditions)
    {
        let culprit = match error {
            RuleError::Regex(_) | RuleError::MatchesEmpty => &rule.regex,
            _ => &rule.id,
        };
        errors.push(culprit.error(error.to_string(), None));
    }
}
