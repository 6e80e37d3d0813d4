//! What the tasks of PID 1 share, and the app once it is released.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;

use rustix::fs::Access;
use rustix::process::Pid;
use session_protocol::{At, Failure, FailureKind};
use wire::Secret;

use crate::cgroup::Cgroup;
use crate::children::Children;
use crate::deadline::Deadline;
use crate::disk::DiskGuard;
use crate::families::Families;
use crate::shutdown::Shutdown;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sessions {
    /// Any number, each handed over by a relay. The deadline file applies from the release.
    Relayed,
    /// Those too, and one on stdin and stdout, with which the container ends.
    Stdio,
}

/// What the tasks of PID 1 share.
pub struct Init {
    pub sessions: Sessions,
    pub deadline: Arc<Deadline>,
    pub disk: Arc<DiskGuard>,
    pub cgroup: Rc<Cgroup>,
    pub children: Children,
    pub families: Families,
    pub shutdown: Shutdown,
    /// Set by the release.
    pub app: OnceCell<App>,
}

pub struct App {
    /// `None` if the container only serves sessions.
    pub pid: Option<Pid>,
    pub relay_ports: Vec<u16>,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, Secret>,
}

impl App {
    /// No shell expands the `~` in a tool's path, and nobody means a folder of that name.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let text = path.to_str().unwrap_or_default();
        let in_home =
            text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
        match (in_home, self.env.get("HOME")) {
            (Some(rest), Some(home)) => self.cwd.join([home.expose(), rest].concat()),
            _ => self.cwd.join(path),
        }
    }

    /// A command in the app's environment, whose `PATH` is also where the program is looked for.
    pub fn command(&self, argv: &[String], cwd: Option<&str>) -> Result<Command, Failure> {
        let Some((program, arguments)) = argv.split_first() else {
            return Err(Failure::new(FailureKind::Invalid, "no command was given"));
        };
        let cwd = cwd.map_or(self.cwd.clone(), |cwd| self.locate(cwd.as_ref()));
        // A spawn gives one error for the folder and the program alike.
        rustix::fs::access(cwd.join("."), Access::EXEC_OK).at(&cwd).map_err(|failure| {
            Failure::new(failure.kind, format!("the working directory {failure}"))
        })?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(cwd).env_clear();
        command.envs(self.env.iter().map(|(name, value)| (name, value.expose())));
        Ok(command)
    }
}
