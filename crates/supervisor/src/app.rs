//! The release: the moment from which the container runs anything.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use rustix::process::getrlimit;
use session_protocol::{At, CappedLimits, End, Failure, FailureKind, Release};
use tokio::task::JoinSet;
use wire::layout::{DEADLINE_FILE, TEMP_DIR};

use crate::ports::LoopbackRelay;
use crate::runs::Runs;
use crate::state::{App, Init, Run, Sessions};
use crate::sys::Setup;
use crate::terminal::Console;
use crate::{as_root, health, shutdown, ulimits};

/// A release that fails has started nothing.
pub fn release(init: &Rc<Init>, release: Release) -> Result<Option<CappedLimits>, Failure> {
    if init.app.get().is_some() {
        return Ok(None);
    }
    if init.tenant.is_some() && !wire::pod::is_sealed() {
        return Err(Failure::new(FailureKind::Other, "the pod's network is not sealed"));
    }
    let stop_signal = release.stop_signal.as_deref().map_or(Ok(libc::SIGTERM), signal_number)?;
    let (ulimits, capped) = ulimits::fit(&release.supervision.ulimits, getrlimit)?;
    // Only a one-off with no `egress` has no such file.
    if init.sessions == Sessions::Relayed || !release.egress.is_empty() {
        File::open(DEADLINE_FILE).and_then(|file| init.deadline.obey(file)).at(DEADLINE_FILE)?;
    }
    if init.deadline.has_passed() {
        return Err(shutdown::failure(End::Expired));
    }
    if release.expects_root {
        as_root::pretend().at("the filter for images that expect root")?;
    }
    if release.env.get("TMPDIR").is_some_and(|folder| folder.expose() == TEMP_DIR) {
        // If this fails, programs fall back on /tmp.
        let _ = fs::remove_dir_all(TEMP_DIR);
        let _ = fs::create_dir(TEMP_DIR);
    }
    let relays = release.loopback.iter().map(|it| LoopbackRelay::bind(*it, &release.egress));
    let relays = relays.collect::<Result<Vec<_>, _>>()?;

    let app = App {
        argv: release.argv,
        cwd: Path::new("/").join(release.cwd),
        relay_ports: release.loopback.iter().map(|it| it.relay_port).collect(),
        egress: release.egress,
        env: release.env,
        ulimits,
        run: RefCell::default(),
        runs: RefCell::new(Runs::new(release.supervision.restart)),
        health: RefCell::default(),
        supervision: release.supervision,
    };
    init.deadline.set_stop_signal(stop_signal);
    if !app.argv.is_empty() {
        start(init, &app)?;
    }
    relays.into_iter().for_each(LoopbackRelay::start);
    init.app.get_or_init(|| app);
    Ok(Some(capped).filter(|capped| !capped.is_empty()))
}

/// Begins a run of the app: its first, or one after a restart.
pub fn start(init: &Rc<Init>, app: &App) -> Result<(), Failure> {
    let (mut command, program) = (app.command(&app.argv, None)?, &app.argv[0]);
    let (mut console, mut stdin) = (None, None);
    if app.supervision.terminal {
        console = Some(Rc::new(Console::attach(&mut command).at(program)?));
        if !app.env.contains_key("TERM") {
            command.env("TERM", "xterm");
        }
    } else if app.supervision.open_stdin {
        let (theirs, ours) = io::pipe().at(program)?;
        command.stdin(theirs);
        stdin = Some(ours);
    }
    let setup = Setup { terminal: console.is_some(), ..app.setup() };
    let (pid, _) = init.children.spawn(command, setup).at(program)?;

    let mut tasks = JoinSet::new();
    tasks.spawn_local(health::watch(init.clone()));
    if let Some(console) = console.clone() {
        tasks.spawn_local(async move { console.copy_to_log().await });
    }
    app.runs.borrow_mut().begin(Instant::now());
    app.run.replace(Some(Run { pid, console, _stdin: stdin, _tasks: tasks }));
    Ok(())
}

/// Takes what a Dockerfile's `STOPSIGNAL` does: `SIGQUIT`, `QUIT`, `3` or `SIGRTMIN+3`.
fn signal_number(text: &str) -> Result<i32, Failure> {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
        STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let upper = text.to_ascii_uppercase();
    let name = upper.strip_prefix("SIG").unwrap_or(&upper);
    let from = |base: i32, offset: &str| match offset {
        "" => Some(base),
        _ => base.checked_add(offset.parse().ok()?),
    };
    let named = || (1..).zip(NAMES.split(' ')).find(|(_, it)| *it == name).map(|(it, _)| it);
    let number = match (name.strip_prefix("RTMIN"), name.strip_prefix("RTMAX")) {
        (Some(offset), _) => from(libc::SIGRTMIN(), offset),
        (_, Some(offset)) => from(libc::SIGRTMAX(), offset),
        _ => name.parse().ok().or_else(named),
    };
    number.filter(|number| (1..=libc::SIGRTMAX()).contains(number)).ok_or_else(|| {
        Failure::new(FailureKind::Invalid, format!("the stop signal {text:?} is not a signal"))
    })
}

#[cfg(test)]
mod tests {
    use super::signal_number;

    #[test]
    fn stop_signals_are_read_as_docker_reads_them() {
        for (text, number) in [
            ("SIGQUIT", libc::SIGQUIT),
            ("int", libc::SIGINT),
            ("SIGWINCH", libc::SIGWINCH),
            ("SYS", libc::SIGSYS),
            ("15", libc::SIGTERM),
            ("SIGRTMIN+3", 37),
            ("RTMAX-1", 63),
        ] {
            assert_eq!(signal_number(text), Ok(number), "{text}");
        }
        for text in ["", "0", "-1", "65", "SIGNOPE", "RTMIN+x", "RTMAX+2147483647"] {
            assert!(signal_number(text).is_err(), "{text}");
        }
    }
}
