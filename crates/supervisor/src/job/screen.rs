//! What a job's terminal shows, kept for a client that attaches later.

use std::fmt::Write;

use avt::ScreenKind;
use session_protocol::TerminalSize;

use super::modes::{Modes, Question};
use super::paint;
use super::transcript::Transcript;

const SCROLLBACK_ROWS: usize = 1000;
const MAX_SIDE: u16 = 1000;
/// Rows leave the scrollback only between two feeds, and a few bytes can make thousands.
const FEED_BYTES: usize = 64;

pub struct Screen {
    terminal: avt::Terminal,
    /// The start of a character whose end has not come.
    unfinished: Vec<u8>,
    sequences: vte::Parser,
    modes: Modes,
    transcript: Transcript,
    /// The looks for which its text may still have something new.
    looks_due: u8,
}

impl Screen {
    pub fn new(size: TerminalSize) -> Self {
        let (columns, rows) = bounded(size);
        let terminal = avt::Terminal::with_scrollback(columns, rows, Some(SCROLLBACK_ROWS));
        Self {
            terminal: terminal.expect("no side is zero"),
            unfinished: Vec::new(),
            sequences: vte::Parser::new(),
            modes: Modes::default(),
            transcript: Transcript::default(),
            looks_due: 0,
        }
    }

    /// Returns the lines for the log that have left the screen, and a terminal's answers.
    pub fn feed(&mut self, data: &[u8]) -> (String, String) {
        let mut answers = String::new();
        for piece in data.chunks(FEED_BYTES) {
            self.unfinished.extend(piece);
            let rest = self.unfinished.split_off(whole_characters(&self.unfinished));
            let whole = std::mem::replace(&mut self.unfinished, rest);
            self.terminal.feed_with(&*String::from_utf8_lossy(&whole), &mut self.transcript);
            self.sequences.advance(&mut self.modes, &whole);
            for question in self.modes.questions.drain(..) {
                let _ = match question {
                    Question::Cursor => write!(answers, "\x1b[{}R", position(&self.terminal)),
                    Question::Kind => write!(answers, "\x1b[?62;22c"),
                };
            }
        }
        self.looks_due = 2;
        (self.transcript.take(), answers)
    }

    pub fn resize(&mut self, size: TerminalSize) {
        let (columns, rows) = bounded(size);
        if self.terminal.size() != (columns, rows) {
            self.modes.margins.clear();
            self.terminal.resize_with(columns, rows, &mut self.transcript);
        }
    }

    /// The lines that have stood since the last call, and are not in the log yet.
    pub fn settled_lines(&mut self) -> String {
        if let Some(left) = self.looks_due.checked_sub(1) {
            self.looks_due = left;
            self.transcript.look(&self.terminal);
        }
        self.transcript.take()
    }

    pub fn last_lines(&mut self) -> String {
        self.transcript.flush(&self.terminal);
        self.transcript.take()
    }

    /// Makes a terminal of the same size show this screen, below what it showed.
    pub fn picture(&self) -> String {
        let mut picture = String::from("\r\x1b[J");
        paint::rows(self.terminal.primary_screen(), &mut picture);
        if self.terminal.active_screen_kind() == ScreenKind::Alternate {
            picture.push_str("\x1b[?1049h\x1b[H");
            paint::rows(self.terminal.screen(), &mut picture);
        }
        let _ = write!(picture, "{}\x1b[{}H", self.modes, position(&self.terminal));
        picture
    }
}

fn bounded(TerminalSize { rows, columns }: TerminalSize) -> (usize, usize) {
    (columns.clamp(2, MAX_SIDE).into(), rows.clamp(1, MAX_SIDE).into())
}

/// The cursor's, as sequences write it.
fn position(terminal: &avt::Terminal) -> String {
    let cursor = terminal.cursor();
    format!("{};{}", cursor.row + 1, terminal.size().0.min(cursor.col + 1))
}

