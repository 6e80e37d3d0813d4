//! YAML as people type it. What YAML refuses though its meaning is plain is mended first, and any
//! other error is put in the writer's terms.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt;

use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess,
    Visitor,
};

/// Each costs a pass over the text.
const MAX_MENDS: usize = 100;

#[derive(Debug, thiserror::Error)]
#[error("{line}: {problem}")]
pub struct YamlError {
    line: usize,
    problem: String,
}

pub fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    let (mut lines, mut mends) = (Vec::from_iter(text.split('\n').map(String::from)), 0..MAX_MENDS);
    loop {
        let text = lines.join("\n");
        let has_repeated_key = &Cell::new(false);
        let any = AnyValue { has_repeated_key };
        let Err(error) = any.deserialize(serde_yaml::Deserializer::from_str(&text)) else {
            return serde_yaml::from_str(&text).map_err(|error| explain(&lines, &error, false));
        };
        let is_mended = clear_idle_tabs(&mut lines) || quote_word(&mut lines, &error).is_some();
        if !is_mended || mends.next().is_none() {
            return Err(explain(&lines, &error, !has_repeated_key.get()));
        }
    }
}

/// Removes the tabs of blank lines and before comments. Returns whether there were any.
fn clear_idle_tabs(lines: &mut [String]) -> bool {
    let is_idle = |line: &str| line.trim_start().chars().next().is_none_or(|it| it == '#');
    let idle = lines.iter_mut().filter(|line| is_idle(line) && indent(line).contains('\t'));
    idle.map(|line| *line = line.trim_start().to_owned()).count() > 0
}

/// `@hosts.txt` and `*.example.com` begin with characters that YAML reserves.
fn quote_word(lines: &mut [String], error: &serde_yaml::Error) -> Option<()> {
    let place = error.location()?;
    let line = lines.get_mut(place.line() - 1)?;
    let at = line.char_indices().nth(place.column() - 1).map_or(line.len(), |(at, _)| at);
    let (before, word) = line.split_at(line[..at].rfind([' ', '[', ',']).map_or(0, |it| it + 1));
    let in_brackets = before.contains(['[', '{']) || !before.trim_end().ends_with([':', '-']);
    let end = word.find(" #").into_iter().chain(word.find([',', ']', '}']).filter(|_| in_brackets));
    let (word, after) = word.split_at(end.min().unwrap_or(word.len()));
    let quoted = format!("{before}'{}' {after}", word.trim_end().replace('\'', "''"));
    word.starts_with(['@', '*']).then_some(quoted).map(|quoted| *line = quoted)
}

fn explain(lines: &[String], error: &serde_yaml::Error, is_syntax: bool) -> YamlError {
    let line = error.location().map_or(1, |location| location.line());
    // The parser may report a syntax error some lines after its cause, so earlier lines are
    // searched too. A wrong value is reported on its own line.
    let suspects = (1..).zip(lines).take(line).skip(if is_syntax { 0 } else { line - 1 });
    if let Some((line, typo)) = suspects.filter_map(|(at, text)| Some((at, typo(text)?))).next() {
        return YamlError { line, problem: typo.to_owned() };
    }
    let message = error.to_string();
    let (problem, place) = message.split_once(" at line ").unwrap_or((&message, ""));
    let context = place.split_once(", ").map(|(_, it)| format!(" {it}")).unwrap_or_default();
    let advice =
        "check the indentation, and put quotes around a value with `: ` or a bracket in it";
    let problem = if is_syntax {
        format!("this is not valid YAML ({problem}{context}); {advice}")
    } else {
        problem.to_owned()
    };
    YamlError { line, problem }
}

fn typo(line: &str) -> Option<&'static str> {
    let after_key =
        line.trim_start().trim_start_matches(|it: char| it.is_alphanumeric() || it == '_');
    let value = after_key.strip_prefix(':').filter(|_| after_key != line.trim_start());
    if indent(line).contains('\t') || line.trim_start().starts_with("-\t") {
        Some("YAML is indented with spaces, and this line has a tab")
    } else if [indent(line), indent(value.unwrap_or_default())].concat().contains('\u{a0}') {
        Some("this line has a no-break space, as text from a web page does; type a plain one")
    } else if line.starts_with("```") {
        Some("this line is Markdown's, and no part of the settings; delete it")
    } else if value.is_some_and(|it| it.starts_with(|it: char| !it.is_whitespace() && it != '/')) {
        Some("YAML needs a space after the colon, as in `ttl: 1h`")
    } else {
        None
    }
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

/// Reads anything, and refuses a key that comes twice while the parser still stands on it.
#[derive(Clone, Copy)]
struct AnyValue<'a> {
    /// The parser's error has no kind that would tell this refusal from a syntax error.
    has_repeated_key: &'a Cell<bool>,
}

struct NewKey<'a> {
    earlier: &'a mut BTreeSet<String>,
    is_repeated: &'a Cell<bool>,
}

impl<'de> DeserializeSeed<'de> for AnyValue<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E: Error>(self $(, _: $kind)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for AnyValue<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value")
    }

    accept!(visit_unit(), visit_none(), visit_bool(bool), visit_str(&str), visit_f64(f64));
    accept!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    /// `PASSWORD: !abc` would be a tag on an empty value.
    fn visit_enum<A: EnumAccess<'de>>(self, _: A) -> Result<(), A::Error> {
        Err(A::Error::custom("a value that begins with `!` needs quotes"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let (earlier, is_repeated) = (&mut BTreeSet::new(), self.has_repeated_key);
        while entries.next_entry_seed(NewKey { earlier, is_repeated }, self)?.is_some() {}
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for NewKey<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_str(self)
    }
}

impl Visitor<'_> for NewKey<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<(), E> {
        if self.earlier.insert(key.to_owned()) {
            return Ok(());
        }
        self.is_repeated.set(true);
        Err(E::custom(format!("`{key}` is given twice; keep one")))
    }
}
