//! A preset: how one coding agent is installed and run, and which keys and hosts it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use egress_policy::Hostname;
use model::spec::{InstanceName, VariableName};
use report::{Hint, text};
use serde::Deserialize;

use crate::hosts::{self, HostEntry};
use crate::parse::{Environment, OneOrMany, Parsed, Several, UniqueMap, yaml, yes_or_no};
use crate::text_file;

const PRESETS: &str = "agents";
const BUILT_IN: [(&str, &str); 4] = [
    ("aider", include_str!("../../../sandbox/agents/aider.yaml")),
    ("claude", include_str!("../../../sandbox/agents/claude.yaml")),
    ("codex", include_str!("../../../sandbox/agents/codex.yaml")),
    ("custom", include_str!("../../../sandbox/agents/custom.yaml")),
];

pub struct Preset {
    /// As it was written.
    pub text: String,
    pub origin: String,
    /// A shell script, whose arguments are the user's.
    pub run: String,
    /// The user's own instructions and settings, from the top of a home.
    pub bring: Vec<PathBuf>,
    pub(crate) install: Option<String>,
    /// The preferred one first.
    pub(crate) keys: Vec<(VariableName, BTreeSet<Hostname>)>,
    pub(crate) takes_every_key: bool,
    pub(crate) egress: BTreeSet<Hostname>,
    pub(crate) env: BTreeMap<VariableName, String>,
}

type Hosts = OneOrMany<Parsed<HostEntry>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a preset, with at least `run`")]
struct PresetFile {
    run: String,
    install: Option<String>,
    #[serde(default)]
    keys: Vec<UniqueMap<VariableName, Hosts>>,
    #[serde(default, deserialize_with = "yes_or_no")]
    takes_every_key: bool,
    #[serde(default)]
    egress: Hosts,
    #[serde(default)]
    env: Environment,
    #[serde(default)]
    bring: Several<PathBuf>,
}

/// Where the user keeps what holds for every repository.
pub fn user_folder() -> Result<PathBuf> {
    let stated = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let folder = stated.or_else(|| Some(env::home_dir()?.join(".config")));
    Ok(folder.context("HOME is not set")?.join("paddock"))
}

/// That folder and each file in it, any of which may be a link into a repository of dot files.
pub(crate) fn user_files() -> impl Iterator<Item = PathBuf> {
    let folders = user_folder().into_iter().flat_map(|top| [top.join(PRESETS), top]);
    folders.flat_map(|folder| {
        let files = fs::read_dir(&folder).into_iter().flatten().flatten();
        files.map(|file| file.path()).chain([folder])
    })
}

impl Preset {
    /// The user's file of that name, or else the built-in one.
    pub fn find(name: &InstanceName) -> Result<Self> {
        let folder = user_folder()?.join(PRESETS);
        let files = ["yaml", "yml"].map(|extension| folder.join(format!("{name}.{extension}")));
        if let Some(file) = files.iter().find(|file| file.exists()) {
            let text = text_file::read(file)?;
            // So `--show-preset > FILE` works, though the shell makes the file first.
            if !text.is_empty() {
                return Self::parse(text, file.display().to_string(), folder);
            }
        }
        let Some((_, text)) = BUILT_IN.iter().find(|(its, _)| *its == name.as_str()) else {
            let own = fs::read_dir(&folder).into_iter().flatten().flatten();
            let own = own.filter_map(|file| Some(file.path().file_stem()?.to_str()?.to_owned()));
            let all = BTreeSet::from_iter(own.chain(BUILT_IN.map(|(name, _)| name.to_owned())));
            return Err(anyhow!("there is no preset {name}, only {}", text::listed(all))
                .hint(format!("write {}, or use `custom -- COMMAND`", files[0].display())));
        };
        Self::parse((*text).to_owned(), format!("the preset {name}"), folder)
    }

    fn parse(text: String, origin: String, folder: PathBuf) -> Result<Self> {
        let PresetFile { run, install, keys, takes_every_key, egress, env, bring } =
            yaml::from_str(&text).map_err(|error| anyhow!("{origin}:{error}"))?;
        let expand = |list: &Hosts| hosts::expand(list.0.iter().map(|entry| &entry.0), &folder);
        let key = |(name, list): (VariableName, Hosts)| {
            let hosts = expand(&list)?;
            ensure!(!hosts.is_empty(), "{origin}: list the hosts that may receive {name}");
            Ok((name, hosts))
        };
        let in_home = |path: PathBuf| {
            let path = path.strip_prefix("~").unwrap_or(&path).to_owned();
            let is_below = path.components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(
                is_below && path.file_name().is_some(),
                "{origin}: `bring` takes paths below your home, such as .agent/rules.md"
            );
            Ok(path)
        };
        Ok(Self {
            keys: keys.into_iter().flat_map(|one| one.0).map(key).collect::<Result<_>>()?,
            bring: bring.0.into_iter().map(in_home).collect::<Result<_>>()?,
            egress: expand(&egress)?,
            env: env.0,
            takes_every_key,
            install,
            run,
            text,
            origin,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Preset> {
        Preset::parse(text.to_owned(), "p.yaml".to_owned(), "/nowhere".into())
    }

    #[test]
    fn a_built_in_preset_allows_only_the_hosts_of_its_keys_and_names_no_index() {
        for (name, text) in BUILT_IN {
            let preset = parse(text).unwrap();
            assert!(preset.egress.is_empty() && !text.contains("://"), "{name}");
            assert_eq!(preset.keys.is_empty(), name == "custom");
        }
    }

    #[test]
    fn a_wrong_preset_says_what_is_wrong() {
        for (text, expected) in [
            ("install: x", "run"),
            ("run: x\nkey: []", "p.yaml:2"),
            ("run: x\nkeys: [K: []]", "list the hosts that may receive K"),
            ("run: x\nbring: [../other]", "below your home"),
            ("run: x\nbring: [/etc]", "below your home"),
            ("run: x\nbring: ['~']", "below your home"),
        ] {
            let message = format!("{:#}", parse(text).err().unwrap());
            assert!(message.contains(expected), "{message}");
        }
    }
}
