//! The settings that a command line gives.

use std::path::{self, Path};

use anyhow::{Context, Result};
use model::record::Change;
use model::spec::VariableName;

use super::{Flags, StartRequest, conflicts};

impl StartRequest {
    /// Each with the flag that gave it.
    pub(super) fn changes(&self) -> Result<Vec<(Change, &'static str)>> {
        let Flags {
            file: _,
            image,
            allow,
            workspace,
            include,
            env,
            pass_env,
            memory,
            cpus,
            pids,
            disk,
        } = &self.flags;
        let hosts = (!allow.is_empty())
            .then(|| super::host_lists::read(allow, Path::new("")))
            .transpose()?;
        let workspace = workspace.as_ref().map(path::absolute).transpose()?;
        let include = (!include.is_empty()).then(|| include.iter().cloned().collect());
        let command = (!self.command.is_empty()).then(|| self.command.clone());
        let single = [
            (image.clone().map(Change::Image), "--image"),
            (command.map(Change::Command), "the command line"),
            (self.ttl.map(Change::Ttl), "--ttl"),
            (self.port.map(|port| Change::Port(Some(port))), "--port"),
            (hosts.map(Change::Egress), "--allow"),
            (memory.map(Change::Memory), "--memory"),
            (cpus.map(Change::Cpus), "--cpus"),
            (pids.map(|pids| Change::Pids(pids.0)), "--pids"),
            (disk.map(Change::Disk), "--disk"),
            (workspace.map(Change::Workspace), "--workspace"),
            (include.map(Change::Include), "--include"),
        ];
        let mut changes: Vec<_> =
            single.into_iter().filter_map(|(change, flag)| Some((change?, flag))).collect();
        for name in pass_env.iter().flat_map(|names| names.split(',')) {
            // Checked here and not by clap, which would quote a value typed in place of a name.
            let name: VariableName = name.trim().parse().context("--pass-env is wrong")?;
            conflicts::ensure_settable(name.as_str())?;
            changes.push((Change::PassEnv(name), "--pass-env"));
        }
        for (name, value) in env {
            conflicts::ensure_settable(name)?;
            changes.push((Change::Env(name.clone(), value.clone()), "--env"));
        }
        Ok(changes)
    }
}
