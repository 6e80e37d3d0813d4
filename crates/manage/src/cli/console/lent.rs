//! The user's terminal, lent to an agent for hours. It may draw and ask for keys, but not reach the
//! clipboard, files or the window, and the terminal is given back as it was.

use std::fmt::Write as _;
use std::io::{self, Write as _};

use tokio::io::{AsyncWriteExt, Stdout};
use vte::{Params, Parser, Perform};

/// Ends synchronised output, every mouse, focus, paste and key mode, margins and colours.
const GIVE_BACK: &str = "\x1b[?2026l\x1b[?1;1000;1002;1003;1004;1006;2004;2031l\x1b[<9u\x1b[>4m\
                         \x1b>\x1b(B\x1b7\x1b[r\x1b8\x1b[?7;25h\x1b[0 q\x1b[0m";

pub(super) struct LentTerminal {
    parser: Parser,
    filter: Filter,
    out: Stdout,
}

/// A sequence is written anew once it is whole, so a terminal reads the ones that we did.
#[derive(Default)]
struct Filter {
    passed: String,
    is_on_alternate_screen: bool,
}

impl LentTerminal {
    pub(super) fn new() -> Self {
        Self { parser: Parser::new(), filter: Filter::default(), out: tokio::io::stdout() }
    }

    pub(super) async fn draw(&mut self, data: &[u8]) -> io::Result<()> {
        self.parser.advance(&mut self.filter, data);
        self.flush().await
    }

    /// Our own text, over the top row and with a bell. The program may soon draw over it.
    pub(super) async fn alert(&mut self, text: &str) -> io::Result<()> {
        let _ = write!(self.filter.passed, "\x1b7\x1b[H\x1b[0;7mwarning: {text}\x1b[K\x1b8\x07");
        self.flush().await
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(std::mem::take(&mut self.filter.passed).as_bytes()).await?;
        self.out.flush().await
    }
}

impl Drop for LentTerminal {
    fn drop(&mut self) {
        // Each screen has key modes of its own.
        let leave = if self.filter.is_on_alternate_screen { "\x1b[<9u\x1b[?1049l" } else { "" };
        let mut out = io::stdout();
        let _ = write!(out, "{leave}{GIVE_BACK}\r\n\x1b[J").and_then(|()| out.flush());
    }
}

impl Perform for Filter {
    fn print(&mut self, character: char) {
        self.passed.extend((!character.is_control()).then_some(character));
    }

    fn execute(&mut self, byte: u8) {
        self.passed.extend((0x07..=0x0f).contains(&byte).then_some(char::from(byte)));
    }

    fn esc_dispatch(&mut self, marks: &[u8], is_cut: bool, action: u8) {
        // `%` would switch the terminal to an encoding in which text holds controls. `k` begins a
        // title in screen and tmux, and `\` only ends what was dropped.
        if !is_cut && !marks.contains(&b'%') && !matches!(action, b'k' | b'\\') {
            self.passed.push('\x1b');
            self.passed.extend(marks.iter().chain([&action]).copied().map(char::from));
        }
    }

    fn csi_dispatch(&mut self, params: &Params, marks: &[u8], is_cut: bool, action: char) {
        // These move or read the window, print, and read back what the screen shows.
        if is_cut || matches!(action, 't' | 'i' | 'y') {
            return;
        }
        if marks == b"?" && params.iter().any(|it| matches!(it, [47 | 1047 | 1049])) {
            self.is_on_alternate_screen = match action {
                'h' | 'l' => action == 'h',
                _ => self.is_on_alternate_screen,
            };
        }
        let join = |parts: &[u16]| Vec::from_iter(parts.iter().map(u16::to_string)).join(":");
        let numbers = Vec::from_iter(params.iter().map(join)).join(";");
        // No parameter is read as a zero, and some sequences are known only without one.
        let numbers = if numbers == "0" { "" } else { &numbers };
        let (before, after) = marks.split_at(marks.iter().take_while(|it| **it >= b'<').count());
        let [before, after] = [before, after].map(String::from_utf8_lossy);
        let _ = write!(self.passed, "\x1b[{before}{numbers}{after}{action}");
    }

    /// Passes a link to a web page, and a question about the colours of text and background.
    fn osc_dispatch(&mut self, params: &[&[u8]], _: bool) {
        let is_harmless = match params {
            [b"8", _, url, ..] => url.is_empty() || url.starts_with(b"https://"),
            [b"10" | b"11", b"?"] => true,
            _ => false,
        };
        let text = params.join(&b';');
        if is_harmless && text.iter().all(u8::is_ascii_graphic) {
            let _ = write!(self.passed, "\x1b]{}\x1b\\", String::from_utf8_lossy(&text));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drawing_passes_and_what_reaches_past_the_screen_does_not() {
        let drawing = "é\r\n\x1b[1;38:5:9m\x1b[m\x1b[?1049h\x1b[>1u\x1b[?u\x1b[6n\x1b[2 q\x1b(B\x1b7\
                       \x1b]11;?\x1b\\\x1b]8;;https://example.com\x1b\\a\x1b]8;;\x1b\\";
        for (stream, expected) in [
            (drawing, drawing),
            ("a\x1b]52;c;?\x07b\x1b]1337;File=x\x1b\\c\x1b]0;title\x07", "abc"),
            ("a\x1b_Gt=f;L2V0Yw==\x1b\\b\x1bPtmux;x\x1b\\c", "abc"),
            ("\x1b[21t\x1b[5i\x1b[1;1;1;1;9;9*y\x05\x1b%@", ""),
            ("\u{9d}52;c;?\u{9c}\u{9b}21t", "52;c;?21t"),
            ("\x1b]8;;file:///etc/passwd\x07\x1b]11;red\x07", ""),
        ] {
            for piece in [1, 2, 5, usize::MAX] {
                let (mut parser, mut filter) = (<Parser>::new(), Filter::default());
                stream.as_bytes().chunks(piece).for_each(|it| parser.advance(&mut filter, it));
                assert_eq!(filter.passed, expected, "in pieces of {piece}");
            }
        }
    }
}
