//! Splits the operator's keys into what the app may hold and what only `egress` may.

pub(crate) mod placeholder;
mod token;

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use config::logins::holds;
use config::{Variables, trust};
use model::spec::{InstanceName, Spec, Token, VariableName};
use report::{Hint, events};
use wire::Secret;
use wire::egress::{Interception, Key};

/// A shorter value is likely to turn up in unrelated text by chance.
const MASKABLE_BYTES: usize = 8;

#[derive(Debug)]
pub(crate) struct Issued {
    /// For every service: placeholders, tokens, and where to find the roots to trust.
    pub(crate) env: BTreeMap<String, Secret>,
    /// The same tokens, by forward.
    pub(crate) tokens: BTreeMap<String, Secret>,
    pub(crate) interception: Option<Interception>,
    pub(crate) published_files: BTreeMap<String, String>,
}

/// A new one for each of the spec's secrets.
pub(crate) fn placeholders(spec: &Spec, variables: &Variables) -> BTreeMap<VariableName, String> {
    let new = |name: &VariableName| {
        let key = variables.key(spec, name);
        (name.clone(), placeholder::new(key.as_ref().map_or("", Secret::expose)))
    };
    spec.secrets.keys().map(new).collect()
}

/// `deadline` is in Unix seconds. `placeholders` has one for each of `spec.secrets`.
pub(crate) fn issue(
    spec: &Spec,
    name: &InstanceName,
    deadline: u64,
    placeholders: &BTreeMap<VariableName, String>,
    variables: &Variables,
) -> Result<Issued> {
    let mut env = BTreeMap::new();
    let mut keys = Vec::new();
    for (variable, hosts) in &spec.secrets {
        let value = outside_value(spec, variable, variables)?;
        ensure!(
            !value.expose().contains(char::is_control),
            "{variable} holds a line break or control character, so it cannot go in a header"
        );
        if value.expose().len() < MASKABLE_BYTES {
            events::warn(format!(
                "{variable} is under {MASKABLE_BYTES} bytes, so ordinary text in its hosts' \
                 answers may be masked as the key"
            ));
        }
        let placeholder = placeholders.get(variable);
        let placeholder = placeholder.with_context(|| format!("{variable} has no placeholder"))?;
        env.insert(variable.to_string(), Secret::new(placeholder));
        let hosts = hosts.iter().map(ToString::to_string).collect();
        let headers = spec.secret_headers.get(variable).into_iter().flatten().cloned().collect();
        keys.push(Key { placeholder: placeholder.clone(), value, hosts, headers });
    }

    let tokens = tokens(spec, name, deadline, variables)?;
    for (forward, token) in token_grants(spec) {
        if variables
            .get(token.key.as_str())
            .is_some_and(|key| key.value.expose().len() < token::SOUND_KEY_BYTES)
        {
            events::warn(format!(
                "{} is under {} bytes, so the app might guess it from its token",
                token.key,
                token::SOUND_KEY_BYTES
            ));
        }
        ensure!(
            env.insert(token.env.to_string(), tokens[forward].clone()).is_none()
                && !spec.pass_env.contains(&token.env),
            "forwards.{forward}: {} is already a secret, another token or in `pass_env`",
            token.env
        );
    }

    let mut published_files = BTreeMap::new();
    if spec.has_own_roots() {
        published_files = trust::files(spec.extra_ca.as_deref().unwrap_or_default());
        env.extend(trust::variables());
    }
    let rules = spec
        .rules
        .iter()
        .map(|(host, rules)| (host.to_string(), rules.iter().map(ToString::to_string).collect()));
    let interception = spec.intercepted_hosts().next().map(|_| Interception {
        keys,
        rules: rules.collect(),
        extra_ca: spec.extra_ca.clone(),
    });
    Ok(Issued { env, tokens, interception, published_files })
}

/// By forward, a token that lasts until `deadline`.
pub(crate) fn tokens(
    spec: &Spec,
    name: &InstanceName,
    deadline: u64,
    variables: &Variables,
) -> Result<BTreeMap<String, Secret>> {
    let sign = |(forward, token): (&str, &Token)| {
        let key = outside_value(spec, &token.key, variables)?;
        Ok((forward.to_owned(), token::sign(&key, name.as_str(), forward, deadline)))
    };
    token_grants(spec).map(sign).collect()
}

