//! Values as words for a person. Whatever came from a sandbox is made safe for a terminal here.

use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

pub use indicatif::BinaryBytes;
use tabwriter::TabWriter;

/// Lines up rows, the header among them. Every cell is treated as untrusted.
pub fn table<Row: AsRef<[String]>>(rows: impl IntoIterator<Item = Row>) -> String {
    let mut columns = TabWriter::new(Vec::new()).minwidth(0).padding(2);
    for row in rows {
        let cells: Vec<_> = row.as_ref().iter().map(|cell| printable(cell)).collect();
        writeln!(columns, "{}", cells.join("\t")).expect("it writes to memory");
    }
    let text = columns.into_inner().expect("it writes to memory");
    String::from_utf8_lossy(&text).lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

/// One line that cannot move the cursor, recolour the terminal or reorder what is shown.
pub fn printable(text: &str) -> String {
    escape(text, &[])
}

/// Like [`printable`], but line breaks and tabs stay.
pub fn printable_lines(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"), &['\n', '\t'])
}

/// Drops the escape sequences of coloured output, which [`printable`] would spell out.
pub fn without_colours(text: &str) -> String {
    console::strip_ansi_codes(text).into_owned()
}

/// A span of time in its two largest units, such as `59m 58s`.
pub fn duration(seconds: u64) -> String {
    let whole = humantime::format_duration(Duration::from_secs(seconds)).to_string();
    whole.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// RFC 3339.
pub fn timestamp(unix_seconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix_seconds)).to_string()
}

/// The items with commas between them, or `none`.
pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

fn escape(text: &str, kept: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (character.is_control() || reorders) && !kept.contains(&character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_cannot_forge_a_row_or_send_escape_codes() {
        let rows = [["a\nb".to_owned(), "x".to_owned()], ["\x1b[2J".to_owned(), "\u{202e}".into()]];
        assert_eq!(table(rows), "a\\nb       x\n\\u{1b}[2J  \\u{202e}");
    }
}
