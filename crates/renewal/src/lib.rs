//! Brings a changed image's files into a volume, and keeps what the app wrote.
//!
//! It is a three-way merge of whole files. A file is the image's if its content is as an earlier
//! listing has it, and otherwise the app's. Each step is atomic, so after a kill every file is as
//! one listing or another has it, and a job that names them all finishes the work.
//!
//! It runs as the app's user, while no app does, in a container that can write only to the volume.

mod apply;
mod decide;
mod listing;
mod look;
mod stores;
#[cfg(test)]
mod tests;

use std::io::{BufRead, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use self::listing::{Item, Listing, Name};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub volume: PathBuf,
    /// The folder that holds the files of `new`.
    pub source: PathBuf,
    pub new: Listing,
    /// Each listing that the volume may hold files of.
    pub earlier: Vec<Listing>,
    /// Whether `earlier` may lack one. Every difference from `new` is then reported.
    pub is_guess: bool,
    pub winner: Winner,
    /// Paths that stay as they are.
    pub spared: Vec<Name>,
    /// An empty volume stays so, for the engine to fill.
    pub skip_if_empty: bool,
}

/// Who gets a path that the new image has and the app wrote or deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Winner {
    App,
    /// The app's version is set aside.
    Image,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// How many files were added or replaced.
    pub renewed: usize,
    pub removed: Vec<Name>,
    /// Where the app's version stays, though the image's has changed.
    pub kept: Vec<Name>,
    /// Where the app's deletion stays, though the image's version has changed.
    pub missing: Vec<Name>,
    pub set_aside: Vec<Name>,
    /// The folders in the volume that hold what was ever set aside. The newest is last.
    pub asides: Vec<Name>,
    /// What the app's user may not read or change.
    pub refused: Vec<Name>,
}

/// Reads a job and writes its report, each as one line of JSON.
pub fn serve(mut input: impl BufRead, mut output: impl Write) -> Result<()> {
    let mut line = String::new();
    input.read_line(&mut line)?;
    let job: Job = serde_json::from_str(&line).context("the job is damaged")?;
    drop(line);
    writeln!(output, "{}", serde_json::to_string(&job.run()?)?)?;
    Ok(output.flush()?)
}

impl Job {
    pub fn run(&self) -> Result<Report> {
        // The merge of a start that was killed may still be at work.
        let turn = std::fs::File::open(&self.volume)?;
        let _has_no_locks = turn.lock();
        if self.skip_if_empty && self.volume.read_dir()?.next().is_none() {
            return Ok(Report::default());
        }
        let (steps, mut report) = decide::steps(self)?;
        apply::all(self, &steps, &mut report)?;
        Ok(report)
    }
}
