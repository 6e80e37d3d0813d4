//! `.dockerignore`, as Docker reads it, quirks included. The lab compares the two on generated rules.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use config::text_file;
use regex_automata::meta::Regex;
use workspace::pack::Inclusion;

const SPECIAL: [char; 5] = ['*', '?', '[', ']', '\\'];

/// They differ in which excluded folders they search for exceptions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Builder {
    Classic,
    BuildKit,
}

pub(super) struct Dockerignore(Vec<IgnoreRule>, Builder);

struct IgnoreRule {
    text: String,
    pattern: Regex,
    is_exception: bool,
}

impl Dockerignore {
    /// A Dockerfile's own ignore file takes the place of the context's.
    pub(super) fn for_build(context: &Path, dockerfile: &Path, builder: Builder) -> Result<Self> {
        let candidates: [PathBuf; 2] =
            [dockerfile.with_added_extension("dockerignore"), context.join(".dockerignore")];
        let Some(path) = candidates.iter().find(|path| path.exists()) else {
            return Ok(Self(Vec::new(), builder));
        };
        let rules = Self::parse(&text_file::read(path)?, builder);
        rules.with_context(|| format!("{} is wrong", path.display()))
    }

    pub(super) fn choose(&self, path: &Path) -> Inclusion {
        if !self.excludes(path) {
            return Inclusion::Include;
        }
        let may_lie_below = |rule: &IgnoreRule| {
            Path::new(&rule.text).starts_with(path)
                || (self.1 == Builder::BuildKit && rule.text.contains(SPECIAL))
        };
        let exceptions = || self.0.iter().filter(|rule| rule.is_exception);
        if exceptions().any(may_lie_below) { Inclusion::Enter } else { Inclusion::Exclude }
    }

    /// The last rule that matches decides, and a rule that matched a folder matches all in it. But
    /// Docker does not try a rule that would change nothing, so that one has not matched the folder.
    fn excludes(&self, path: &Path) -> bool {
        let (mut matched, mut excluded) = (vec![false; self.0.len()], false);
        let mut part = PathBuf::new();
        for name in path {
            part.push(name);
            excluded = false;
            for (rule, matched) in self.0.iter().zip(&mut matched) {
                let matches = || {
                    rule.pattern.is_match(&*String::from_utf8_lossy(part.as_os_str().as_bytes()))
                };
                *matched = *matched || (rule.is_exception == excluded && matches());
                excluded = if *matched { !rule.is_exception } else { excluded };
            }
        }
        excluded
    }

    fn parse(text: &str, builder: Builder) -> Result<Self> {
        let lines = text.lines().enumerate();
        let lines = lines.filter(|(_, line)| !line.starts_with('#') && !line.trim().is_empty());
        let rules = lines.map(|(index, line)| {
            // Its text is not shown, as the file may be a link to any other.
            IgnoreRule::parse(line.trim())
                .with_context(|| format!("line {} is no pattern", index + 1))
        });
        Ok(Self(rules.collect::<Result<_>>()?, builder))
    }
}

impl IgnoreRule {
    fn parse(line: &str) -> Result<Self> {
        let exception = line.strip_prefix('!');
        let written = exception.unwrap_or(line).trim();
        ensure!(!written.is_empty(), "nothing follows the `!`");
        let text = clean(written);
        let pattern = Regex::new(&format!("^{}$", expression(&text)));
        let pattern = pattern.ok().context("a `[` is not closed, or a `\\` escapes nothing")?;
        Ok(Self { text, pattern, is_exception: exception.is_some() })
    }
}

/// Without `.`, `..` and needless slashes.
fn clean(pattern: &str) -> String {
    let mut parts = Vec::new();
    for part in pattern.split('/').filter(|part| !["", "."].contains(part)) {
        match parts.last() {
            Some(&last) if part == ".." && last != ".." => drop(parts.pop()),
            None if part == ".." && pattern.starts_with('/') => {}
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

fn expression(pattern: &str) -> String {
    let literal = |character: char| format!("\\x{{{:x}}}", u32::from(character));
    // Before plain text, `**` also matches a part of a name.
    if let Some(end) = pattern.strip_prefix("**")
        && !end.starts_with('/')
        && !end.contains(SPECIAL)
    {
        return format!("(?s:.*){}", end.chars().map(literal).collect::<String>());
    }
    let (mut expression, mut rest) = (String::new(), pattern.chars().peekable());
    while let Some(character) = rest.next() {
        expression += &match character {
            '*' if rest.next_if_eq(&'*').is_some() => {
                rest.next_if_eq(&'/');
                if rest.peek().is_some() { "(?s:.*/)?".into() } else { "(?s:.*)".into() }
            }
            '*' => "[^/]*".into(),
            '?' => "[^/]".into(),
            '\\' => rest.next().map_or("(".into(), literal),
            '[' | ']' | '-' => character.into(),
            '^' if expression.ends_with('[') => character.into(),
            _ => literal(character),
        };
    }
    expression
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(rules: &str, path: &str, builder: Builder) -> Inclusion {
        Dockerignore::parse(rules, builder).unwrap().choose(path.as_ref())
    }

    #[test]
    fn patterns_mean_what_they_mean_to_docker() {
        let cases = [
            ("**id_rsa", "keys/id_rsa", true),
            ("**id_rsa", "keys/my_id_rsa", true),
            ("**/id_rsa", "keys/my_id_rsa", false),
            ("*.md", "docs/a.md", false),
            ("/docs/", "docs/a.md", true),
            ("a/../b", "b", true),
            (" #a", "#a", true),
            ("{a,b}", "a", false),
            ("[!a]", "b", false),
            ("[^a]", "b", true),
            ("\\*", "a", false),
            ("*\n!a", "a/b", false),
            ("a\n!a/b\na", "a/b", false),
        ];
        for (rules, path, is_excluded) in cases {
            let choice = choice(rules, path, Builder::Classic);
            assert_eq!(choice != Inclusion::Include, is_excluded, "{rules:?} {path}");
        }
    }

    #[test]
    fn only_buildkit_searches_an_excluded_folder_for_a_wildcard() {
        assert_eq!(choice("a\n!**/keep", "a", Builder::Classic), Inclusion::Exclude);
        assert_eq!(choice("a\n!**/keep", "a", Builder::BuildKit), Inclusion::Enter);
        assert_eq!(choice("a\n!a/keep", "a", Builder::Classic), Inclusion::Enter);
    }

    #[test]
    fn a_wrong_pattern_is_refused_by_its_line_and_never_quoted() {
        for wrong in ["a\nhunter2[", "a\n!", "a\nhunter2\\"] {
            let error =
                format!("{:#}", Dockerignore::parse(wrong, Builder::Classic).err().unwrap());
            assert!(error.starts_with("line 2") && !error.contains("hunter2"), "{error}");
        }
    }
}
