//! Reads an image's configuration.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use model::plan::ImageDefaults;
use model::spec::{Healthcheck, Span, Text};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ImageConfig {
    user: Option<String>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    working_dir: Option<String>,
    env: Option<Vec<String>>,
    stop_signal: Option<String>,
    healthcheck: Option<HealthConfig>,
    exposed_ports: Option<BTreeMap<String, IgnoredAny>>,
    volumes: Option<BTreeMap<String, IgnoredAny>>,
}

/// Times are in nanoseconds.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HealthConfig {
    test: Option<Vec<String>>,
    timeout: Option<i64>,
    interval: Option<i64>,
    retries: Option<i64>,
    start_period: Option<i64>,
    start_interval: Option<i64>,
}

/// `config` is the object of that name in the image's JSON.
pub fn defaults(config: &Value) -> Result<ImageDefaults> {
    let config = Option::<ImageConfig>::deserialize(config);
    let config = config.context("the image's configuration is damaged")?.unwrap_or_default();
    let env = config.env.unwrap_or_default();
    let env = env.iter().filter_map(|entry| entry.split_once('='));
    let ports = config.exposed_ports.unwrap_or_default();
    let volumes = config.volumes.unwrap_or_default();
    let volumes = volumes
        .keys()
        .map(|path| path.parse().context("the image declares a VOLUME that cannot be given"));
    Ok(ImageDefaults {
        user: config.user.unwrap_or_default(),
        // An entrypoint of one empty word is how a Dockerfile clears its base's.
        entrypoint: config.entrypoint.filter(|words| *words != [""]).unwrap_or_default(),
        command: config.cmd.unwrap_or_default(),
        working_dir: config.working_dir.filter(|folder| !folder.is_empty()),
        env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        stop_signal: config.stop_signal.filter(|signal| !signal.is_empty()),
        healthcheck: config.healthcheck.map(healthcheck),
        exposed: ports
            .keys()
            .filter_map(|port| port.trim_end_matches("/tcp").parse().ok())
            .collect(),
        volumes: volumes.collect::<Result<_>>()?,
    })
}

/// An image may state timings alone, for the check that a service names.
fn healthcheck(config: HealthConfig) -> Healthcheck {
    let argv = |test: Vec<String>| {
        let (kind, words) = test.split_first()?;
        let shell: &[&str] = match kind.as_str() {
            "CMD" => &[],
            "CMD-SHELL" => &["/bin/sh", "-c"],
            _ => return None,
        };
        Some(shell.iter().copied().map(Text::from).chain(words.iter().map(Text::from)).collect())
    };
    // Zero leaves it to the default, and is no span.
    let span = |nanoseconds: Option<i64>| format!("{}ns", nanoseconds?).parse::<Span>().ok();
    Healthcheck {
        argv: config.test.and_then(argv),
        timeout: span(config.timeout),
        interval: span(config.interval),
        retries: config.retries.and_then(|count| count.try_into().ok()).filter(|it| *it > 0),
        start_period: span(config.start_period),
        start_interval: span(config.start_interval),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_health_check_keeps_its_timings_and_zero_is_none() {
        let stated = json!({
            "Test": ["CMD-SHELL", "true"], "Interval": 1_500_000_000, "Timeout": 0, "Retries": 7,
            "StartPeriod": 60_000_000_000_i64, "StartInterval": -1,
        });
        let expected = json!({
            "argv": ["/bin/sh", "-c", "true"], "interval": "1s 500ms", "timeout": null, "retries": 7,
            "start_period": "1m",
        });
        assert_eq!(json!(healthcheck(serde_json::from_value(stated).unwrap())), expected);
    }
}
