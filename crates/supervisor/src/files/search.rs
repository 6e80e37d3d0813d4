//! `glob` and `grep`. Both see hidden files, follow no link below their root, and pass over what
//! they may not read. Both return whether there were more results than they sent.

use std::fs;
use std::path::Path;

use globset::{GlobBuilder, GlobSet};
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};
use session_protocol::{At, Failure, FailureKind, MAX_FOUND, Match, Search, describe};
use walkdir::{DirEntry, WalkDir};

use super::{FileJob, content};

/// Characters of a matching line that are sent.
const MAX_LINE: usize = 2000;
/// A file is searched up to its first line that is longer than this.
const MAX_BUFFER: usize = 32 << 20;

pub fn glob(job: &mut FileJob, pattern: &str) -> Result<bool, Failure> {
    let root = job.path;
    fs::read_dir(root).at(root)?;
    let pattern =
        Path::new(pattern).strip_prefix(root).map_or(pattern, |it| it.to_str().unwrap_or(pattern));
    let pattern = pattern.trim_start_matches("./");
    let matcher = compile(pattern)?;
    let depth = if pattern.contains("**") { usize::MAX } else { pattern.split('/').count() };
    let mut found = 0;
    for entry in walk(root, depth).filter(|entry| entry.depth() > 0) {
        job.go_on()?;
        let name = entry.path().strip_prefix(root).unwrap_or(entry.path());
        if matcher.is_match(name)
            && let Ok(metadata) = entry.metadata()
        {
            if found == MAX_FOUND {
                return Ok(true);
            }
            found += 1;
            job.emit(&describe(entry.path(), name, &metadata))?;
        }
    }
    Ok(false)
}

pub fn grep(job: &mut FileJob, search: &Search) -> Result<bool, Failure> {
    let root = job.path;
    let is_folder = fs::metadata(root).at(root)?.is_dir();
    if is_folder { fs::read_dir(root).map(drop) } else { content::open_regular(root).map(drop) }
        .at(root)?;
    let matcher = RegexMatcherBuilder::new()
        .fixed_strings(search.literal)
        .case_insensitive(search.ignore_case)
        .multi_line(true)
        .line_terminator(Some(b'\n'))
        .size_limit(8 << 20)
        .dfa_size_limit(8 << 20)
        .build(&search.pattern)
        .map_err(bad_pattern)?;
    let filter = search.glob.as_deref().map(|glob| match glob.contains('/') {
        true => compile(glob.trim_start_matches("./")),
        false => compile(&format!("**/{glob}")),
    });
    let filter = filter.transpose()?;
    let mut searcher = SearcherBuilder::new()
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(MAX_BUFFER))
        .build();

    let base = if is_folder { root } else { root.parent().unwrap_or(root) };
    let (mut found, mut incomplete) = (0, false);
    for entry in walk(root, usize::MAX) {
        job.go_on()?;
        let path = entry.path();
        let wanted = |filter: &GlobSet| filter.is_match(path.strip_prefix(base).unwrap_or(path));
        if !(entry.file_type().is_file() || entry.depth() == 0)
            || !filter.as_ref().is_none_or(wanted)
        {
            continue;
        }
        let Ok(file) = content::open_regular(path) else { continue };
        let sink = sinks::Lossy(|line, text| {
            found += 1;
            let mut it = Match::default();
            it.path = path.components().collect::<std::path::PathBuf>().display().to_string();
            it.line = line;
            it.text = text.trim_end_matches(['\n', '\r']).chars().take(MAX_LINE).collect();
            Ok(found <= MAX_FOUND && job.emit(&it).is_ok())
        });
        incomplete |= searcher.search_reader(&matcher, file, sink).is_err();
        if found > MAX_FOUND {
            return Ok(true);
        }
    }
    Ok(incomplete)
}

/// Stays out of the kernel's own trees, unless the search starts in one.
fn walk(root: &Path, depth: usize) -> impl Iterator<Item = DirEntry> {
    let is_kernel = |path: &Path| path == "/proc" || path == "/sys";
    let entries = WalkDir::new(root).max_depth(depth).sort_by_file_name().into_iter();
    entries.filter_entry(move |entry| entry.depth() == 0 || !is_kernel(entry.path())).flatten()
}

fn compile(pattern: &str) -> Result<GlobSet, Failure> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).build().map_err(bad_pattern)?;
    // `compile_matcher` would panic on a pattern that is too large or too deep for a regex.
    GlobSet::new([glob]).map_err(bad_pattern)
}

fn bad_pattern(error: impl ToString) -> Failure {
    Failure::new(FailureKind::Invalid, error.to_string())
}
