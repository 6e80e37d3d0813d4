//! Compose's short forms of ports, mounts, lists and commands.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::yaml::{self, Map};

const MAX_PORT_RANGE: u16 = 32;

/// `[ADDRESS:][PUBLISHED:]TARGET[/PROTOCOL]`, without the address: only 127.0.0.1 is ever used.
pub(super) fn port(text: &str) -> Result<String> {
    let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let mut parts = ports.rsplit(':');
    let target = parts.next().unwrap_or_default();
    let (first, last) = target.split_once('-').unwrap_or((target, target));
    let number = |text: &str| text.parse::<u16>().ok().filter(|&port| port > 0);
    let (first, last) =
        number(first).zip(number(last)).context("the app's port is not a number")?;
    ensure!(last.abs_diff(first) < MAX_PORT_RANGE, "a range has at most {MAX_PORT_RANGE} ports");
    Ok(match parts.next() {
        None | Some("" | "0") => format!("{target}/{protocol}"),
        Some(published) => format!("{published}:{target}/{protocol}"),
    })
}

pub(super) fn short_port(long: &Map) -> Result<String> {
    let part = |key, default| long.get(key).map_or(Ok(default), yaml::text);
    Ok(format!("{}:{}/{}", part("published", "")?, part("target", "")?, part("protocol", "tcp")?))
}

/// The long form of `[SOURCE:]TARGET[:OPTIONS]`.
pub(super) fn mount(text: &str) -> Result<Value> {
    let (source, target, options) = match text.split(':').collect::<Vec<_>>()[..] {
        [target] => return Ok(json!({"type": "volume", "target": target})),
        [source, target] if !source.is_empty() => (source, target, ""),
        [source, target, options] if !source.is_empty() => (source, target, options),
        _ => bail!("{text:?} is not SOURCE:TARGET"),
    };
    let known = ["", "ro", "rw", "nocopy", "z", "Z", "cached", "delegated", "consistent"];
    let options: Vec<_> = options.split(',').collect();
    if let Some(option) = options.iter().find(|option| !known.contains(option)) {
        bail!("remove the option {option:?} from {text}");
    }
    Ok(json!({
        "type": if source.starts_with(['.', '/', '~']) { "bind" } else { "volume" },
        "source": source,
        "target": target,
        "read_only": options.contains(&"ro"),
        "volume": {"nocopy": options.contains(&"nocopy")},
    }))
}

/// A mapping, or a list of its keys.
pub(super) fn named(value: Value) -> Result<Map> {
    match value {
        Value::Object(map) => Ok(map),
        names => yaml::list(names)
            .iter()
            .map(|name| Ok((yaml::text(name)?.into(), Value::Null)))
            .collect(),
    }
}