/// The length of `bytes`, less a character that is cut off at their end.
fn whole_characters(bytes: &[u8]) -> usize {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_cut = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
    bytes.len() - if is_cut { tail.len() } else { 0 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SMALL: TerminalSize = TerminalSize { rows: 4, columns: 10 };

    /// The log of a program that writes each of `turns` and then pauses for `looks`.
    fn log(turns: &[&str], looks: usize) -> String {
        let (mut screen, mut log) = (Screen::new(SMALL), String::new());
        for turn in turns {
            turn.as_bytes().chunks(3).for_each(|piece| log += &screen.feed(piece).0);
            (0..looks).for_each(|_| log += &screen.settled_lines());
        }
        log + &screen.last_lines()
    }

    #[test]
    fn plain_output_is_logged_once_whole_and_in_order_however_it_is_paced() {
        let line =
            |n: usize| ["ok".into(), String::new(), format!("{n} é界 {}", "long".repeat(n % 9))];
        let lines = Vec::from_iter((0..900).flat_map(line).map(|it| it.trim_end().to_owned()));
        let turns = Vec::from_iter(lines.chunks(90).map(|some| some.join("\r\n") + "\r\n"));
        for looks in 0..3 {
            let turns = Vec::from_iter(turns.iter().map(String::as_str));
            assert_eq!(log(&turns, looks), lines.join("\n") + "\n", "{looks}");
        }
    }

    #[test]
    fn what_is_redrawn_is_logged_as_it_reads_and_a_spinner_not_at_all() {
        let turns =
            ["\x1b[?1049h\x1b[1ma\x1b[Cb\x1b[3;1H1", "\r2", "\r3", "\x1b[Ha b\x1b[3;1Hdone"];
        assert_eq!(log(&turns, 1), "a b\n\ndone\n");
        assert_eq!(log(&["\x1b[?1049hlast\x1b[?1049lbye"], 0), "last\nbye\n");
    }

    #[test]
    fn questions_are_answered_and_modes_restored() {
        let mut screen = Screen::new(SMALL);
        let (_, answers) =
            screen.feed(b"\r\nab\x1b[6n\x1b[c\x1b[?2004;1004h\x1b[>1u\x1b[?1004l\x1b[?25l");
        assert_eq!(answers, "\x1b[2;3R\x1b[?62;22c");
        assert!(screen.picture().ends_with("\x1b[?25l\x1b[?1004l\x1b[?2004h\x1b[>1u\x1b[2;3H"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(1000)
        })]

        /// A panic here would end the container.
        #[test]
        fn any_output_at_any_size_gives_a_picture_that_shows_the_same(
            turns in prop::collection::vec((
                prop::collection::vec(prop::sample::select(&[
                    "a", "word ", "界", "\u{301}", "\r\n", "\t", "\x08", "\x1b[31;1m", "\x1b[44m", "\x1b[m",
                    "\x1b[2J", "\x1b[K", "\x1b[3;4H", "\x1b[99A", "\x1b[2;3r", "\x1b[L", "\x1b[2P", "\x1bM",
                    "\x1b[?1049h", "\x1b[?1049l", "\x1b7", "\x1b8", "\x1b[4h", "\x1b[300b", "\x1bc", "\x1b[",
                ][..]), 0..30),
                0..9_u16,
                0..12_u16,
            ), 1..4),
        ) {
            let mut screen = Screen::new(SMALL);
            let mut size = SMALL;
            for (output, rows, columns) in turns {
                size = TerminalSize { rows, columns };
                screen.resize(size);
                screen.feed(output.concat().as_bytes());
                screen.settled_lines();
            }
            let mut shown = Screen::new(size);
            shown.feed(b"$ attach\r\n");
            shown.feed(screen.picture().as_bytes());
            let text = |it: &Screen| {
                Vec::from_iter(it.terminal.screen().visible_rows().map(|row| row.text()))
            };
            prop_assert_eq!(text(&shown), text(&screen));
            prop_assert_eq!(position(&shown.terminal), position(&screen.terminal));
        }
    }
}
