//! `.dockerignore`: patterns start at the context's top, and the last one that matches decides.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobSet};

use crate::folder::Choice;
use crate::text_file;

#[derive(Default)]
pub(super) struct Rules(Vec<Rule>);

struct Rule {
    pattern: GlobSet,
    includes: bool,
}

impl Rules {
    /// A Dockerfile's own ignore file takes the place of the context's.
    pub(super) fn for_build(context: &Path, dockerfile: &Path) -> Result<Self> {
        let candidates: [PathBuf; 2] =
            [dockerfile.with_added_extension("dockerignore"), context.join(".dockerignore")];
        let Some(path) = candidates.iter().find(|path| path.exists()) else {
            return Ok(Self::default());
        };
        Self::parse(&text_file::read(path)?).with_context(|| format!("{} is wrong", path.display()))
    }

    pub(super) fn choose(&self, path: &Path) -> Choice {
        let matches = |rule: &Rule| {
            path.ancestors().any(|part| !part.as_os_str().is_empty() && rule.pattern.is_match(part))
        };
        match self.0.iter().rposition(matches) {
            None => Choice::Include,
            Some(last) if self.0[last].includes => Choice::Include,
            Some(last) if self.0[last..].iter().any(|rule| rule.includes) => Choice::Enter,
            Some(_) => Choice::Exclude,
        }
    }

    fn parse(text: &str) -> Result<Self> {
        let lines =
            text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let rules = lines.map(|line| {
            let exception = line.strip_prefix('!');
            let parts = exception
                .unwrap_or(line)
                .trim()
                .split('/')
                .filter(|part| !["", "."].contains(part));
            let pattern =
                parts.collect::<Vec<_>>().join("/").replace('{', "[{]").replace('}', "[}]");
            // To Docker, `**.log` crosses folders too.
            let pattern = pattern.replace("**.", "**/*.");
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build()?;
            Ok(Rule { pattern: GlobSet::new([glob])?, includes: exception.is_some() })
        });
        rules.collect::<Result<_>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_matching_pattern_decides() {
        let rules =
            Rules::parse("# comment\n*.md\n/docs/\n!docs/keep.txt\n**/*.key\n!a/b\n./a\n**.log")
                .unwrap();
        let cases = [
            ("README.md", Choice::Enter),
            ("src/notes.md", Choice::Include),
            ("docs", Choice::Enter),
            ("docs/keep.txt", Choice::Include),
            ("a/b", Choice::Exclude),
            ("x/y/z.log", Choice::Exclude),
        ];
        for (path, choice) in cases {
            assert_eq!(rules.choose(Path::new(path)), choice, "{path}");
        }
        assert_ne!(rules.choose(Path::new("deep/down/id.key")), Choice::Include);
    }
}
