//! A prompt for the Python session.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use model::spec::Span;
use report::text;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::ServiceArguments;
use crate::cli::print;
use crate::tools::{Evaluation, Repl};

#[derive(clap::Args)]
pub(crate) struct Prompt {
    #[command(flatten)]
    target: ServiceArguments,
    /// Interrupt a statement that takes longer than this
    #[arg(long, value_name = "TIME", default_value = "30s")]
    timeout: Span,
    /// Print a line of JSON for each statement
    #[arg(long)]
    json: bool,
}

impl Prompt {
    pub(super) async fn run(self) -> Result<()> {
        let mut python = self.target.open().await?.repl();
        // Starts Python, so that an image without it fails before anything is typed.
        python.is_complete("").await?;
        let (mut lines, mut pending) = (BufReader::new(tokio::io::stdin()).lines(), String::new());
        let on_terminal = io::stdin().is_terminal();
        loop {
            if on_terminal {
                print::verbatim(if pending.is_empty() { ">>> " } else { "... " });
            }
            let line = tokio::select! {
                line = lines.next_line() => line.context("cannot read stdin")?,
                _ = tokio::signal::ctrl_c(), if on_terminal => {
                    print::note("");
                    pending.clear();
                    continue;
                }
            };
            let Some(line) = line else { return self.evaluate(&mut python, &mut pending).await };
            // Unlike Python's own prompt, this needs no blank line after a block.
            if !pending.is_empty()
                && begins_statement(&line)
                && python.is_complete(&pending).await?
            {
                self.evaluate(&mut python, &mut pending).await?;
            }
            pending.push_str(&line);
            let complete = python.is_complete(&pending).await?;
            pending.push('\n');
            if complete {
                self.evaluate(&mut python, &mut pending).await?;
            }
        }
    }

    async fn evaluate(&self, python: &mut Repl, pending: &mut String) -> Result<()> {
        let code = std::mem::take(pending);
        if code.trim().is_empty() {
            return Ok(());
        }
        let mut by_user = false;
        let stop = async {
            tokio::select! {
                () = tokio::time::sleep(self.timeout.duration()) => {}
                _ = tokio::signal::ctrl_c(), if io::stdin().is_terminal() => by_user = true,
            }
        };
        let mut evaluation = python.run_until(&code, stop, None).await?;
        evaluation.timed_out &= !by_user;
        if self.json { print::json_line(&evaluation) } else { self.show(&evaluation) }
    }

    fn show(&self, evaluation: &Evaluation) -> Result<()> {
        print::bytes(text::printable_lines(&evaluation.stdout).as_bytes())?;
        for display in &evaluation.displays {
            let rich: Vec<_> = display.keys().filter(|it| *it != "text/plain").collect();
            if let Some(plain) = display.get("text/plain")
                && (rich.is_empty() || Some(plain) != evaluation.value.as_ref())
            {
                print::out(text::printable_lines(plain))?;
            }
            if !rich.is_empty() {
                print::note(format!("[shown as {}; --json has the data]", text::listed(rich)));
            }
        }
        if let Some(value) = &evaluation.value {
            print::out(text::printable_lines(value))?;
        }
        let problems = [&evaluation.stderr].into_iter().chain(&evaluation.error);
        problems.filter(|text| !text.is_empty()).for_each(|text| print::note(text.trim_end()));
        if evaluation.timed_out {
            print::warn(format!("timed out after {}", self.timeout));
        }
        if evaluation.truncated {
            print::warn("the output was cut: a text at 1 MiB, or the displays at 100 or 16 MiB");
        }
        Ok(())
    }
}

/// Whether the line cannot belong to a block above it.
fn begins_statement(line: &str) -> bool {
    let word = line.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
    line.starts_with(|c: char| !c.is_whitespace() && c != '#')
        && !["else", "elif", "except", "finally"].contains(&word)
}
