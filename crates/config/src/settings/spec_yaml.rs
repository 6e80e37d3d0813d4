//! A spec as a `sandbox.yaml` that gives the same spec again, for `manage config`.

use std::collections::BTreeSet;

use anyhow::Result;
use egress_policy::Hostname;
use model::spec::{BuildNetwork, Image, Service, Spec};
use serde_json::{Map, Value, json};

use super::spec_json;

/// The keys of a service that a settings file has. A stack's others are its Compose file's.
const OF_A_SERVICE: [&str; 3] = ["user", "persist", "writable"];

/// What no key can say stands in comments.
pub fn of(spec: &Spec) -> Result<String> {
    let mut all = spec_json::of(spec);
    let mut notes = Map::new();
    notes.insert("--port".to_owned(), all["host_port"].take());
    notes.insert("manage agent".to_owned(), all["agent"].take());
    if spec.upstream_proxy.as_ref().is_some_and(|proxy| proxy.credentials_in.is_some()) {
        notes.insert("upstream_proxy".to_owned(), "its login is not shown".into());
    }
    all["limits"]["cpus"] = json!(spec.limits.cpus);
    let mounts = spec.mounts.iter().map(
        |mount| json!({"from": mount.from.to_string_lossy().replace('$', "$$"), "to": mount.to}),
    );
    all["mounts"] = mounts.collect();
    all["egress"] = typed(&spec.egress);
    for (name, hosts) in &spec.secrets {
        all["secrets"][name.as_str()]["hosts"] = typed(hosts);
    }
    all["rules"] =
        spec.rules.iter().map(|(host, rules)| (with_a_dot(host), json!(rules))).collect();

    let reach = match &spec.build_network {
        BuildNetwork::Listed(hosts) => Some(("egress", typed(hosts))),
        _ => spec_json::build_network(spec),
    };
    let described = spec.services.iter().map(|it| (it.name.to_string(), spec_json::service(it)));
    let mut described = Map::from_iter(described.map(|(name, keys)| (name, json!(keys))));
    for key in described.values().flat_map(Value::as_object).flat_map(Map::keys) {
        all[key] = Value::Null;
    }
    match &spec.services[..] {
        [app] if spec.compose_files.is_empty() => {
            let mut keys = described[app.name.as_str()].take();
            all["services"] = json!({"app": {"user": keys["user"].take()}});
            for key in ["image", "build", "command", "port", "env", "persist", "writable"] {
                all[key] = keys[key].take();
            }
            if let Some(install) = spec.agent.as_ref().and_then(|it| it.install.as_ref()) {
                all["build"]["args"] = json!(install.args);
            }
            if matches!(app.image, Image::Build(_)) || spec.agent.is_some() {
                reach.into_iter().for_each(|(key, value)| all["build"][key] = value);
            }
        }
        services => {
            all["compose"] = json!(spec.compose_files);
            all["build"] = Map::from_iter(reach.map(|(key, value)| (key.into(), value))).into();
            all["pass_dotenv"] = json!(spec.dotenv.as_ref().map(|_| true));
            all["env"] = common_variables(services);
            all["services"] = Value::Null;
            for (name, keys) in &described {
                OF_A_SERVICE.iter().for_each(|key| all["services"][name][key] = keys[key].clone());
            }
            notes.insert("services".to_owned(), described.into());
        }
    }

    let mut text = serde_yaml::to_string(&less_the_empty(all, "").unwrap_or_default())?;
    if let Some(notes) = less_the_empty(notes.into(), "") {
        text.push_str("\n# Beside these settings, it has:\n");
        let notes = serde_yaml::to_string(&notes)?;
        // YAML ends a line, and so a comment, at each of these.
        let lines = notes.split_terminator(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']);
        text.extend(lines.map(|line| format!("# {line}\n")));
    }
    Ok(text)
}

fn typed(hosts: &BTreeSet<Hostname>) -> Value {
    hosts.iter().map(with_a_dot).collect()
}

/// A word without one is refused, as it may be meant otherwise.
fn with_a_dot(host: &Hostname) -> String {
    if host.as_str().contains('.') { host.to_string() } else { format!("{host}.") }
}

/// Those that every service has alike, as a settings file's `env` would give them.
fn common_variables(services: &[Service]) -> Value {
    let first = services.iter().take(1).flat_map(|service| &service.env);
    let common =
        first.filter(|(name, text)| services.iter().all(|it| it.env.get(*name) == Some(text)));
    let literal = common.filter_map(|(name, text)| Some((name.clone(), text.literal()?.into())));
    Value::Object(literal.filter(|(name, _)| crate::variables::is_settable(name)).collect())
}

/// An empty list of hosts stays: for a build it means none, and no list means any.
fn less_the_empty(value: Value, key: &str) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Array(items) if items.is_empty() && key != "egress" => None,
        Value::Object(fields) => {
            let kept = fields
                .into_iter()
                .filter_map(|(key, value)| less_the_empty(value, &key).map(|value| (key, value)));
            Some(Map::from_iter(kept)).filter(|kept| !kept.is_empty()).map(Value::Object)
        }
        other => Some(other),
    }
}
