//! A Dockerfile as instructions. The builder is given them written out afresh, one a line, so it
//! cannot read the file otherwise than we did.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Dockerfile {
    pub(super) escape: char,
    /// The frontend that its `# syntax=` asks for. It is never written out.
    pub(super) syntax: Option<String>,
    pub(super) instructions: Vec<Instruction>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Instruction {
    pub(super) line: usize,
    pub(super) on_build: bool,
    /// In capitals.
    pub(super) keyword: String,
    /// As written, with their quotes.
    pub(super) flags: Vec<String>,
    pub(super) rest: String,
    /// The lines of its here-documents with their ends, terminators included.
    pub(super) heredocs: Vec<String>,
}

pub(super) fn read(path: &Path) -> Result<String> {
    ensure!(path.metadata()?.is_file(), "it is not a file");
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 1 MiB");
    // Docker takes any bytes, and a comment may well be in Latin-1.
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Dockerfile {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let directive = |wanted: &str| {
            let mut all = text.lines().map_while(directive);
            all.find(|(name, _)| name == wanted).map(|(_, value)| value)
        };
        let escape = if directive("escape") == Some("`") { '`' } else { '\\' };
        let lines: Vec<&str> = text.split_inclusive('\n').collect();
        let (mut instructions, mut next) = (Vec::new(), 0);
        while let Some(first) = (next..lines.len()).find(|&index| has_content(lines[index])) {
            let mut joined = String::new();
            next = first;
            while let Some(line) = lines.get(next).map(|line| line.trim_end_matches(['\r', '\n'])) {
                next += 1;
                if has_content(line) {
                    let part = continued(line, escape);
                    joined.push_str(part.unwrap_or(line));
                    if part.is_none() {
                        break;
                    }
                }
            }
            let mut instruction =
                Instruction::parse(&joined, first + 1, escape).with_context(|| {
                    format!("line {} of the Dockerfile is no instruction", first + 1)
                })?;
            next += instruction.take_heredocs(&lines[next..]);
            instructions.push(instruction);
        }
        Ok(Self { escape, syntax: directive("syntax").map(String::from), instructions })
    }
}

/// Instructions keep their line numbers where there is room, for the builder's messages.
impl fmt::Display for Dockerfile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = 1;
        if self.escape == '`' {
            writeln!(formatter, "# escape=`")?;
            line += 1;
        }
        for instruction in &self.instructions {
            let Instruction { on_build, keyword, flags, rest, heredocs, .. } = instruction;
            let gap = instruction.line.saturating_sub(line);
            let trigger = if *on_build { "ONBUILD " } else { "" };
            let flags: String = flags.iter().map(|flag| format!("{flag} ")).collect();
            writeln!(formatter, "{}{trigger}{keyword} {flags}{rest}", "\n".repeat(gap))?;
            heredocs.iter().try_for_each(|line| formatter.write_str(line))?;
            line += gap + 1 + heredocs.len();
        }
        Ok(())
    }
}

impl Instruction {
    /// Its arguments, if they are a JSON list.
    pub(super) fn as_json(&self) -> Option<Vec<String>> {
        serde_json::from_str(&self.rest).ok()
    }

    /// Whether its whole command is one here-document.
    pub(super) fn is_one_heredoc(&self) -> bool {
        !self.heredocs.is_empty() && opener(&self.rest).is_some_and(|(.., after)| after.is_empty())
    }

    fn parse(text: &str, line: usize, escape: char) -> Option<Self> {
        let (keyword, mut rest) = word(text.trim(), escape);
        let keyword = keyword.to_ascii_uppercase();
        if keyword.is_empty() || !keyword.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return None;
        }
        if keyword == "ONBUILD" {
            let (inner, _) = word(rest, escape);
            let inner = (!inner.eq_ignore_ascii_case("ONBUILD")).then_some(rest)?;
            return Some(Self { on_build: true, ..Self::parse(inner, line, escape)? });
        }
        let mut flags = Vec::new();
        while rest.starts_with("--") {
            let flag;
            (flag, rest) = word(rest, escape);
            flags.push(flag.to_owned());
        }
        Some(Self { line, keyword, flags, rest: rest.to_owned(), ..Self::default() })
    }

    /// Returns how many of the following lines belong to it.
    fn take_heredocs(&mut self, lines: &[&str]) -> usize {
        let can_have = ["RUN", "COPY", "ADD"].contains(&&*self.keyword) && self.as_json().is_none();
        let (mut rest, mut taken) = (self.rest.as_str(), 0);
        while can_have && !rest.is_empty() {
            let Some((name, without_tabs, after)) = opener(rest) else {
                rest = word(rest, '\\').1;
                continue;
            };
            let ends = |line: &&str| {
                let line = if without_tabs { line.trim_start_matches('\t') } else { line };
                line.trim_end_matches(['\r', '\n']) == name
            };
            // With no end it is none, as in `$((1 << 2))`.
            taken += lines[taken..].iter().position(ends).map_or(0, |last| last + 1);
            rest = after;
        }
        let whole = |line: &&str| format!("{}\n", line.trim_end_matches('\n'));
        self.heredocs = lines[..taken].iter().map(whole).collect();
        taken
    }
}

fn directive(line: &str) -> Option<(String, &str)> {
    let (name, value) = line.trim().strip_prefix('#')?.split_once('=')?;
    let name = name.trim().to_ascii_lowercase();
    ["syntax", "escape", "check"].contains(&&*name).then_some((name, value.trim()))
}

fn has_content(line: &str) -> bool {
    line.trim_start().chars().next().is_some_and(|first| first != '#')
}

/// The line without its last escape, if that joins it to the next.
fn continued(line: &str, escape: char) -> Option<&str> {
    line.trim_end_matches([' ', '\t']).strip_suffix(escape).filter(|part| !part.ends_with(escape))
}

/// The name of the here-document that `text` starts with, whether it is `<<-`, and what follows.
fn opener(text: &str) -> Option<(String, bool, &str)> {
    let text = text.trim_start_matches(|it: char| it.is_ascii_digit()).strip_prefix("<<")?;
    let (name, after) = word(text.strip_prefix('-').unwrap_or(text).trim_start(), '\\');
    let is_name = !name.is_empty() && !name.contains('<');
    is_name.then(|| (name.replace(['\'', '"', '\\'], ""), text.starts_with('-'), after))
}

/// The first word with its quotes and escapes, and the text from the next word on.
pub(super) fn word(text: &str, escape: char) -> (&str, &str) {
    let (mut quote, mut escaped) = (None, false);
    for (index, character) in text.char_indices() {
        match (character, quote) {
            _ if escaped => escaped = false,
            (_, None | Some('"')) if character == escape => escaped = true,
            ('\'' | '"', None) => quote = Some(character),
            (_, Some(open)) if character == open => quote = None,
            (_, None) if character.is_whitespace() => {
                return (&text[..index], text[index..].trim_start());
            }
            _ => {}
        }
    }
    (text, "")
}
