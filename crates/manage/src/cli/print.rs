//! Prints. Data goes to stdout; progress and errors go to stderr.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use report::events::Event;
use report::text;
use serde::Serialize;

/// The steps that are being drawn. Other messages must step around the last of them.
static BARS: Mutex<BTreeMap<u64, ProgressBar>> = Mutex::new(BTreeMap::new());

/// Writes a line of data. Untrusted text must have been through [`text::printable`] or [`text::table`].
pub(crate) fn out(text: impl AsRef<str>) -> Result<()> {
    bytes(format!("{}\n", text.as_ref()).as_bytes())
}

/// Writes data exactly as it is.
pub(crate) fn bytes(data: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(data)?;
    Ok(stdout.flush()?)
}

pub(crate) fn json(report: &impl Serialize) -> Result<()> {
    out(inert(&serde_json::to_string_pretty(report)?))
}

/// The same on one line.
pub(crate) fn json_line(report: &impl Serialize) -> Result<()> {
    out(inert(&serde_json::to_string(report)?))
}

/// Tells the user something. The text may span lines and hold untrusted parts.
pub(crate) fn note(text: impl AsRef<str>) {
    let text = text::printable_lines(text.as_ref());
    // With stderr gone there is nobody left to tell.
    let write = || drop(writeln!(io::stderr(), "{text}"));
    match bars().last_key_value() {
        Some((_, bar)) => bar.suspend(write),
        None => write(),
    }
}

pub(crate) fn warn(text: impl AsRef<str>) {
    note(format!("warning: {}", text.as_ref()));
}

/// Writes text of our own to stderr as it is: a prompt, or a line for a terminal in raw mode.
pub(crate) fn verbatim(text: &str) {
    drop(write!(io::stderr(), "{text}"));
}

/// Whether somebody sees what is printed, and can answer it.
pub(crate) fn has_a_reader() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks a yes-or-no question, or returns `None` where nobody can answer.
pub(crate) fn confirm(question: &str) -> Result<Option<bool>> {
    if !io::stdin().is_terminal() {
        return Ok(None);
    }
    verbatim(&format!("{question} [y/N] "));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}

/// Shows what a library reports. A step is a spinner on a terminal, and otherwise one line.
pub(super) fn show(event: Event) {
    match event {
        Event::Note(text) => note(text),
        Event::Warning(text) => warn(text),
        Event::Began { step, what, counts_bytes } => {
            let count = if counts_bytes { ": {binary_bytes} ({binary_bytes_per_sec})" } else { "" };
            let style = ProgressStyle::with_template(&["{spinner} {msg}", count].concat());
            let bar = ProgressBar::new_spinner().with_style(style.expect("the template is ours"));
            if bar.is_hidden() {
                return note(format!("{what}..."));
            }
            let bar = bar.with_message(text::printable(&what));
            bar.enable_steady_tick(Duration::from_millis(100));
            bars().insert(step, bar);
        }
        Event::Advanced { step, bytes } => {
            bars().get(&step).into_iter().for_each(|bar| bar.inc(bytes))
        }
        Event::Ended { step } => {
            bars().remove(&step).iter().for_each(ProgressBar::finish_and_clear)
        }
        _ => {}
    }
}

fn bars() -> MutexGuard<'static, BTreeMap<u64, ProgressBar>> {
    BARS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// JSON may hold the 8-bit controls as they are, and a terminal obeys them.
fn inert(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => safe += &format!("\\u{:04x}", u32::from(character)),
            _ => safe.push(character),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_value_and_holds_no_control() {
        let text = "\u{9d}52;c;eA==\u{9c}\x1b\x7fé";
        let json = inert(&serde_json::to_string(text).unwrap());
        assert!(!json.contains(char::is_control));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
