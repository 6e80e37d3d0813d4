//! Which variables the app has, and which values it must not have. No value is ever shown.

use std::collections::BTreeSet;

use config::logins::holds;
use model::spec::Service;
use report::text::listed;
use serde_json::Value;
use wire::Secret;
use wire::layout::CONTROL_DIR;
use workspace::Exposure;

use crate::verify::evidence::{AppEvidence, Evidence};
use crate::verify::findings::{Findings, Grade};

/// For the supervisor alone.
const OURS: [&str; 3] = [wire::disk::VARIABLE, wire::gvisor::VARIABLE, wire::pod::VARIABLE];
const KEY_WORDS: [&str; 7] = ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PAT", "CREDENTIALS"];

pub(super) fn names(
    evidence: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    let spec = evidence.spec;
    let tokens = spec.tokens().map(|token| &token.env);
    let granted = spec.pass_env.iter().chain(spec.secrets.keys()).chain(tokens);
    let planned = app.planned.env.keys().map(String::as_str);
    let intended: BTreeSet<&str> = granted.map(|name| name.as_str()).chain(planned).collect();
    // An empty value carries nothing in, and the roots to trust are in our own volume.
    let is_stray = |(name, value): &(&str, &str)| {
        !intended.contains(name) && !value.is_empty() && !value.starts_with(CONTROL_DIR)
    };

    let declared = app.inspected.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let declared = declared.filter(|(name, _)| !OURS.contains(name));
    findings.forbid("not listed", declared.filter(is_stray).map(|(name, _)| name));
    let environment = &findings.need(&app.inside)?.environment;
    let actual = environment.iter().map(|(name, value)| (name.as_str(), value.expose()));
    findings.forbid("not listed", actual.filter(is_stray).map(|(name, _)| name));
    Some(format!(
        "the {} planned; from yours: {}",
        environment.len(),
        listed(handed_over(evidence, app))
    ))
}

/// The names whose real values the operator gives this app.
fn handed_over<'a>(evidence: &Evidence<'a>, app: &AppEvidence) -> BTreeSet<&'a str> {
    let spec = evidence.spec;
    let service = spec.services.iter().filter(|service| service.name == app.planned.name);
    let dotenv = service.flat_map(Service::dotenv_names).map(|it| it.name.as_str());
    spec.pass_env.iter().map(|name| name.as_str()).chain(dotenv).collect()
}

pub(super) fn secrets(
    evidence: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    let exposed = handed_over(evidence, app).into_iter().filter(|name| looks_like_a_key(name));
    findings.list(
        Grade::Warn,
        "any code in the app can read these, so consider `secrets`",
        exposed,
    );
    let workspace = app.workspace.as_ref().and_then(|it| findings.need(it));
    let workspace = workspace.map(|it| in_workspace(it, findings)).unwrap_or_default();
    if evidence.keys.is_empty() {
        return Some(format!("none are set{workspace}"));
    }

    let containers = evidence.ours.values().map(|part| &part.shown).chain([&app.inspected.shown]);
    for (name, value) in &evidence.keys {
        let Some(value) = value else {
            findings
                .add(Grade::Warn, format!("{name} is not set here, so its value was not sought"));
            continue;
        };
        let is_declared = containers.clone().any(|shown| is_in(shown, value));
        findings.require(!is_declared, format!("`docker inspect` shows the value of {name}"));
    }

    let inside = findings.need(&app.inside)?;
    for name in evidence.spec.secrets.keys() {
        let actual = inside.environment.get(name.as_str()).map(Secret::expose);
        let is_placeholder =
            evidence.placeholders.get(name).is_some_and(|it| Some(it.as_str()) == actual);
        findings.require(is_placeholder, format!("{name} does not hold its placeholder"));
    }
    for (name, value) in evidence.keys.iter().filter_map(|(name, it)| Some((name, it.as_ref()?))) {
        let texts = inside.environment.iter().chain(&inside.readable);
        let places = texts.filter(|(_, text)| text.expose().split('\0').any(|it| shows(it, value)));
        findings.forbid(&format!("the value of {name} is in"), places.map(|(place, _)| place));
    }
    if let count @ 1.. = inside.left_out {
        findings
            .add(Grade::Warn, format!("{count} of its processes' files were too much to search"));
    }
    let names = listed(evidence.keys.keys());
    Some(format!(
        "{names}: not in the app's variables or arguments, nor in `docker inspect`{workspace}"
    ))
}

fn in_workspace(exposure: &Exposure, findings: &mut Findings) -> String {
    findings.forbid("the workspace holds the value of", &exposure.secrets);
    findings.forbid("a login of yours is in the workspace's", &exposure.leaked);
    findings.list(Grade::Warn, "there is a login in the workspace's", &exposure.logins);
    let tracked = "the app can read what was committed or staged of these files with logins";
    findings.list(Grade::Warn, tracked, &exposure.tracked);
    findings.list(Grade::Warn, "too short to be sought in the workspace", &exposure.unsought);
    if let count @ 1.. = exposure.left_out {
        findings
            .add(Grade::Warn, format!("{count} of the workspace's files were too much to search"));
    }
    format!("; no login in the {} files of the workspace that could hold one", exposure.searched)
}

fn looks_like_a_key(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    name.split('_')
        .any(|word| KEY_WORDS.contains(&word) || word == "APIKEY" || word.ends_with("PASSWORD"))
}

fn is_in(json: &Value, value: &Secret) -> bool {
    match json {
        Value::String(text) => shows(text, value),
        Value::Array(items) => items.iter().any(|item| is_in(item, value)),
        Value::Object(fields) => fields.values().any(|field| is_in(field, value)),
        _ => false,
    }
}

/// A value too short to search for still counts where it is all that follows `NAME=`.
fn shows(text: &str, value: &Secret) -> bool {
    holds(text, value) || text.split_once('=').is_some_and(|(_, rest)| holds(rest, value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_looks_like_a_key_by_its_words() {
        for name in ["MODEL_API_KEY", "github_token", "PGPASSWORD", "GH_PAT", "APIKEY"] {
            assert!(looks_like_a_key(name), "{name}");
        }
        for name in ["PATH", "KEYBOARD", "MAX_TOKENS", "MODE"] {
            assert!(!looks_like_a_key(name), "{name}");
        }
    }

    #[test]
    fn a_value_is_found_however_json_would_escape_it() {
        let inspected = json!({"Config": {"Env": ["A=x \"quoted\"\\0123456789 y", "B=short"]}});
        assert!(is_in(&inspected, &Secret::new("\"quoted\"\\0123456789")));
        assert!(is_in(&inspected, &Secret::new("short")));
        assert!(!is_in(&inspected, &Secret::new("hor")));
    }
}
