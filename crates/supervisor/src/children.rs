//! The one place that starts processes and collects them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::process::Command;
use std::{fs, io};

use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, WaitStatus, wait, waitid};
use session_protocol::{Failure, FailureKind};
use tokio::sync::{oneshot, watch};

use crate::sys::{self, Setup};
use crate::{gvisor, standstill};

#[derive(Default)]
pub struct Children {
    awaited: RefCell<HashMap<Pid, oneshot::Sender<WaitStatus>>>,
    /// Those in force.
    pauses: watch::Sender<u32>,
    pauses_so_far: Cell<u64>,
}

pub struct Reaped {
    pub app_code: Option<u8>,
    pub none_left: bool,
}

impl Children {
    /// Spawning and reaping share a thread, so no exit can come before its receiver exists.
    pub fn spawn(
        &self,
        mut command: Command,
        setup: Setup,
    ) -> io::Result<(Pid, oneshot::Receiver<WaitStatus>)> {
        sys::set_up(&mut command, Setup { filter: gvisor::filter_for_children(), ..setup });
        let pid = Pid::from_child(&command.spawn()?);
        // When memory runs out the kernel should pick any process before PID 1, whose death would
        // end the container. This fails only for a child that has gone already or hides its /proc.
        let _ = fs::write(format!("/proc/{}/oom_score_adj", pid.as_raw_pid()), "200");
        let (sender, exited) = oneshot::channel();
        self.awaited.borrow_mut().insert(pid, sender);
        Ok((pid, exited))
    }

    /// Orphans are children too.
    pub fn are_none() -> bool {
        let only_look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::All, only_look).is_err()
    }

    pub fn pause(&self) {
        self.pauses.send_modify(|pauses| *pauses += 1);
        self.pauses_so_far.set(self.pauses_so_far.get() + 1);
        standstill::stop_all();
    }

    pub fn end_pause(&self) {
        self.pauses.send_modify(|pauses| *pauses -= 1);
        if *self.pauses.borrow() == 0 {
            standstill::continue_all();
        }
    }

    /// What starts during a pause would write to volumes that are being copied.
    pub async fn unpaused(&self) {
        let _ = self.pauses.subscribe().wait_for(|pauses| *pauses == 0).await;
    }

    pub fn pauses_so_far(&self) -> u64 {
        self.pauses_so_far.get()
    }

    /// A paused app is woken, so that it can end in order.
    pub fn stop(&self, app: Pid, signal: i32) {
        sys::kill(app.as_raw_pid(), signal);
        if *self.pauses.borrow() > 0 {
            sys::kill(-1, libc::SIGCONT);
        }
    }

    /// Collects every process that has ended, orphans included.
    pub fn reap(&self, app: Option<Pid>) -> Reaped {
        let mut app_code = None;
        loop {
            let (pid, status) = match wait(WaitOptions::NOHANG) {
                Ok(Some(ended)) => ended,
                Ok(None) => return Reaped { app_code, none_left: false },
                Err(_) => return Reaped { app_code, none_left: true },
            };
            if Some(pid) == app {
                app_code = Some(exit_code(status));
            }
            if let Some(sender) = self.awaited.borrow_mut().remove(&pid) {
                let _ = sender.send(status);
            }
        }
    }
}

/// What a shell gives for a program that it cannot start.
pub fn spawn_failure_code(failure: &Failure) -> u8 {
    if failure.kind == FailureKind::NotFound { 127 } else { 126 }
}

/// As a shell gives it.
pub fn exit_code(status: WaitStatus) -> u8 {
    let signalled = status.terminating_signal().map(|signal| 128 + signal);
    status.exit_status().or(signalled).unwrap_or(255) as u8
}
