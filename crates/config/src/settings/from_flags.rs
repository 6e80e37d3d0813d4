//! The settings that a command line gives.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use egress_policy::Hostname;
use model::record::{FlagValue, NamedStack};
use model::spec::VariableName;
use report::Hint;

use super::{Flags, ProgramSettings, StartRequest, from_program, validation};
use crate::{environment, hosts};

impl StartRequest {
    pub(super) fn names_files(&self) -> bool {
        self.flags.file.is_some() || !self.flags.compose.is_empty()
    }

    /// A stack may use the folder that it is named from. That of a program may hold anything.
    pub(super) fn named_stack(&self, files: Vec<PathBuf>) -> Result<NamedStack> {
        let own = files[0].parent().filter(|_| self.flags.program.is_some());
        Ok(NamedStack { folder: path::absolute(own.unwrap_or(".".as_ref()))?, files })
    }

    /// Each with the flag that gave it.
    pub(super) fn changes(&self) -> Result<Vec<(FlagValue, &'static str)>> {
        let Flags {
            file: _,
            image,
            compose,
            pass_dotenv,
            allow,
            ask,
            secret,
            workspace,
            include,
            env,
            pass_env,
            writable,
            memory,
            cpus,
            pids,
            disk,
            runtime,
            program,
        } = &self.flags;
        let hosts = (!allow.is_empty())
            .then(|| super::host_lists::read(allow, Path::new("")))
            .transpose()?;
        let workspace = workspace.as_ref().map(path::absolute).transpose()?;
        let include = (!include.is_empty()).then(|| include.iter().cloned().collect());
        let command = (!self.command.is_empty()).then(|| self.command.clone());
        let files = compose.iter().map(path::absolute).collect::<Result<Vec<_>, _>>()?;
        let stack = (!files.is_empty()).then(|| self.named_stack(files)).transpose()?;
        let single = [
            (stack.map(FlagValue::Compose), "--compose"),
            (pass_dotenv.as_ref().map(|_| FlagValue::PassDotenv(None)), "--pass-dotenv"),
            (pass_dotenv.clone().flatten().map(FlagValue::Seen), "--pass-dotenv"),
            (image.clone().map(FlagValue::Image), "--image"),
            (command.map(FlagValue::Command), "the command line"),
            (self.ttl.map(FlagValue::Ttl), "--ttl"),
            (self.port.map(|port| FlagValue::Port(Some(port))), "--port"),
            (hosts.map(FlagValue::Egress), "--allow"),
            (ask.map(FlagValue::Ask), "--ask"),
            (memory.map(FlagValue::Memory), "--memory"),
            (cpus.map(FlagValue::Cpus), "--cpus"),
            (pids.map(|pids| FlagValue::Pids(pids.0)), "--pids"),
            (disk.map(FlagValue::Disk), "--disk"),
            (runtime.clone().map(FlagValue::Runtime), "--runtime"),
            (workspace.map(FlagValue::Workspace), "--workspace"),
            (include.map(FlagValue::Include), "--include"),
        ];
        let mut changes: Vec<_> =
            single.into_iter().filter_map(|(change, flag)| Some((change?, flag))).collect();
        for name in pass_env.iter().flat_map(|names| names.split(',')) {
            // Checked here and not by clap, which would quote a value typed in place of a name.
            let name: VariableName = name.trim().parse().context("--pass-env is wrong")?;
            validation::ensure_settable(name.as_str())?;
            changes.push((FlagValue::PassEnv(name), "--pass-env"));
        }
        for (name, hosts) in secrets(secret)? {
            changes.push((FlagValue::Secret(name, hosts), "--secret"));
        }
        for (service, path) in writable {
            changes.push((FlagValue::Writable(service.clone(), path.clone()), "--writable"));
        }
        for (name, value) in env {
            validation::ensure_settable(name)?;
            changes.push((FlagValue::Env(name.clone(), value.clone()), "--env"));
        }
        let given = program.as_ref().map(ProgramSettings::changes).transpose()?;
        changes.extend(given.into_iter().flatten().map(|change| (change, from_program::ORIGIN)));
        changes.extend(self.answers.iter().map(|answer| (answer.clone(), "your answer")));
        Ok(changes)
    }
}

/// No error quotes the text, since it may be the key itself.
fn secrets(flags: &[String]) -> Result<BTreeMap<VariableName, BTreeSet<Hostname>>> {
    let read = |text: &str| {
        let (name, listed) = text.split_once('=')?;
        let is_the_key = environment::var(name).is_some_and(|key| key == listed);
        let listed = listed.split(',').map(|host| hosts::one(host).ok().filter(|_| !is_the_key));
        Some((name.parse().ok()?, listed.collect::<Option<Vec<_>>>()?))
    };
    let mut all = BTreeMap::<_, BTreeSet<_>>::new();
    for text in flags {
        let (name, hosts) = read(text)
            .context("--secret takes a variable's name and the exact hosts that may receive it")
            .hint("export the key, and write --secret API_KEY=api.example.com")?;
        all.entry(name).or_default().extend(hosts);
    }
    Ok(all)
}
