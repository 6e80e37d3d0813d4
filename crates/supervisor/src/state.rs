//! What the tasks of PID 1 share, and the app once it is released.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io::PipeWriter;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;

use rustix::fs::Access;
use rustix::process::Pid;
use session_protocol::{At, Exec, Failure, FailureKind, Health, Supervision};
use tokio::task::JoinSet;
use wire::Secret;
use wire::pod::{Entrance, Tenant};

use crate::cgroup::Cgroup;
use crate::children::Children;
use crate::deadline::Deadline;
use crate::disk::DiskGuard;
use crate::families::Families;
use crate::job::Job;
use crate::owner::Owner;
use crate::runs::Runs;
use crate::shutdown::Shutdown;
use crate::sys::Setup;
use crate::terminal::Console;
use crate::ulimits::Ulimits;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sessions {
    /// Any number, each handed over by a relay. The deadline file applies from the release.
    Relayed,
    /// Those too, and one on stdin and stdout, with which the container ends.
    Stdio,
    /// The same in a pod, where that one comes by a relay as well.
    Owned,
}

/// What the tasks of PID 1 share.
pub struct Init {
    pub sessions: Sessions,
    /// `None` outside a pod.
    pub tenant: Option<Tenant>,
    pub owner: Owner,
    pub deadline: Arc<Deadline>,
    pub disk: Arc<DiskGuard>,
    pub cgroup: Rc<Cgroup>,
    pub children: Children,
    pub families: Families,
    pub shutdown: Shutdown,
    /// Set by the release.
    pub app: OnceCell<App>,
    pub job: RefCell<Option<Rc<Job>>>,
}

pub struct App {
    /// Empty if the container only serves sessions.
    pub argv: Vec<String>,
    pub relay_ports: Vec<u16>,
    /// In a pod, what listens at these is in the app's table too.
    pub egress: Vec<Ipv4Addr>,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, Secret>,
    pub supervision: Supervision,
    pub ulimits: Ulimits,
    /// `None` also while it waits for a restart.
    pub run: RefCell<Option<Run>>,
    pub runs: RefCell<Runs>,
    pub health: RefCell<Health>,
}

/// The app's process, and what ends with it.
pub struct Run {
    pub pid: Pid,
    pub console: Option<Rc<Console>>,
    /// Nothing is written to it.
    pub _stdin: Option<PipeWriter>,
    pub _tasks: JoinSet<()>,
}

impl Init {
    pub fn entrance(&self) -> Entrance {
        self.tenant.as_ref().map(|tenant| tenant.entrance.clone()).unwrap_or_default()
    }

    pub fn released(&self) -> Result<&App, Failure> {
        let not_yet = || Failure::new(FailureKind::Other, "the sandbox has not been started");
        self.app.get().ok_or_else(not_yet)
    }

    /// From then on nothing is started for the app.
    pub fn is_ending(&self) -> bool {
        self.shutdown.cause().is_some() || self.deadline.is_expiring() || self.disk.is_ending()
    }
}

impl App {
    pub fn pid(&self) -> Option<Pid> {
        self.run.borrow().as_ref().map(|run| run.pid)
    }

    /// The next run must prove its health anew.
    pub fn end_run(&self) {
        self.run.take().and_then(|run| run.console).inspect(|console| console.flush());
        self.health
            .replace_with(|old| Health { last_check: old.last_check.take(), ..Health::default() });
    }

    /// What holds for each of its processes: its own, its check's and any command's.
    pub fn setup(&self) -> Setup {
        Setup { ulimits: self.ulimits.clone(), ..Setup::default() }
    }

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

    pub fn requested(&self, request: &Exec) -> Result<Command, Failure> {
        let mut command = self.command(&request.argv, request.cwd.as_deref())?;
        command.envs(request.env.iter().map(|(name, value)| (name, value.expose())));
        Ok(command)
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
