//! Reports, kept in the data volume.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use wire::layout::WORKSPACE_DIR;

use crate::sandbox;

/// Their names, newest first.
pub fn list() -> io::Result<Vec<String>> {
    Ok(numbers()?.into_iter().rev().map(name).collect())
}

pub fn read(wanted: &str) -> Option<Vec<u8>> {
    fs::read(path(number(wanted)?)).ok()
}

/// Returns the new report's name.
pub fn write(attempts: &[String]) -> io::Result<String> {
    let section = |lines: &[String]| match lines {
        [] => "  none\n".to_owned(),
        _ => lines.iter().map(|line| format!("  {line}\n")).collect(),
    };
    let report = format!(
        "Paddock demo report\nWritten at {}\n\nAllowed hosts:\n{}\nHosts tried:\n{}",
        humantime::format_rfc3339_seconds(SystemTime::now()),
        section(&sandbox::hosts()),
        section(attempts),
    );
    let next = numbers()?.last().map_or(1, |last| last.saturating_add(1));
    File::create_new(path(next))?.write_all(report.as_bytes())?;
    Ok(name(next))
}

fn numbers() -> io::Result<Vec<u32>> {
    let entries = fs::read_dir(WORKSPACE_DIR)?.flatten();
    let mut numbers: Vec<u32> = entries.filter_map(|e| number(e.file_name().to_str()?)).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// Only a number is taken from a request, so it cannot name another file.
fn number(name: &str) -> Option<u32> {
    name.strip_prefix("report-")?.strip_suffix(".txt")?.parse().ok()
}

fn name(number: u32) -> String {
    format!("report-{number}.txt")
}

fn path(number: u32) -> PathBuf {
    Path::new(WORKSPACE_DIR).join(name(number))
}