/// With the name of each one's forward.
fn token_grants(spec: &Spec) -> impl Iterator<Item = (&str, &Token)> {
    spec.forwards.iter().filter_map(|(name, to)| Some((name.as_str(), to.token.as_ref()?)))
}

/// The value of a variable that the app must never see.
fn outside_value(spec: &Spec, name: &VariableName, variables: &Variables) -> Result<Secret> {
    let value = variables.require(&spec.variable_of(name))?;
    if value.expose().trim().is_empty() {
        return Err(anyhow!("{name} is empty").hint(format!("give {name} a value")));
    }
    let passed = spec.pass_env.iter().filter_map(|other| {
        Some((other.as_str(), variables.get(other.as_str())?.value.expose().to_owned()))
    });
    let written = spec.services.iter().flat_map(|service| &service.env);
    let written =
        written.filter_map(|(other, text)| Some((other.as_str(), text.literal()?.to_owned())));
    if let Some((other, _)) = passed.chain(written).find(|(_, text)| holds(text, &value)) {
        let error = anyhow!("the app's variable {other} would hold the real value of {name}");
        return Err(error.hint(format!("take {other} out of `pass_env` and `env`")));
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use model::spec::Forward;

    use super::*;

    const KEY: &str = "sk-0123456789abcdef0123456789abcdef";

    fn with_secret() -> Spec {
        let mut spec = Spec::instance(Vec::new());
        let hosts = BTreeSet::from(["api.example.com".parse().unwrap()]);
        spec.secrets.insert("T_KEY".parse().unwrap(), hosts);
        spec
    }

    fn with_token(mut spec: Spec, env: &str) -> Spec {
        let token = Token { env: env.parse().unwrap(), key: "T_KEY".parse().unwrap() };
        let forward = Forward { host: None, port: 4208, token: Some(token) };
        spec.forwards.insert("api".parse().unwrap(), forward);
        spec
    }

    fn issued(spec: &Spec, dotenv: &str) -> Result<Issued> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, dotenv).unwrap();
        let variables = Variables::with_file(file.path())?;
        issue(spec, &"a".parse()?, 1, &placeholders(spec, &variables), &variables)
    }

    #[test]
    fn the_real_value_is_only_in_what_egress_gets() {
        let issued = issued(&with_token(with_secret(), "T_JWT"), &format!("T_KEY={KEY}")).unwrap();
        assert!(!format!("{issued:?}").contains(KEY));
        assert!(issued.env.values().all(|value| !value.expose().contains(KEY)));
        let key = &issued.interception.unwrap().keys[0];
        assert_eq!(key.value.expose(), KEY);
        assert_eq!(key.placeholder, issued.env["T_KEY"].expose());
    }

    #[test]
    fn trust_is_changed_only_for_keys_or_extra_roots() {
        let mut spec = Spec::instance(Vec::new());
        let plain = issued(&spec, "").unwrap();
        assert!(plain.env.is_empty() && plain.published_files.is_empty());

        spec.extra_ca = Some("the company's root\n".to_owned());
        let company = issued(&spec, "").unwrap();
        assert!(company.interception.is_none() && company.env.contains_key("SSL_CERT_FILE"));
        for path in company.env.values() {
            let (_, file) = path.expose().rsplit_once('/').unwrap();
            let text = &company.published_files[file];
            assert!(text.ends_with("the company's root\n") || text.contains("/ca-bundle.pem"));
        }
    }

    #[test]
    fn a_key_that_could_not_work_or_would_get_in_is_refused_without_being_shown() {
        let mut also_passed = with_secret();
        also_passed.pass_env.insert("T_URL".parse().unwrap());
        for (spec, dotenv, expected) in [
            (with_secret(), String::new(), "T_KEY is not set"),
            (with_secret(), "T_KEY=".to_owned(), "T_KEY is empty"),
            (with_secret(), format!("T_KEY=\"{KEY}\nx\""), "line break"),
            (also_passed, format!("T_KEY={KEY}\nT_URL=https://{KEY}@a"), "T_URL would hold"),
            (with_token(with_secret(), "T_KEY"), format!("T_KEY={KEY}"), "already a secret"),
        ] {
            let message = report::error::render(&issued(&spec, &dotenv).unwrap_err());
            assert!(message.contains(expected) && !message.contains(KEY), "{message}");
        }
    }
}
