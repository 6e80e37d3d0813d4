//! One Python process running the modules in `driver`.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use serde_json::json;
use session::{Captured, Output, Process, Session};
use session_protocol::{CHUNK, Control, Exec, Sender, Stream};

use super::displays::{self, Displays};
use super::printed::Printed;

/// Runs each pair of arguments as a module. The working directory leaves `sys.path` while they
/// import, as a `json.py` may lie there.
const BOOTSTRAP: &str = "\
import sys
sys.path[:] = filter(None, sys.path)
while sys.argv[1:]:
    name = sys.argv.pop(1)
    sys.modules[name] = type(sys)(name)
    exec(compile(sys.argv.pop(1), '<driver>', 'exec'), vars(sys.modules[name]))";
/// Each after those that it imports.
const DRIVER: [[&str; 2]; 7] = [
    ["paddock_imports", include_str!("driver/paddock_imports.py")],
    ["paddock_loop", include_str!("driver/paddock_loop.py")],
    ["paddock_cells", include_str!("driver/paddock_cells.py")],
    ["paddock_formats", include_str!("driver/paddock_formats.py")],
    ["paddock_figures", include_str!("driver/paddock_figures.py")],
    ["paddock_displays", include_str!("driver/paddock_displays.py")],
    ["paddock_driver", include_str!("driver/paddock_driver.py")],
];
/// A value and an error of a megabyte each, escaped for JSON, and the displays.
const MAX_ANSWER: usize = (13 << 20) + displays::MAX_BYTES;
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Interpreter {
    process: Process,
    /// These three are kept here so that a call that is dropped half-way can be finished.
    request: Vec<u8>,
    sent: usize,
    answer: Vec<u8>,
    /// Output that came between two pieces of code, from a thread or a child.
    backlog: Captured,
    busy: bool,
    /// Why this process is of no more use.
    lost: Option<String>,
}

pub(super) enum Reaction {
    Answered(DriverAnswer),
    Lost(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct DriverAnswer {
    pub(super) value: Option<String>,
    pub(super) displays: Displays,
    pub(super) error: Option<String>,
    pub(super) truncated: bool,
    pub(super) complete: bool,
}

pub(super) struct Interrupter(Option<Sender>);

impl Interpreter {
    pub(super) async fn start(session: &Session) -> Result<Self> {
        let argv = ["python3", "-u", "-c", BOOTSTRAP].into_iter().chain(DRIVER.concat());
        let exec = Exec { argv: argv.map(Into::into).collect(), results: true, ..Exec::default() };
        let mut python = Self {
            process: session.spawn(exec)?,
            request: Vec::new(),
            sent: 0,
            answer: Vec::new(),
            backlog: Captured::default(),
            busy: false,
            lost: None,
        };
        let mut printed = Printed::default();
        let ready = tokio::time::timeout(PATIENCE, python.ask("", true, &mut printed)).await;
        if let Reaction::Lost(why) =
            ready.map_err(|_| anyhow!("Python did not start in time"))??
        {
            let said = String::from_utf8_lossy(&printed.kept.stderr);
            let last = said.lines().last().unwrap_or(&why);
            let last = last.replace(char::is_control, " ");
            bail!("the REPL needs Python 3.7 or later in the image: {last:.500}");
        }
        Ok(python)
    }

    pub(super) async fn ask(
        &mut self,
        code: &str,
        check: bool,
        printed: &mut Printed<'_>,
    ) -> Result<Reaction> {
        self.request = format!("{}\n", json!({ "code": code, "check": check })).into();
        (self.sent, self.busy) = (0, true);
        let backlog = std::mem::take(&mut self.backlog);
        printed.kept.truncated = backlog.truncated;
        printed.add(Stream::Stdout, backlog.stdout.into());
        printed.add(Stream::Stderr, backlog.stderr.into());
        self.finish(printed).await
    }

    /// If Python is lost, the answer is yes: running the lines then says what happened.
    pub(super) async fn is_complete(&mut self, lines: &str) -> Result<bool> {
        let mut printed = Printed::default();
        let outcome = tokio::time::timeout(PATIENCE, self.ask(lines, true, &mut printed)).await;
        self.backlog = printed.kept;
        Ok(!matches!(outcome, Ok(Ok(Reaction::Answered(DriverAnswer { complete: false, .. })))))
    }

    /// Sends the rest of the request and waits for its answer. It may be dropped and called again.
    pub(super) async fn finish(&mut self, printed: &mut Printed<'_>) -> Result<Reaction> {
        loop {
            if let Some(why) = &self.lost {
                return Ok(Reaction::Lost(why.clone()));
            }
            let unsent = &self.request[self.sent..];
            let chunk = &unsent[..unsent.len().min(CHUNK)];
            let (is_waiting, has_room) = (printed.is_waiting(), printed.has_room());
            let output = tokio::select! {
                Ok(()) = self.process.input.send(Stream::Stdin, chunk), if !chunk.is_empty() => {
                    self.sent += chunk.len();
                    continue;
                }
                () = printed.pass_on(), if is_waiting => continue,
                output = self.process.output.next(), if has_room => output?,
            };
            match output {
                Output::Data(Stream::Results, data) => self.answer.extend_from_slice(&data),
                Output::Data(stream, data) => printed.add(stream, data),
                Output::Exit(exit) if exit.out_of_memory => {
                    self.lost = Some("Python ran out of memory".into());
                }
                Output::Exit(exit) => {
                    self.lost = Some(format!("Python exited with code {}", exit.code));
                }
            }
            if self.answer.ends_with(b"\n") || self.answer.len() > MAX_ANSWER {
                self.busy = false;
                match serde_json::from_slice(&std::mem::take(&mut self.answer)) {
                    Ok(answer) => return Ok(Reaction::Answered(answer)),
                    Err(_) => self.lost = Some("Python's answer was garbled".into()),
                }
            }
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.busy
    }

    pub(super) fn interrupt(&self) {
        self.process.input.control(Control::Interrupt);
    }

    pub(super) fn interrupt_on_drop(&self) -> Interrupter {
        Interrupter(Some(self.process.input.clone()))
    }
}

impl Interrupter {
    pub(super) fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for Interrupter {
    fn drop(&mut self) {
        if let Some(python) = &self.0 {
            python.control(Control::Interrupt);
        }
    }
}
