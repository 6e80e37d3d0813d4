//! A plan as a unified diff for `pull --dry-run`, or as counts of lines for `pull --stat`.

use std::fmt::Write;
use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, Result};
use report::text;
use similar::{ChangeTag, TextDiff};

use super::plan::ApplyPlan;
use crate::tree::baseline::Content;
use crate::tree::folder::HostFolder;

/// A larger file is treated as binary.
pub(crate) const MAX_TEXT: u64 = 1 << 20;
/// After this time a diff is still correct, but may not be the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Lines,
    Counts,
}

/// Calls `show` with what there is to say of each path. Control characters are escaped.
pub(crate) fn show_each(
    plan: &ApplyPlan,
    folder: &HostFolder,
    detail: Detail,
    mut show: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let (mut files, mut added, mut removed) = (0, 0, 0);
    for (path, step) in &plan.steps {
        let [old, new] = step.files_or_links();
        if old.or(new).is_none() {
            continue;
        }
        let before = text(old, || Ok(folder.read(path)?.0))
            .with_context(|| format!("cannot read {path}"))?;
        let after = text(new, || step.read(path, &plan.buffer))?;
        if detail == Detail::Lines {
            show(&of_file(path, [old, new], before.zip(after))?)?;
            continue;
        }
        let counts = before.zip(after).map(|(before, after)| count_lines(&before, &after));
        let counted = counts.map_or("binary".into(), |[plus, minus]| format!("+{plus} -{minus}"));
        let verb = verb([old, new].map(|it| it.is_some()));
        show(&format!("{counted:>15}  {verb} {}\n", text::printable(path)))?;
        let [plus, minus] = counts.unwrap_or_default();
        (files, added, removed) = (files + 1, added + plus, removed + minus);
    }
    if files > 0 {
        let plural = if files == 1 { "" } else { "s" };
        show(&format!("{:>15}  in {files} file{plural}\n", format!("+{added} -{removed}")))?;
    }
    Ok(())
}

/// Those added, and those removed.
fn count_lines(before: &str, after: &str) -> [usize; 2] {
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(before, after);
    let count = |tag| diff.iter_all_changes().filter(|change| change.tag() == tag).count();
    [ChangeTag::Insert, ChangeTag::Delete].map(count)
}

fn of_file(
    path: &str,
    [old, new]: [Option<&Content>; 2],
    texts: Option<(String, String)>,
) -> Result<String> {
    let path = text::printable(path);
    let mut out = format!("diff --git a/{path} b/{path}\n");
    match (old.map(git_mode), new.map(git_mode)) {
        (None, Some(mode)) => writeln!(out, "new file mode {mode}")?,
        (Some(mode), None) => writeln!(out, "deleted file mode {mode}")?,
        (Some(old), Some(new)) if old != new => writeln!(out, "old mode {old}\nnew mode {new}")?,
        _ => {}
    }
    let from = old.map_or("/dev/null".to_owned(), |_| format!("a/{path}"));
    let to = new.map_or("/dev/null".to_owned(), |_| format!("b/{path}"));
    let Some((before, after)) = texts else {
        return Ok(format!("{out}Binary files {from} and {to} differ\n"));
    };
    let [before, after] = [before, after].map(|text| escaped(&text));
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&before, &after);
    write!(out, "{}", diff.unified_diff().header(&from, &to))?;
    Ok(out)
}

/// `None` if it is not text.
pub(crate) fn text<R: Read>(
    content: Option<&Content>,
    open: impl FnOnce() -> io::Result<R>,
) -> io::Result<Option<String>> {
    let mut bytes = Vec::new();
    match content {
        Some(Content::File { .. }) => drop(open()?.take(MAX_TEXT + 1).read_to_end(&mut bytes)?),
        Some(Content::Link(target)) => bytes.extend(target.bytes()),
        _ => {}
    }
    Ok(only_text(bytes))
}

pub(crate) fn only_text(bytes: Vec<u8>) -> Option<String> {
    let is_text = |text: &String| text.len() as u64 <= MAX_TEXT && !text.contains('\0');
    String::from_utf8(bytes).ok().filter(is_text)
}

/// For before a comparison, so that a change of line endings shows too.
pub(crate) fn escaped(text: &str) -> String {
    text::printable_lines(&text.replace('\r', "\\r"))
}

/// By whether the path exists before, and after.
pub(crate) fn verb(exists: [bool; 2]) -> &'static str {
    match exists {
        [false, _] => "created",
        [_, false] => "deleted",
        _ => "changed",
    }
}

pub(crate) fn git_mode(content: &Content) -> &'static str {
    match content {
        Content::File { executable: true, .. } => "100755",
        Content::File { executable: false, .. } => "100644",
        Content::Link(_) => "120000",
        Content::Folder | Content::Disputed => "040000",
    }
}
