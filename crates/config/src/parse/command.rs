//! Commands that are written as one text.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};

/// A command line, split as a shell would, except that as in Compose `#` starts no comment.
#[derive(Debug)]
pub struct CommandLine(pub Vec<String>);

/// A [`CommandLine`] with nothing in it that only a shell would carry out.
#[derive(Debug)]
pub struct PlainCommand(pub Vec<String>);

impl FromStr for CommandLine {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let words = shlex::split(&line.replace('#', "\0")).context("a quote is never closed")?;
        Ok(Self(words.iter().map(|word| word.replace('\0', "#")).collect()))
    }
}

impl FromStr for PlainCommand {
    type Err = Error;

    /// No shell is put in front, as the image may have none, or an entrypoint that takes arguments.
    fn from_str(line: &str) -> Result<Self> {
        let CommandLine(words) = line.parse()?;
        if let Some(syntax) = shell_syntax(line.trim()) {
            let script = serde_json::to_string(line.trim())?;
            bail!(
                "no shell reads the command, so {syntax:?} would not do what it does in one; \
                 write `command: [sh, -c, {script}]`, or put it in single quotes if it is part of an argument"
            );
        }
        Ok(Self(words))
    }
}

/// The first operator or expansion outside quotes, or a line break that begins another command.
fn shell_syntax(line: &str) -> Option<&str> {
    let is_special = |character| "&|;<>$`".contains(character);
    let is_script_flag = |word: &str| {
        word.starts_with('-') && !word.starts_with("--") && word.trim_end().ends_with('c')
    };
    let (mut characters, mut quote) = (line.char_indices(), None);
    while let Some((at, character)) = characters.next() {
        let rest = &line[at..];
        match (character, quote) {
            ('\\', None | Some('"')) => drop(characters.next()),
            ('"' | '\'', None) => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            // After `-c` a shell inside reads the text.
            ('$', Some('"')) if !line[..at].split(' ').any(is_script_flag) => return Some("$"),
            (_, Some(_)) => {}
            ('~', _) if line[..at].ends_with(' ') && rest.starts_with("~/") => return Some("~"),
            ('\n', _) if !rest[1..].starts_with([' ', '-', '"', '\'']) => return Some("\n"),
            _ if is_special(character) => return rest.split(|it| !is_special(it)).next(),
            _ => {}
        }
    }
    None
}
