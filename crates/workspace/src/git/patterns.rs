//! One file of ignore patterns.

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

pub struct Patterns(Gitignore);

impl Patterns {
    pub fn parse(text: &[u8], ignores_case: bool) -> Self {
        let text = String::from_utf8_lossy(text);
        let mut builder = GitignoreBuilder::new(".");
        let _ = builder.allow_unclosed_class(false).case_insensitive(ignores_case);
        for line in text.trim_start_matches('\u{feff}').lines().filter_map(as_git_reads) {
            // To git, a pattern that is malformed matches nothing.
            let _ = builder.add_line(None, &line);
        }
        Self(builder.build().unwrap_or_else(|_| Gitignore::empty()))
    }

    /// Whether the path is ignored, or `None` if no pattern speaks of it.
    pub fn judge(&self, path: &str, is_folder: bool) -> Option<bool> {
        match self.0.matched(path, is_folder) {
            Match::None => None,
            verdict => Some(verdict.is_ignore()),
        }
    }
}

/// The crate reads a glob as a shell does. To git, braces are plain, a run of stars counts as two,
/// and `[!a]` is no slash. `None` for what matches nothing.
fn as_git_reads(line: &str) -> Option<String> {
    let (sign, pattern) = line.split_at(usize::from(line.starts_with('!')));
    let trimmed = pattern.trim_end_matches(' ');
    let body = trimmed.strip_suffix('/');
    let is_cut_off = |body: &str| (body.len() - body.trim_end_matches('\\').len()) % 2 == 1;
    if line.starts_with('#')
        || body.unwrap_or(trimmed).is_empty()
        || pattern.contains("//")
        || body.is_some_and(is_cut_off)
    {
        return None;
    }
    let is_anchored = body.unwrap_or(trimmed).contains('/');
    let (mut glob, mut rest) = (format!("{sign}{}", if is_anchored { "" } else { "**/" }), pattern);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '\\' => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            '[' => rest.find(']').map_or(rest.len(), |end| end + 1),
            '*' => rest.len() - rest.trim_start_matches('*').len(),
            _ => first.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        let negated = token.strip_prefix("[!").or(token.strip_prefix("[^"));
        match (first, negated.filter(|class| !class.starts_with([']', '-']))) {
            ('{' | '}', _) => glob.extend(['\\', first]),
            ('*', _) => glob.push_str(&token[..length.min(2)]),
            (_, Some(class)) => glob.extend(["[!/", class]),
            _ => glob.push_str(token),
        }
        rest = after;
    }
    Some(glob)
}
