//! git's settings: the machine's, the user's and a repository's.

use std::env;
use std::iter::Peekable;
use std::path::{Path, PathBuf};
use std::str::Chars;

use globset::GlobBuilder;

/// Files may include each other, and more than once.
const MAX_INCLUDED: usize = 100;

#[derive(Default)]
pub(super) struct Config {
    settings: Vec<Setting>,
    pub(super) included: Vec<PathBuf>,
    /// All that were read, or would have been.
    pub(super) files: Vec<PathBuf>,
}

struct Setting {
    /// `section.subsection.name`, in lower case.
    key: String,
    value: String,
    /// It came by `includeIf`, whose condition is not known to be met.
    is_conditional: bool,
}

impl Config {
    pub(super) fn read(git_folder: &Path, own_files: &[PathBuf]) -> Self {
        let system = env::var_os("GIT_CONFIG_SYSTEM").unwrap_or("/etc/gitconfig".into()).into();
        let users = match env::var_os("GIT_CONFIG_GLOBAL") {
            Some(file) => [Some(file.into()), None],
            None => [
                user_folder().map(|folder| folder.join("config")),
                env::home_dir().map(|home| home.join(".gitconfig")),
            ],
        };
        let mut config = Self::default();
        for file in [&system].into_iter().chain(users.iter().flatten()).chain(own_files) {
            config.add(file, git_folder, false);
        }
        config
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let found = self.settings.iter().rfind(|it| it.key == key && !it.is_conditional);
        found.map(|setting| setting.value.as_str())
    }

    /// Every key and value that may be in force.
    pub(super) fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.iter().map(|setting| (setting.key.as_str(), setting.value.as_str()))
    }

    fn add(&mut self, file: &Path, git_folder: &Path, is_conditional: bool) {
        self.files.push(file.to_owned());
        let text = super::read(file).unwrap_or_default();
        for (key, value) in parse(&String::from_utf8_lossy(&text)) {
            let condition = key.strip_prefix("includeif.").and_then(|it| it.strip_suffix(".path"));
            if (condition.is_some() || key == "include.path") && self.included.len() < MAX_INCLUDED
            {
                let next = path(file.parent().unwrap_or(file), &value);
                self.included.push(next.clone());
                let is_unmet = condition.is_some_and(|it| !is_met(it, file, git_folder));
                self.add(&next, git_folder, is_conditional || is_unmet);
            }
            self.settings.push(Setting { key, value, is_conditional });
        }
    }
}

/// Only a condition on the repository's place is weighed.
fn is_met(condition: &str, file: &Path, git_folder: &Path) -> bool {
    let Some(("gitdir" | "gitdir/i", pattern)) = condition.split_once(':') else { return false };
    let whole = match pattern.strip_prefix("./") {
        Some(rest) => file.with_file_name(rest),
        None => path("**".as_ref(), pattern),
    };
    let whole = if pattern.ends_with('/') { whole.join("**") } else { whole };
    let glob = GlobBuilder::new(&whole.to_string_lossy())
        .literal_separator(true)
        .case_insensitive(true)
        .build();
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(git_folder))
}

/// A value that is a path, which may start with `~`.
pub(super) fn path(start: &Path, value: &str) -> PathBuf {
    match Path::new(value).strip_prefix("~").ok().zip(env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => start.join(value),
    }
}

pub(super) fn user_folder() -> Option<PathBuf> {
    let named = env::var_os("XDG_CONFIG_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    Some(named.or_else(|| Some(env::home_dir()?.join(".config")))?.join("git"))
}

fn parse(text: &str) -> Vec<(String, String)> {
    let (mut settings, mut section) = (Vec::new(), String::new());
    let mut text = text.chars().peekable();
    while let Some(first) = text.next() {
        if first == '[' {
            section = until(&mut text, ']').replacen(' ', ".", 1).to_lowercase();
            text.next();
        } else if first == '#' || first == ';' {
            text.find(|it| *it == '\n');
        } else if first.is_ascii_alphabetic() {
            let name = format!("{first}{}", until(&mut text, '=')).to_lowercase();
            let value = text.next_if_eq(&'=').map_or("true".into(), |_| until(&mut text, '\n'));
            settings.push((format!("{section}.{}", name.replace(' ', "")), value));
        }
    }
    settings
}

/// Reads up to `end`, the line's end or a comment, and resolves quotes and escapes.
fn until(text: &mut Peekable<Chars>, end: char) -> String {
    let (mut word, mut kept, mut is_quoted) = (String::new(), 0, false);
    while let Some(next) =
        text.next_if(|&it| it != '\n' && (is_quoted || ![end, '#', ';'].contains(&it)))
    {
        match next {
            '"' => is_quoted = !is_quoted,
            '\\' => word.extend(text.next().filter(|it| *it != '\n')),
            _ if next.is_whitespace() && !is_quoted => {
                word.extend((!word.is_empty()).then_some(' '));
                continue;
            }
            _ => word.push(next),
        }
        kept = word.len();
    }
    word.truncate(kept);
    word
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sections_quotes_comments_and_continued_lines() {
        let text = "# a = 1\n[Core] HooksPath = \"my ;hooks\" ; why\r\n\tbare\n\
            [includeIf \"gitdir:~/a]/\"]\n path=one\\\ntwo  ";
        let settings = parse(text).into_iter().map(|(key, value)| format!("{key}={value}"));
        assert_eq!(
            Vec::from_iter(settings),
            ["core.hookspath=my ;hooks", "core.bare=true", "includeif.gitdir:~/a]/.path=onetwo"]
        );
    }
}
