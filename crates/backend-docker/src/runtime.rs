//! Finds a runtime among the engine's, and refuses a gVisor that is set up so that no app could work.

use anyhow::{Result, anyhow};
use bollard::models::SystemInfo;
use model::spec::RuntimeName;
use report::{Hint, text};
use serde_json::json;

use crate::engine::Engine;
use crate::placement::Runtime;

impl Engine {
    /// `None` is the engine's default.
    pub(crate) async fn runtime(&self, name: Option<&RuntimeName>) -> Result<Option<Runtime>> {
        let Some(name) = name else { return Ok(None) };
        Runtime::among(self.info().await?, name).map(Some)
    }
}

impl Runtime {
    fn among(info: &SystemInfo, name: &RuntimeName) -> Result<Self> {
        let Some(found) = info.runtimes.as_ref().and_then(|all| all.get(name.as_str())) else {
            let mut names = Vec::from_iter(info.runtimes.iter().flatten().map(|(name, _)| name));
            names.sort();
            return Err(anyhow!("the engine has no runtime named {name}").hint(format!(
                "add it under `runtimes` in the engine's daemon.json; it has {}",
                text::listed(names)
            )));
        };
        let path = found.path.as_deref().unwrap_or_default();
        let program = path.rsplit('/').next().unwrap_or_default();
        let is_gvisor = program.contains("runsc") || name.as_str().contains("runsc");
        if is_gvisor && network(found.runtime_args.as_deref().unwrap_or_default()) != Some("host") {
            let entry = json!({name.as_str(): {"path": path, "runtimeArgs": ["--network=host"]}});
            return Err(anyhow!(
                "{name} has a network stack of its own, from which the engine's DNS cannot be reached"
            )
            .hint(format!(
                "put `\"runtimes\": {entry}` in the engine's daemon.json, and reload the engine; the app still gets only its own network"
            )));
        }
        Ok(Self { name: name.clone(), is_gvisor })
    }
}

/// The value of runsc's flag, in any of Go's spellings. The last one counts.
fn network(arguments: &[String]) -> Option<&str> {
    let words = Vec::from_iter(arguments.iter().flat_map(|argument| argument.splitn(2, '=')));
    let flag = words.windows(2).rfind(|pair| ["--network", "-network"].contains(&pair[0]));
    flag.map(|pair| pair[1])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_gvisor(name: &str, path: &str, arguments: &[&str]) -> Result<bool, String> {
        let info = json!({"Runtimes": {"mine": {"path": path, "runtimeArgs": arguments}}});
        let found = Runtime::among(&serde_json::from_value(info).unwrap(), &name.parse().unwrap());
        found.map(|it| it.is_gvisor).map_err(|error| report::error::render(&error))
    }

    #[test]
    fn a_runtime_that_the_engine_lacks_is_refused_with_those_that_it_has() {
        assert_eq!(is_gvisor("mine", "/opt/runsc/crun", &[]), Ok(false));
        assert!(is_gvisor("runsc", "crun", &[]).unwrap_err().contains("it has mine"));
    }

    #[test]
    fn gvisor_is_taken_only_on_the_containers_network() {
        for arguments in [&["--network=host"][..], &["--debug", "-network", "host"]] {
            assert_eq!(is_gvisor("mine", "/usr/bin/runsc", arguments), Ok(true));
        }
        for arguments in
            [&[][..], &["--network=host", "--network=sandbox"], &["--x=--network=host"]]
        {
            let refusal = is_gvisor("mine", "/usr/bin/runsc", arguments).unwrap_err();
            assert!(refusal.contains(r#""runtimeArgs":["--network=host"]"#), "{refusal}");
        }
    }
}
