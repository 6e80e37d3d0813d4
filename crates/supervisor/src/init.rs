//! PID 1 from its start to its exit.

use std::cell::{OnceCell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, getpid, getrlimit, getuid, set_dumpable_behavior, setrlimit,
};
use session_protocol::End;
use tokio::io::Interest;
use tokio::task::{LocalSet, spawn_local};
use wire::layout::{EXIT_EXPIRED, LAST_WORDS_MEMORY, LAST_WORDS_PROCESSES, PADDOCK_UID};
use wire::pod::Tenant;

use crate::cgroup::Cgroup;
use crate::children::{Children, Reaped};
use crate::deadline::Deadline;
use crate::disk::DiskGuard;
use crate::families::Families;
use crate::owner::Owner;
use crate::shutdown::Shutdown;
use crate::state::{App, Init, Sessions};
use crate::sys::{self, Received};
use crate::{crowd, gvisor, orders, relay, restart, sessions};

/// Time for the last replies to leave before the container ends.
const FAREWELL: Duration = Duration::from_millis(100);
/// In place of 0, which would pass a server that was stopped off as a job that has finished.
const EXIT_STOPPED: u8 = 128 + libc::SIGTERM as u8;
const MAX_DESCRIPTORS: u64 = 1 << 20;

/// Returns only if it cannot start.
pub fn run(until: u64, sessions: Sessions) -> Result<()> {
    // Anywhere else, expiry would signal every process of the user.
    ensure!(getpid().is_init(), "`init` must be PID 1 of a container");
    ensure!(getuid().as_raw() != PADDOCK_UID, "user {PADDOCK_UID} is reserved for Paddock");
    set_dumpable_behavior(DumpableBehavior::NotDumpable).context("cannot forbid tracing")?;
    bound_descriptors().context("cannot limit descriptors")?;
    gvisor::settle_in()?;
    let signals = sys::capture_signals().context("cannot capture signals")?;
    let deadline = Deadline::keep(until).context("cannot keep the deadline")?;
    let tenant: Option<Tenant> = orders::given()?;
    let sessions =
        if tenant.as_ref().is_some_and(|it| it.is_owned) { Sessions::Owned } else { sessions };
    let disk = DiskGuard::start(sessions != Sessions::Relayed).context("cannot watch the disk")?;
    if let Some(tenant) = &tenant {
        // A pod's description has no place for either.
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
        crowd::limit_to(tenant.processes).context("cannot limit processes")?;
    }

    let cgroup = Rc::new(Cgroup::open());
    let init = Rc::new(Init {
        sessions,
        tenant,
        owner: Owner::default(),
        deadline,
        disk,
        families: Families::new(cgroup.clone()),
        cgroup,
        children: Children::default(),
        shutdown: Shutdown::default(),
        app: OnceCell::new(),
        job: RefCell::default(),
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let code = LocalSet::new().block_on(&runtime.context("cannot start")?, serve(init, signals))?;
    sys::exit(code)
}

/// Some engines hand down a billion, and programs loop over or allocate by that number. The
/// container's own settings cannot say "at most", and fail on a host that allows fewer.
/// Others give a soft limit of 1,024, where images have come to expect the hard one.
fn bound_descriptors() -> rustix::io::Result<()> {
    let most = Some(getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).min(MAX_DESCRIPTORS));
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })
}

async fn serve(init: Rc<Init>, signals: OwnedFd) -> Result<u8> {
    let watcher = init.clone();
    spawn_local(async move { watcher.families.watch().await });
    let shutdown = async {
        let cause = init.shutdown.carry_out(&init.children).await;
        tokio::time::sleep(FAREWELL).await;
        if cause == End::Expired { EXIT_EXPIRED } else { EXIT_STOPPED }
    };
    let left = || if init.deadline.is_expiring() { EXIT_EXPIRED } else { 0 };
    tokio::select! {
        code = handle_signals(&init, signals) => code.context("cannot read signals"),
        code = shutdown => Ok(code),
        Err(error) = relay::accept(&init) => Err(error).context("cannot take sessions"),
        ended = sessions::serve_stdio(&init), if init.sessions == Sessions::Stdio => {
            ended.context("cannot use stdio").map(|()| left())
        }
        () = init.owner.absence(), if init.sessions == Sessions::Owned => Ok(left()),
    }
}

/// Returns the container's exit code.
async fn handle_signals(init: &Rc<Init>, signals: OwnedFd) -> Result<u8> {
    let signals = sys::watch(signals, Interest::READABLE)?;
    let (mut was_stopped, mut limit_hits) = (false, [0; 2]);
    loop {
        let mut record = [0; Received::SIZE];
        signals.async_io(Interest::READABLE, |it| Ok(rustix::io::read(it, &mut record)?)).await?;
        let signal = Received::parse(&record);
        let app = init.app.get().and_then(App::pid);
        match (signal.number, app) {
            (libc::SIGCHLD, _) => {
                let Reaped { app_code, none_left } = init.children.reap(app);
                if init.deadline.is_expiring() && app.is_none() && init.shutdown.has_lingerers() {
                    init.shutdown.begin(End::Expired);
                } else if init.deadline.is_expiring() && none_left {
                    tokio::time::sleep(FAREWELL).await;
                    return Ok(EXIT_EXPIRED);
                }
                // Whichever thread is ending the container gives it its exit code.
                let is_ours_to_end = !init.deadline.is_expiring() && !init.disk.is_ending();
                if let Some(code) = app_code.filter(|_| is_ours_to_end) {
                    init.app.get().inspect(|app| app.end_run());
                    limit_hits = report_limits(&init.cgroup, code, limit_hits);
                    if was_stopped || !restart::after_exit(init, code) {
                        return Ok(if code == 0 && was_stopped { EXIT_STOPPED } else { code });
                    }
                }
            }
            // Our own writes raise these.
            (libc::SIGPIPE | libc::SIGXFSZ, _) if !signal.from_outside => {}
            (libc::SIGTERM, Some(app)) => {
                was_stopped |= signal.from_outside;
                init.children.stop(app, init.deadline.stop_signal());
            }
            (number, Some(app)) => sys::kill(app.as_raw_pid(), number),
            (_, None) if signal.from_outside => init.shutdown.begin(End::Stopped),
            (_, None) => {}
        }
        // A flood of signals must not starve the sessions.
        tokio::task::coop::consume_budget().await;
    }
}

/// Names the limits that a failed run has reached, and returns the counts for the next one. The
/// engine's own flag for memory is lost if it hears of the exit first.
fn report_limits(cgroup: &Cgroup, code: u8, before: [u64; 2]) -> [u64; 2] {
    let hits = [cgroup.pids_limit_hits(), cgroup.oom_kills()];
    for (index, words) in [LAST_WORDS_PROCESSES, LAST_WORDS_MEMORY].into_iter().enumerate() {
        if code != 0 && hits[index] > before[index] {
            crate::report(words);
        }
    }
    hits
}
