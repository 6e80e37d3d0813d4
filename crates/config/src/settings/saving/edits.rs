//! Ways to add items to a list in YAML text. These only guess at its structure: the caller has the
//! real parser judge each result.

use std::ops::Range;

/// What stands for an empty list.
const NOTHING: [&str; 7] = ["none", "no", "off", "false", "null", "~", ""];

struct Editor<'a> {
    text: &'a str,
    /// The same with blanks for its comments and `\n` for every line end, so offsets agree.
    code: String,
    line_end: &'a str,
    items: &'a [String],
}

/// The most natural first.
pub(super) fn candidates(text: &str, key: &str, items: &[String]) -> Vec<String> {
    let line_end = ["\r\n", "\n", "\r"].into_iter().find(|it| text.contains(it)).unwrap_or("\n");
    let editor = Editor { text, code: without_comments(text), line_end, items };
    let mut all = Vec::new();
    for (start, _) in editor.code.match_indices(key) {
        let after = &editor.code[start + key.len()..];
        if let Some(value) = after.trim_start_matches(['"', '\'', ' ']).strip_prefix(':') {
            // JSON stays JSON.
            let quote = if after.starts_with('"') { "\"" } else { "" };
            all.extend(editor.at_key(text.len() - value.len(), quote));
        }
    }
    all.extend(editor.with_new_key(key));
    all
}

impl Editor<'_> {
    /// `colon_end` is where the key's value may begin.
    fn at_key(&self, colon_end: usize, quote: &str) -> Vec<String> {
        let start = self.code.len() - self.code[colon_end..].trim_start().len();
        let value = &self.code[start..];
        if value.starts_with('[') {
            return Vec::from_iter(self.in_brackets(start, quote));
        }
        let (listed, key_indent) = (self.listed(quote), self.indent(colon_end));
        let last = self.last_of_block(colon_end);
        let is_below = last > self.end_of_line(colon_end);
        if is_below && value.starts_with('-') {
            return vec![self.with_lines(last, &format!("{}- ", self.indent(start)))];
        }
        let mut all = Vec::new();
        if is_below {
            // A text of several lines.
            all.push(self.with_lines(last, self.indent(last)));
        } else if start > self.end_of_line(colon_end) || value.is_empty() {
            all.push(self.with_lines(colon_end, &format!("{key_indent}  - ")));
        }
        // One word or text, which may be followed by more of a mapping in braces.
        let line = value.lines().next().unwrap_or_default().trim_end();
        for end in [line.len()].into_iter().chain(line.match_indices([',', '}']).map(|it| it.0)) {
            let old = line[..end].trim_end();
            let is_nothing = NOTHING.contains(&&*old.trim_matches(['"', '\'']).to_lowercase());
            let kept = if is_nothing { String::new() } else { format!("{old}, ") };
            all.push(self.spliced(start..start + old.len(), &format!("[{kept}{listed}]")));
        }
        all
    }

    fn in_brackets(&self, open: usize, quote: &str) -> Option<String> {
        let close = open + self.code[open..].find(']')?;
        let before = self.code[..close].trim_end();
        let (end, comma) = (before.len(), if before.ends_with(['[', ',']) { "" } else { "," });
        if self.end_of_line(end) > close || end == open + 1 {
            let gap = if end == open + 1 { "" } else { " " };
            return Some(self.spliced(end..end, &format!("{comma}{gap}{}", self.listed(quote))));
        }
        // One to a line, so that the last item keeps its comment.
        let start = format!("{}{}", self.line_end, self.indent(end));
        let lines = self.items.iter().map(|item| format!("{start}{quote}{item}{quote}"));
        let lines = Vec::from_iter(lines).join(",") + if comma.is_empty() { "," } else { "" };
        let at = self.end_of_line(end);
        let mut edited = self.spliced(at..at, &lines);
        edited.insert_str(end, comma);
        Some(edited)
    }

    fn with_new_key(&self, key: &str) -> Vec<String> {
        let mut lines =
            self.code.lines().filter(|it| !it.trim().is_empty() && !it.starts_with("---"));
        let first = lines.next().unwrap_or_default();
        if let Some(brace) = self.code.find('{').filter(|_| first.trim_start().starts_with('{')) {
            let entry = format!("\"{key}\": [{}]", self.listed("\""));
            let is_empty = self.code[brace + 1..].trim_start().starts_with('}');
            let entry = if is_empty { entry } else { entry + "," };
            return vec![self.spliced(brace + 1..brace + 1, &entry)];
        }
        let indent = &first[..first.len() - first.trim_start().len()];
        let line = format!("{indent}{key}: [{}]{}", self.listed(""), self.line_end);
        let is_ended = self.text.is_empty() || self.text.ends_with(['\n', '\r']);
        let last = format!("{}{}{line}", self.text, if is_ended { "" } else { self.line_end });
        // The last line may close the document, or be a text that a line end would change.
        let top = self.code.find(first).unwrap_or_default();
        vec![last, self.spliced(top..top, &line)]
    }

    /// An offset in the last line that belongs to the key at `at`.
    fn last_of_block(&self, at: usize) -> usize {
        let (depth, mut last) = (self.indent(at).len(), at);
        let mut offset = self.end_of_line(at);
        for line in self.code[offset..].split_inclusive('\n') {
            let content = line.trim_start();
            let indent = line.len() - content.len();
            if !content.is_empty() {
                if indent < depth || (indent == depth && !content.starts_with("- ")) {
                    break;
                }
                last = offset + indent;
            }
            offset += line.len();
        }
        last
    }

    /// One for each item, below the line of `at`.
    fn with_lines(&self, at: usize, start: &str) -> String {
        let lines = self.items.iter().map(|item| format!("{}{start}{item}", self.line_end));
        let at = self.end_of_line(at);
        self.spliced(at..at, &String::from_iter(lines))
    }

    fn listed(&self, quote: &str) -> String {
        Vec::from_iter(self.items.iter().map(|item| format!("{quote}{item}{quote}"))).join(", ")
    }

    fn spliced(&self, range: Range<usize>, new: &str) -> String {
        [&self.text[..range.start], new, &self.text[range.end..]].concat()
    }

    fn end_of_line(&self, at: usize) -> usize {
        self.code[at..].find('\n').map_or(self.code.len(), |length| at + length)
    }

    fn indent(&self, at: usize) -> &str {
        let line = &self.code[self.code[..at].rfind('\n').map_or(0, |end| end + 1)..];
        &line[..line.len() - line.trim_start_matches(' ').len()]
    }
}

fn without_comments(text: &str) -> String {
    let blank = |line: &str| {
        let begins = |&at: &usize| at == 0 || line[..at].ends_with([' ', '\t']);
        let end = line.match_indices('#').map(|(at, _)| at).find(begins).unwrap_or(line.len());
        line[..end].to_owned() + &" ".repeat(line.len() - end)
    };
    Vec::from_iter(text.split(['\n', '\r']).map(blank)).join("\n")
}
