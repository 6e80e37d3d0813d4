//! Reads `.env` by Compose's rules. Errors and doubts give a line, never a value.

use std::collections::BTreeMap;

use crate::interpolate::{self, Expanded, Required, Unset};
use crate::text_file::CURLY_QUOTES;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) value: String,
    pub(crate) line: usize,
    /// Why the value may not be what its author meant.
    pub(crate) doubt: Option<&'static str>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}: {problem}")]
pub(crate) struct SyntaxError {
    line: usize,
    problem: String,
}

/// An assignment as it is written.
pub(crate) struct Statement<'a> {
    pub(crate) name: &'a str,
    value: String,
    /// Whether it stood in single quotes.
    is_literal: bool,
    line: usize,
}

const UNSET: &str = "refers to a variable that is not set; use single quotes for a literal $";
const CURLY: &str = "begins with a curly quote, which is part of its value; use straight ones";
const MAX_EXPANDED_BYTES: usize = 8 << 20;

/// `environment` is asked first when a value refers to a variable; then earlier lines are.
pub(crate) fn parse(
    text: &str,
    environment: &dyn Fn(&str) -> Option<String>,
) -> Result<BTreeMap<String, Entry>, SyntaxError> {
    let (mut entries, mut total) = (BTreeMap::<String, Entry>::new(), 0);
    for Statement { name, value, is_literal, line } in statements(text)? {
        let wrong = |problem: &str| SyntaxError { line, problem: problem.to_owned() };
        let mut lookup =
            |name: &str| Ok(environment(name).or_else(|| Some(entries.get(name)?.value.clone())));
        let expanded = if is_literal {
            Ok(Expanded { text: value, has_gap: false })
        } else {
            interpolate::expand(&value, Unset::Kept, &mut lookup)
        };
        let Expanded { text: value, has_gap } = match expanded {
            Err(error) if error.is::<Required>() => Err(wrong("a required variable is not set")),
            other => other.map_err(|error| wrong(&error.to_string())),
        }?;
        total += value.len();
        if total > MAX_EXPANDED_BYTES {
            return Err(wrong("with their variables filled in, the values pass 8 MiB"));
        }
        let doubt = has_gap.then_some(UNSET).or(value.starts_with(CURLY_QUOTES).then_some(CURLY));
        entries.insert(name.to_owned(), Entry { value, line, doubt });
    }
    Ok(entries)
}

pub(crate) fn statements(text: &str) -> Result<Vec<Statement<'_>>, SyntaxError> {
    let (mut all, mut rest, mut line) = (Vec::new(), text, 1);
    while !rest.is_empty() {
        let wrong = |problem: &str| SyntaxError { line, problem: problem.to_owned() };
        let (found, after) = statement(rest, line).map_err(wrong)?;
        all.extend(found);
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    Ok(all)
}

/// Reads one line, or several if a quoted value spans them, and returns the text after it.
fn statement(text: &str, line: usize) -> Result<(Option<Statement<'_>>, &str), &'static str> {
    let text = text.trim_start_matches(is_blank);
    let exported = text.strip_prefix("export").filter(|rest| rest.starts_with(is_blank));
    let text = exported.unwrap_or(text).trim_start_matches(is_blank);
    let in_name = |c: char| c.is_alphanumeric() || "_.-[]".contains(c);
    let (name, rest) = text.split_at(text.find(|c| !in_name(c)).unwrap_or(text.len()));
    let rest = rest.trim_start_matches(is_blank);
    let Some(rest) = rest.strip_prefix(['=', ':']).filter(|_| !name.is_empty()) else {
        return end_of_line(rest).map(|after| (None, after)).ok_or("expected NAME=value");
    };

    let trimmed = rest.trim_start_matches(is_blank);
    let (value, after) = if trimmed.starts_with(['"', '\'']) {
        let (value, rest) = quoted(trimmed)?;
        (value, end_of_line(rest).ok_or("text follows the closing quote")?)
    } else {
        let (text, after) = rest.split_once('\n').unwrap_or((rest, ""));
        let comment = text.match_indices('#').find(|(at, _)| text[..*at].ends_with(is_blank));
        (text[..comment.map_or(text.len(), |(at, _)| at)].trim().to_owned(), after)
    };
    Ok((Some(Statement { name, value, is_literal: trimmed.starts_with('\''), line }), after))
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

fn is_blank(character: char) -> bool {
    character.is_whitespace() && character != '\n'
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<BTreeMap<String, Entry>, SyntaxError> {
        parse(text, &|name| (name == "OUTER").then(|| "outer".to_owned()))
    }

    #[test]
    fn values_mean_what_they_mean_to_compose() {
        let cases = [
            ("K=v", "v"),
            ("  export   K = v w  ", "v w"),
            ("K: v", "v"),
            ("K=", ""),
            ("K= # nothing", ""),
            ("K=v # comment", "v"),
            ("K=v#1", "v#1"),
            ("K=\"v # w\" # comment", "v # w"),
            (r#"K="a\nb\"c\\""#, "a\nb\"c\\"),
            (r"K='a\n$OUTER\'b'", r"a\n$OUTER'b"),
            ("K='one\ntwo'\nL=x", "one\ntwo"),
            (r"K=C:\new", r"C:\new"),
            ("A=1\nK=${A}-$OUTER", "1-outer"),
            ("K=${NOPE:-${OUTER}}${OUTER:+!}", "outer!"),
            ("A=\nK=${A-x}${A:-y}", "y"),
            (r#"K="\$OUTER $$OUTER $1 $""#, "$OUTER $OUTER $1 $"),
            ("K=1\nK=2\nK\n# K=3", "2"),
            ("exported=1\nK=$exported", "1"),
        ];
        for (text, value) in cases {
            let entry = &read(text).unwrap()["K"];
            assert_eq!((entry.value.as_str(), entry.doubt), (value, None), "{text}");
        }
    }

    #[test]
    fn an_unquoted_password_keeps_its_dollar_and_is_doubted() {
        let entry = &read("\nK=pa$word").unwrap()["K"];
        assert_eq!((entry.value.as_str(), entry.line, entry.doubt), ("pa$word", 2, Some(UNSET)));
    }

    #[test]
    fn curly_quotes_are_doubted() {
        assert_eq!(read("K=“sk-1”").unwrap()["K"].doubt, Some(CURLY));
    }

    #[test]
    fn errors_give_the_line() {
        for wrong in ["K=\"open", "two words", "K='a' b", "K=${OPEN", "=v", "K=${NOPE:?}"] {
            let error = read(&format!("A='1\n2'\n{wrong}\n")).unwrap_err();
            assert!(error.line == 3 && !error.problem.contains("NOPE"), "{wrong}");
        }
    }

    #[test]
    fn doubling_references_are_cut_short() {
        assert!(read(&format!("K=x\n{}", "K=$K$K\n".repeat(60))).is_err());
        assert!(read(&format!("A={}\n{}", "x".repeat(100_000), "B=$A\n".repeat(99))).is_err());
    }
}
