//! What a program has told its terminal, or asked of it, beside what to draw.

use std::collections::BTreeMap;
use std::fmt;

use vte::Params;

/// Cursor keys, the cursor, the mouse, focus and pasting.
const KEPT: [u16; 8] = [1, 25, 1000, 1002, 1003, 1004, 1006, 2004];

pub enum Question {
    Cursor,
    Kind,
}

/// Displayed, it is the sequences that set the same.
#[derive(Default)]
pub struct Modes {
    private: BTreeMap<u16, char>,
    /// The flags of kitty's keyboard protocol.
    key_flags: Option<u16>,
    /// xterm's `modifyOtherKeys`.
    key_level: Option<u16>,
    pub margins: String,
    pub questions: Vec<Question>,
}

impl vte::Perform for Modes {
    fn csi_dispatch(&mut self, params: &Params, marks: &[u8], _: bool, action: char) {
        let numbers = Vec::from_iter(params.iter().map(|parts| parts[0]));
        match (marks, action, &numbers[..]) {
            (b"?", 'h' | 'l', _) => {
                let kept = numbers.iter().filter(|mode| KEPT.contains(mode));
                self.private.extend(kept.map(|mode| (*mode, action)));
            }
            (b">" | b"=", 'u', [flags, ..]) => self.key_flags = Some(*flags),
            (b"<", 'u', _) => self.key_flags = None,
            (b">", 'm', [4, level @ ..]) => self.key_level = level.first().copied(),
            (b"", 'r', [top, bottom]) => self.margins = format!("\x1b[{top};{bottom}r"),
            (b"", 'r', _) => self.margins.clear(),
            (b"", 'n', [6]) => self.questions.push(Question::Cursor),
            (b"", 'c', [0]) => self.questions.push(Question::Kind),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, marks: &[u8], _: bool, action: u8) {
        if (marks, action) == (b"", b'c') {
            *self = Self::default();
        }
    }
}

impl fmt::Display for Modes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.private.iter().try_for_each(|(mode, action)| write!(out, "\x1b[?{mode}{action}"))?;
        self.key_flags.iter().try_for_each(|flags| write!(out, "\x1b[>{flags}u"))?;
        self.key_level.iter().try_for_each(|level| write!(out, "\x1b[>4;{level}m"))?;
        out.write_str(&self.margins)
    }
}
