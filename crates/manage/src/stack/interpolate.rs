//! Compose's `${NAME}` syntax.
//!
//! It is expanded here and not by Compose, because what a variable may stand for depends on where
//! it is used, and because paths must be known before Compose opens them.

use anyhow::{Context, Result, bail, ensure};

const MAX_NESTING: usize = 16;

/// Gives a variable's text, or `None` if it is unset.
pub(super) type Lookup<'a> = dyn FnMut(&str) -> Result<Option<String>> + 'a;

pub(super) fn expand(text: &str, lookup: &mut Lookup<'_>) -> Result<String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        if let Some(inner) = after.strip_prefix('{') {
            let end = closing_brace(inner)?;
            expanded.push_str(&braced(&inner[..end], lookup)?);
            rest = &inner[end + 1..];
        } else if let Some((name, tail)) = split_name(after) {
            expanded.push_str(&lookup(name)?.unwrap_or_default());
            rest = tail;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    Ok(expanded + rest)
}

fn braced(inner: &str, lookup: &mut Lookup<'_>) -> Result<String> {
    let invalid = || format!("`${{{inner}}}` is not a variable; write `$$` for a plain `$`");
    let (name, modifier) = split_name(inner).with_context(invalid)?;
    let mut value = lookup(name)?;
    if modifier.is_empty() {
        return Ok(value.unwrap_or_default());
    }
    if modifier.starts_with(':') {
        value = value.filter(|value| !value.is_empty());
    }
    let modifier = modifier.strip_prefix(':').unwrap_or(modifier);
    match (modifier.split_at_checked(1), value) {
        (Some(("-" | "?", _)), Some(value)) => Ok(value),
        (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => expand(other, lookup),
        (Some(("+", _)), None) => Ok(String::new()),
        (Some(("?", "")), None) => bail!("{name} needs a value"),
        (Some(("?", message)), None) => bail!("{name} needs a value ({message})"),
        _ => bail!(invalid()),
    }
}

fn split_name(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_').then(|| text.split_at(end))
}

/// Plain braces count as well, so that a default can be JSON.
fn closing_brace(text: &str) -> Result<usize> {
    let mut depth = 0;
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'}' if depth == 0 => return Ok(index),
            b'}' => depth -= 1,
            b'{' => depth += 1,
            _ => {}
        }
        ensure!(depth < MAX_NESTING, "variables are nested more than {MAX_NESTING} deep");
    }
    bail!("a `${{` is never closed; write `$$` for a plain `$`")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn expanded(text: &str) -> Result<String> {
        let values = [("SET", "v"), ("EMPTY", ""), ("DOLLAR", "${SET}")];
        let find = |name: &str| values.iter().find(|(key, _)| *key == name);
        expand(text, &mut |name| Ok(find(name).map(|(_, value)| value.to_string())))
    }

    #[test]
    fn every_form_means_what_it_does_in_compose() {
        for (text, result) in [
            ("$SET/${SET}x$UNSET", "v/vx"),
            ("$$SET $${SET} $ $1 5$", "$SET ${SET} $ $1 5$"),
            ("${UNSET-d} ${EMPTY-d} ${EMPTY:-d} ${SET:-d}", "d  d v"),
            ("${UNSET+a} ${EMPTY+a} ${EMPTY:+a} ${SET:+a}", " a  a"),
            ("${EMPTY?m}${SET:?m}", "v"),
            ("${UNSET:-${EMPTY:-${SET}}}", "v"),
            (r#"${UNSET:-{"a": {}}}"#, r#"{"a": {}}"#),
            ("${SET:-${UNSET:?never looked at}}", "v"),
            ("$DOLLAR", "${SET}"),
        ] {
            assert_eq!(expanded(text).unwrap(), result, "{text}");
        }
    }

    #[test]
    fn mistakes_and_missing_values_are_errors() {
        let deep = "${A:-".repeat(10_000) + &"}".repeat(10_000);
        for text in ["${", "${}", "${1}", "${SET:}", "${SETé}", "${UNSET?}", "${EMPTY:?m}", &deep]
        {
            assert!(expanded(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn any_text_is_handled_and_escaping_protects_it(text in "([${}:?+é-]|SET){0,24}") {
            drop(expanded(&text));
            prop_assert_eq!(expanded(&text.replace('$', "$$")).unwrap(), text);
        }
    }
}
