//! Begins the job, and attaches a client to it.

use std::rc::Rc;

use session_protocol::{At, Exec, Failure, FailureKind, Parting, TerminalSize};

use crate::exec::ensure_not_ending;
use crate::job::{Call, Job};
use crate::state::Init;
use crate::streams::stdio;
use crate::sys::Setup;

/// With a `call`, that client is attached before the job has written anything.
pub async fn begin(
    init: &Init,
    request: Exec,
    call: Option<Call>,
) -> Result<Option<Parting>, Failure> {
    let app = init.released()?;
    init.children.unpaused().await;
    ensure_not_ending(init)?;
    if init.job.borrow().as_ref().is_some_and(|job| job.status().exit.is_none()) {
        return Err(Failure::new(FailureKind::Other, "another agent is at work there"));
    }
    let mut command = app.requested(&request)?;
    let program = &request.argv[0];
    let (ends, _) = stdio::connect(&mut command, &request).at(program)?;
    let setup = Setup { terminal: request.terminal.is_some(), ..app.setup() };
    let (pid, exited) = init.children.spawn(command, setup).at(program)?;

    let (job, pipe) = Job::new(pid, ends.stdin, ends.terminal.zip(request.terminal));
    let job = Rc::new(job);
    init.job.replace(Some(job.clone()));
    let (cgroup, deadline) = (init.cgroup.clone(), init.deadline.clone());
    tokio::task::spawn_local(job.clone().run(ends.sources, exited, cgroup, deadline));
    let Some(call) = call else { return Ok(None) };
    let parting = job.attend_from_the_start(call, pipe).await;
    ensure_not_ending(init).map(|()| Some(parting))
}

pub async fn attach(
    init: &Init,
    size: Option<TerminalSize>,
    call: Call,
) -> Result<Parting, Failure> {
    let job = init.job.borrow().clone();
    let job = job.ok_or_else(|| Failure::new(FailureKind::NotFound, "nothing is at work there"))?;
    init.children.unpaused().await;
    let parting = job.attend_from_now(call, size).await;
    ensure_not_ending(init).map(|()| parting)
}
