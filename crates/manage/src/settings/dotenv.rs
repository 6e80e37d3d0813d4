//! Reads `.env` by Compose's rules. Errors and doubts give a line, never a value.

use std::collections::BTreeMap;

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
    problem: &'static str,
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

const UNSET: &str = "refers to a variable that is not set; use single quotes for a literal $";
const MAX_VALUE_BYTES: usize = 1 << 17;
const MAX_NESTING: usize = 8;

/// `environment` is asked first when a value refers to a variable; then earlier lines are.
pub(crate) fn parse(
    text: &str,
    environment: Lookup<'_>,
) -> Result<BTreeMap<String, Entry>, SyntaxError> {
    let mut entries = BTreeMap::<String, Entry>::new();
    let (mut rest, mut line) = (text, 1);
    while !rest.is_empty() {
        let lookup =
            |name: &str| environment(name).or_else(|| Some(entries.get(name)?.value.clone()));
        let mut expander = Expander { lookup: &lookup, doubt: None };
        let (assignment, after) =
            statement(rest, &mut expander).map_err(|problem| SyntaxError { line, problem })?;
        let doubt = expander.doubt;
        if let Some((name, value)) = assignment {
            entries.insert(name.to_owned(), Entry { value, line, doubt });
        }
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    Ok(entries)
}

/// Fills in `$NAME`, `${NAME}` and `${NAME:-default}`. `None` if one of them is not set.
pub(crate) fn expand(text: &str, lookup: Lookup<'_>) -> Result<Option<String>, &'static str> {
    let mut expander = Expander { lookup, doubt: None };
    let value = expander.expand(text, 0)?;
    Ok(expander.doubt.is_none().then_some(value))
}

type Assignment<'a> = Option<(&'a str, String)>;

/// Reads one line, or several if a quoted value spans them, and returns the text after it.
fn statement<'a>(
    text: &'a str,
    expander: &mut Expander<'_>,
) -> Result<(Assignment<'a>, &'a str), &'static str> {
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
    if !trimmed.starts_with(['"', '\'']) {
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        let comment = line.match_indices('#').find(|(at, _)| line[..*at].ends_with(is_blank));
        let value = line[..comment.map_or(line.len(), |(at, _)| at)].trim();
        return Ok((Some((name, expander.expand(value, 0)?)), after));
    }
    let (value, rest) = quoted(trimmed)?;
    let value = if trimmed.starts_with('"') { expander.expand(&value, 0)? } else { value };
    let after = end_of_line(rest).ok_or("text follows the closing quote")?;
    Ok((Some((name, value)), after))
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

struct Expander<'a> {
    lookup: Lookup<'a>,
    doubt: Option<&'static str>,
}

impl Expander<'_> {
    fn expand(&mut self, mut text: &str, depth: usize) -> Result<String, &'static str> {
        let mut value = String::new();
        while let Some((before, after)) = text.split_once('$') {
            value.push_str(before);
            text = if let Some(rest) = after.strip_prefix('$') {
                value.push('$');
                rest
            } else if let Some(rest) = after.strip_prefix('{') {
                let (inside, rest) = split_at_brace(rest).ok_or("a ${ is never closed")?;
                value.push_str(&self.braced(inside, depth)?);
                rest
            } else {
                let (name, rest) = split_name(after);
                let found = if name.is_empty() { None } else { (self.lookup)(name) };
                // Compose versions disagree about an unset `$name`. Keeping the text loses nothing.
                self.doubt = self.doubt.or((found.is_none() && !name.is_empty()).then_some(UNSET));
                value.push_str(&found.unwrap_or_else(|| format!("${name}")));
                rest
            };
            if value.len() > MAX_VALUE_BYTES {
                return Err("the value grows past 128 KiB");
            }
        }
        Ok(value + text)
    }

    fn braced(&mut self, inside: &str, depth: usize) -> Result<String, &'static str> {
        let (name, rest) = split_name(inside);
        if name.is_empty() || depth == MAX_NESTING {
            return Err("expected ${NAME} or ${NAME:-default}; use single quotes for a literal $");
        }
        let operation = rest.strip_prefix(':').unwrap_or(rest);
        let found = (self.lookup)(name).filter(|value| !value.is_empty() || !rest.starts_with(':'));
        match (operation.split_at_checked(1), found) {
            (None | Some(("-" | "?", _)), Some(value)) => Ok(value),
            (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => {
                self.expand(other, depth + 1)
            }
            (Some(("+", _)), None) => Ok(String::new()),
            (Some(("?", _)), None) => Err("a variable that it requires is not set"),
            (None, None) => {
                self.doubt = Some(UNSET);
                Ok(String::new())
            }
            _ => Err("expected :-, :+ or :? after the variable's name"),
        }
    }
}

fn split_name(text: &str) -> (&str, &str) {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return ("", text);
    }
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

fn split_at_brace(text: &str) -> Option<(&str, &str)> {
    let mut open = 1;
    let end = text.find(|character| {
        open += i32::from(character == '{') - i32::from(character == '}');
        open == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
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
    fn errors_give_the_line() {
        for wrong in ["K=\"open", "two words", "K='a' b", "K=${OPEN", "=v", "K=${NOPE:?}"] {
            assert_eq!(read(&format!("A='1\n2'\n{wrong}\n")).unwrap_err().line, 3, "{wrong}");
        }
    }

    #[test]
    fn doubling_references_are_cut_short() {
        assert!(read(&format!("K=x\n{}", "K=$K$K\n".repeat(60))).is_err());
    }
}
