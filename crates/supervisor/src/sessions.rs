//! Gives each call of a session to the code that serves it.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use rustix::stdio::{dup2_stdin, dup2_stdout, stderr, stdin, stdout};
use session_protocol::{Incoming, Request, Status, Stream};
use tokio::net::unix::pipe;

use crate::children::Children;
use crate::job::Call;
use crate::state::Init;
use crate::{app, consumption, exec, files, job_calls, lending, ports, tunnel};

pub async fn serve_stdio(init: &Rc<Init>) -> io::Result<()> {
    let (input, output) = (stdin().try_clone_to_owned()?, stdout().try_clone_to_owned()?);
    // An app must not inherit the session.
    dup2_stdin(File::open("/dev/null")?)?;
    dup2_stdout(stderr())?;
    serve(init, input, output).await
}

pub async fn serve(init: &Rc<Init>, input: OwnedFd, output: OwnedFd) -> io::Result<()> {
    rustix::io::ioctl_fionbio(&input, true)?;
    rustix::io::ioctl_fionbio(&output, true)?;
    let input = pipe::Receiver::from_owned_fd_unchecked(input)?;
    let output = pipe::Sender::from_owned_fd_unchecked(output)?;
    let accept = |call| drop(tokio::task::spawn_local(answer(init.clone(), call)));
    session_protocol::serve(input, output, accept).await;
    Ok(())
}

async fn answer(init: Rc<Init>, Incoming { request, input, output, mut controls }: Incoming) {
    match request {
        Request::Release(release) => output.reply(app::release(&init, release)),
        Request::LendSockets => output.reply(lending::lend()),
        Request::Status => output.reply(Ok(status(&init))),
        Request::Consumption => output.reply(Ok(consumption::now(&init.disk.gauge))),
        Request::WaitPort(port) => tokio::select! {
            _ = ports::reach(port) => output.reply(Ok(())),
            None = controls.recv() => {}
        },
        Request::Connect(port) => tokio::select! {
            carried = tunnel::carry(port, input, &output) => output.reply(carried),
            None = controls.recv() => {}
        },
        Request::Pause => {
            init.children.pause();
            let _ = output.send(Stream::Stdout, &[0]).await;
            while controls.recv().await.is_some() {}
            init.children.end_pause();
        }
        Request::Extend { seconds } => output.reply(init.deadline.extend(seconds)),
        Request::Settle => {
            init.families.settle().await;
            output.reply(Ok(()));
        }
        Request::Linger => init.shutdown.linger(&output, controls).await,
        Request::Exec(request) => {
            let exit = exec::run(&init, request, input, &output, controls).await;
            output.reply(exit);
        }
        Request::Begin { command, attached } => {
            let call = attached.then(|| Call { input, output: output.clone(), controls });
            output.reply(job_calls::begin(&init, command, call).await);
        }
        Request::Attach(size) => {
            let call = Call { input, output: output.clone(), controls };
            output.reply(job_calls::attach(&init, size, call).await);
        }
        Request::File { path, operation } => {
            let path = Path::new(&path);
            let path = init.app.get().map_or(Path::new("/").join(path), |app| app.locate(path));
            let reply = files::run(path, operation, input, output.clone(), controls);
            output.reply(reply.await);
        }
    }
}

fn status(init: &Init) -> Status {
    let app = init.app.get();
    let ours = app.map_or(&[][..], |app| &app.relay_ports);
    let is_egress =
        |at: &SocketAddr| app.is_some_and(|app| app.egress.iter().any(|it| at.ip() == *it));
    let listening = ports::listening().into_iter().filter(|at| !is_egress(at));
    let mut listening = Vec::from_iter(listening.map(|at| at.port()));
    listening.retain(|port| !ours.contains(port));
    listening.sort_unstable();
    listening.dedup();
    Status {
        released: app.is_some(),
        deadline: init.deadline.current(),
        listening,
        oom_kills: init.cgroup.oom_kills(),
        pids_limit_hits: init.cgroup.pids_limit_hits(),
        pids_limit: crate::crowd::limit(),
        restarts: app.and_then(|app| app.runs.borrow().report(Instant::now())),
        job: init.job.borrow().as_ref().map(|job| job.status()),
        is_idle: Children::are_none(),
        health: app
            .and_then(|app| app.supervision.check.as_ref().map(|_| app.health.borrow().clone())),
    }
}
