//! The only place that prints. Data goes to stdout; progress and errors go to stderr.

use std::io::{IsTerminal, Write, self};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

/// The bar being drawn, which other messages must step around.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Writes a line of data. Untrusted text must have been through [`printable`] or [`table`].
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
    let text = printable_lines(text.as_ref());
    // With stderr gone there is nobody left to tell.
    let write = || drop(writeln!(io::stderr(), "{text}"));
    match current_bar() {
        Some(bar) => bar.suspend(write),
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

/// A step under way: a spinner on a terminal, otherwise one line. It ends when dropped.
pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub(crate) fn start(step: impl AsRef<str>) -> Self {
        Self::styled(step.as_ref(), "{spinner} {msg}")
    }

    /// A step that counts bytes with [`Progress::advance`].
    pub(crate) fn transfer(step: impl AsRef<str>) -> Self {
        Self::styled(step.as_ref(), "{spinner} {msg}: {binary_bytes} ({binary_bytes_per_sec})")
    }

    pub(crate) fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    fn styled(step: &str, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the template is ours");
        let bar = ProgressBar::new_spinner().with_style(style).with_message(printable(step));
        if bar.is_hidden() {
            note(format!("{step}..."));
        } else {
            bar.enable_steady_tick(Duration::from_millis(100));
            set_bar(Some(bar.clone()));
        }
        Self(bar)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        set_bar(None);
    }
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

fn current_bar() -> Option<ProgressBar> {
    BAR.lock().ok()?.clone()
}

fn set_bar(bar: Option<ProgressBar>) {
    if let Ok(mut current) = BAR.lock() {
        *current = bar;
    }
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
