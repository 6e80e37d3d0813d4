//! The job: one command that outlives its client. Its output goes to the log, and to the one
//! client that is attached.

mod modes;
mod paint;
mod screen;
mod transcript;
mod watcher;

use std::cell::RefCell;
use std::future;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, WaitStatus};
use session_protocol::{
    CallEvent, Control, Exit, JobStatus, Parting, Receiver, Sender, Stream, TerminalSize,
};
use tokio::sync::{mpsc, oneshot, watch};

use self::screen::Screen;
use self::watcher::Watcher;
use crate::cgroup::Cgroup;
use crate::deadline::Deadline;
use crate::streams::output::{self, LINGER, Sink, Source};
use crate::streams::stdio::{Stdin, Terminal};
use crate::{children, sys};

const LOOK: Duration = Duration::from_millis(500);
const WARNING_SECONDS: u64 = 5 * 60;

pub struct Job {
    pid: Pid,
    console: Option<Console>,
    watcher: RefCell<Option<Rc<Watcher>>>,
    exit: watch::Sender<Option<Exit>>,
}

struct Console {
    terminal: Terminal,
    keyboard: Stdin,
    screen: RefCell<Screen>,
}

/// One client's side of a call.
pub struct Call {
    pub input: Receiver,
    pub output: Sender,
    pub controls: mpsc::UnboundedReceiver<Control>,
}

impl Job {
    /// Without a terminal, `stdin` comes back: it belongs to the client that began the job.
    pub fn new(
        pid: Pid,
        stdin: Stdin,
        terminal: Option<(Terminal, TerminalSize)>,
    ) -> (Self, Option<Stdin>) {
        let (console, pipe) = match terminal {
            Some((terminal, size)) => (
                Some(Console { terminal, keyboard: stdin, screen: Screen::new(size).into() }),
                None,
            ),
            None => (None, Some(stdin)),
        };
        (Self { pid, console, watcher: RefCell::default(), exit: Default::default() }, pipe)
    }

    pub async fn attend_from_the_start(&self, call: Call, pipe: Option<Stdin>) -> Parting {
        let watcher = self.admit(&call.output, self.console.is_some());
        self.attend(&watcher, call, pipe).await
    }

    /// A client with a `size` gets the screen as it is, and any other the lines of the log.
    pub async fn attend_from_now(&self, call: Call, size: Option<TerminalSize>) -> Parting {
        let console = self.console.as_ref().zip(size).filter(|_| self.status().exit.is_none());
        let watcher = self.admit(&call.output, console.is_some());
        if let Some((console, size)) = console {
            console.resize(size);
            // No shell is there to wake a program that suspended itself at Ctrl-Z.
            sys::kill(-self.pid.as_raw_pid(), libc::SIGCONT);
            let picture = console.screen.borrow().picture();
            watcher.send(Stream::Stdout, picture.as_bytes()).await;
        }
        self.attend(&watcher, call, None).await
    }

    pub fn status(&self) -> JobStatus {
        JobStatus { has_terminal: self.console.is_some(), exit: *self.exit.borrow() }
    }

    fn admit(&self, output: &Sender, has_screen: bool) -> Rc<Watcher> {
        let watcher = Rc::new(Watcher::new(output.clone(), has_screen));
        self.watcher.replace(Some(watcher.clone())).inspect(|it| it.dismiss(Parting::Replaced));
        watcher
    }

