//! The lines of a `.env` file, before any variable in them is filled in.

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{line}: {problem}")]
pub struct SyntaxError {
    pub(super) line: usize,
    pub(super) problem: String,
}

/// An assignment as it is written.
pub struct Statement<'a> {
    pub name: &'a str,
    pub value: String,
    /// Whether it stood in single quotes.
    pub is_literal: bool,
    /// A name alone, which asks for the variable of that name.
    pub is_bare: bool,
    pub line: usize,
}

/// For a stack's `env_file`, all of which is used.
pub(crate) fn statements(text: &str) -> Result<Vec<Statement<'_>>, SyntaxError> {
    let (mut all, mut rest, mut line) = (Vec::new(), text, 1);
    while !rest.is_empty() {
        let (found, after) = statement(rest, line).map_err(|problem| wrong(line, problem))?;
        all.extend(found.or_else(|| bare(unquoted(rest).0, line)));
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    Ok(all)
}

/// For Compose's `format: raw`, in which a value is the rest of its line.
pub(crate) fn raw_statements(text: &str) -> Result<Vec<Statement<'_>>, SyntaxError> {
    let lines = (1..).zip(text.lines().map(str::trim_start));
    let lines = lines.filter(|(_, text)| !text.is_empty() && !text.starts_with('#'));
    let statements = lines.map(|(line, text)| {
        let (name, value) = text.split_once('=').unzip();
        let named = bare(name.unwrap_or(text), line).ok_or(wrong(line, "expected NAME=value"))?;
        Ok(Statement { is_bare: value.is_none(), value: value.unwrap_or("").into(), ..named })
    });
    statements.collect()
}

fn bare(name: &str, line: usize) -> Option<Statement<'_>> {
    let statement = Statement { name, value: String::new(), is_literal: true, is_bare: true, line };
    (!name.is_empty() && name.chars().all(is_in_name)).then_some(statement)
}

/// The variable that a wrong line was meant to set, as in `set KEY=1`.
pub(super) fn name_in(line: &str) -> Option<&str> {
    let (before, _) = line.split_once('=').or_else(|| line.split_once(": "))?;
    before.trim_end().rsplit(|it| !is_in_name(it)).next().filter(|name| !name.is_empty())
}

pub(super) fn wrong(line: usize, problem: &str) -> SyntaxError {
    SyntaxError { line, problem: problem.to_owned() }
}

/// Reads one line, or several if a quoted value spans them, and returns the text after it.
pub(super) fn statement(
    text: &str,
    line: usize,
) -> Result<(Option<Statement<'_>>, &str), &'static str> {
    let text = text.trim_start_matches(is_blank);
    let exported = text.strip_prefix("export").filter(|rest| rest.starts_with(is_blank));
    let text = exported.unwrap_or(text).trim_start_matches(is_blank);
    let (name, rest) = text.split_at(text.find(|c| !is_in_name(c)).unwrap_or(text.len()));
    let rest = rest.trim_start_matches(is_blank);
    let Some(rest) = rest.strip_prefix(['=', ':']).filter(|_| !name.is_empty()) else {
        return end_of_line(rest).map(|after| (None, after)).ok_or("expected NAME=value");
    };

    let trimmed = rest.trim_start_matches(is_blank);
    let (value, after) = if trimmed.starts_with(['"', '\'']) {
        let (value, rest) = quoted(trimmed)?;
        (value, end_of_line(rest).ok_or("text follows the closing quote")?)
    } else {
        let (value, after) = unquoted(rest);
        (value.to_owned(), after)
    };
    Ok((
        Some(Statement {
            name,
            value,
            is_literal: trimmed.starts_with('\''),
            is_bare: false,
            line,
        }),
        after,
    ))
}

/// The first line without its comment, and the text after it.
pub(super) fn unquoted(text: &str) -> (&str, &str) {
    let (text, after) = text.split_once('\n').unwrap_or((text, ""));
    let comment = text.match_indices('#').find(|(at, _)| text[..*at].ends_with(is_blank));
    (text[..comment.map_or(text.len(), |(at, _)| at)].trim(), after)
}

/// The unescaped content of the quotes that `text` starts with, and the text after them.
fn quoted(text: &str) -> Result<(String, &str), &'static str> {
    let mut characters = text.chars();
    let quote = characters.next();
    let mut value = String::new();
    while let Some(character) = characters.next() {
        if Some(character) == quote {
            return Ok((value, characters.as_str()));
        }
        if character != '\\' {
            value.push(character);
            continue;
        }
        match (characters.next(), quote) {
            (Some(next), _) if Some(next) == quote => value.push(next),
            (Some('n'), Some('"')) => value.push('\n'),
            (Some('r'), Some('"')) => value.push('\r'),
            (Some('t'), Some('"')) => value.push('\t'),
            (Some('\\'), Some('"')) => value.push('\\'),
            (Some('$'), Some('"')) => value.push_str("$$"),
            (next, _) => value.extend([Some('\\'), next].into_iter().flatten()),
        }
    }
    Err("a quote is never closed")
}

/// The next line, if only a comment is left on this one.
fn end_of_line(text: &str) -> Option<&str> {
    let (line, after) = text.split_once('\n').unwrap_or((text, ""));
    let line = line.trim();
    (line.is_empty() || line.starts_with('#')).then_some(after)
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || "_.-[]".contains(character)
}

fn is_blank(character: char) -> bool {
    character.is_whitespace() && character != '\n'
}