    async fn attend(
        &self,
        watcher: &Watcher,
        Call { mut input, mut controls, .. }: Call,
        pipe: Option<Stdin>,
    ) -> Parting {
        let console = self.console.as_ref().filter(|_| watcher.has_screen);
        let feed = async {
            if let Some(pipe) = pipe {
                pipe.feed(input).await;
            } else if let Some(console) = console {
                while let Ok(CallEvent::Data(_, keys)) = input.next().await
                    && console.keyboard.write(&keys).await.is_ok()
                {}
            }
            future::pending().await
        };
        let obey = async {
            while let Some(control) = controls.recv().await {
                match control {
                    Control::Interrupt => sys::kill(-self.pid.as_raw_pid(), libc::SIGINT),
                    Control::End => sys::kill(-self.pid.as_raw_pid(), libc::SIGTERM),
                    Control::Resize(size) => console.iter().for_each(|it| it.resize(size)),
                }
            }
        };
        let mut exit = self.exit.subscribe();
        let parting = tokio::select! {
            // First, as the number of a process that was reaped may be another's by now.
            biased;
            Ok(exit) = exit.wait_for(Option::is_some) => Parting::Ended(exit.unwrap_or_default()),
            parting = watcher.dismissed() => parting,
            // The client has gone, so nobody hears why.
            () = obey => Parting::Stalled,
            never = feed => never,
        };
        watcher.dismiss(parting);
        parting
    }

    pub async fn run(
        self: Rc<Self>,
        sources: Vec<Source>,
        exited: oneshot::Receiver<WaitStatus>,
        cgroup: Rc<Cgroup>,
        deadline: Arc<Deadline>,
    ) {
        let oom_kills = cgroup.oom_kills();
        let (ended, has_ended) = oneshot::channel();
        let wait = async {
            let status = exited.await.expect("the reaper outlives every job");
            let _ = ended.send(());
            children::exit_code(status)
        };
        let cutoff = async {
            let _ = has_ended.await;
            tokio::time::sleep(LINGER).await;
        };
        let (code, _) = tokio::select! {
            done = async { tokio::join!(wait, output::deliver(sources, &*self, None, cutoff)) } => done,
            never = self.keep_the_log(&deadline) => never,
        };
        if let Some(console) = &self.console {
            let rest = console.screen.borrow_mut().last_lines();
            self.write_lines(&rest).await;
        }
        crate::report(format_args!("the agent exited with {code}"));
        let out_of_memory = code != 0 && cgroup.oom_kills() > oom_kills;
        self.exit.send_replace(Some(Exit { code, out_of_memory, ..Exit::default() }));
    }

    /// Writes what has settled on the screen, and warns once of each deadline.
    async fn keep_the_log(&self, deadline: &Deadline) -> ! {
        let mut warned_of = None;
        loop {
            tokio::time::sleep(LOOK).await;
            if let Some(console) = &self.console {
                let lines = console.screen.borrow_mut().settled_lines();
                self.write_lines(&lines).await;
            }
            let deadline = deadline.current();
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            let left = deadline.saturating_sub(now);
            if left <= WARNING_SECONDS && warned_of.replace(deadline) != Some(deadline) {
                crate::report(format_args!(
                    "this sandbox ends in {left} s; `manage extend` gives it longer"
                ));
            }
        }
    }

    async fn write_lines(&self, lines: &str) {
        self.write(Stream::Stdout, lines.as_bytes()).await;
    }

    /// To the log, and to a client that has no screen.
    async fn write(&self, stream: Stream, data: &[u8]) {
        // A job must not stall because its log is lost.
        let _ = io::stdout().write_all(data).and_then(|()| io::stdout().flush());
        if let Some(watcher) = self.attached().filter(|it| !it.has_screen) {
            watcher.send(stream, data).await;
        }
    }

    fn attached(&self) -> Option<Rc<Watcher>> {
        self.watcher.borrow().clone().filter(|watcher| watcher.is_there())
    }
}

impl Sink for Job {
    async fn take(&self, stream: Stream, data: &[u8]) {
        // A flood of output must not starve the sessions.
        tokio::task::yield_now().await;
        let Some(console) = &self.console else { return self.write(stream, data).await };
        let (lines, answers) = console.screen.borrow_mut().feed(data);
        match self.attached().filter(|it| it.has_screen) {
            Some(watcher) => watcher.send(stream, data).await,
            // A program that asks its terminal something would wait for good.
            None => console.terminal.type_in(answers.as_bytes()),
        }
        self.write_lines(&lines).await;
    }
}

impl Console {
    fn resize(&self, size: TerminalSize) {
        self.screen.borrow_mut().resize(size);
        self.terminal.resize(size);
    }
}
