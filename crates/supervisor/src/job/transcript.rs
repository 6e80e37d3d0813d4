//! A terminal's text for the log. A program that redraws its screen writes bytes that nobody could
//! read there, so a line is logged as it looks: once it has stood still, or as it leaves.

use std::collections::HashMap;

use avt::ansi::{DecMode, Function};
use avt::{Observation, Observer, Operation, Row, ScreenKind, Terminal};

const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Transcript {
    /// The lines at the last look that are still there.
    seen: HashMap<String, Copies>,
    /// The start of a line whose end is still in the scrollback.
    leaving: String,
    ready: String,
}

/// Of one text.
#[derive(Default, Clone, Copy)]
struct Copies {
    shown: usize,
    logged: usize,
}

impl Transcript {
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.ready)
    }

    /// Logs all that is there, settled or not.
    pub fn flush(&mut self, terminal: &Terminal) {
        (0..2).for_each(|_| self.look(terminal));
    }

    pub fn look(&mut self, terminal: &Terminal) {
        let mut lines = text(terminal.primary_screen());
        lines.first_mut().into_iter().for_each(|first| first.insert_str(0, &self.leaving));
        if terminal.active_screen_kind() == ScreenKind::Alternate {
            lines.extend(text(terminal.screen()));
        }
        let mut now = HashMap::<String, Copies>::new();
        for line in lines {
            let line = line.trim_end();
            let before = self.seen.get(line).copied().unwrap_or_default();
            let copies = now.entry(line.to_owned()).or_default();
            copies.shown += 1;
            if copies.shown <= before.shown {
                copies.logged += 1;
                if copies.logged > before.logged {
                    self.ready.extend([line, "\n"]);
                }
            }
        }
        self.seen = now;
    }
}

impl Observer for Transcript {
    type Output = ();

    /// These wipe a screen without scrolling it.
    fn before(&mut self, context: &mut Observation<'_>, operation: &Operation<'_>) {
        let is_alternate = |mode: &DecMode| {
            matches!(mode, DecMode::AltScreenBuffer | DecMode::SaveCursorAltScreenBuffer)
        };
        match operation {
            Operation::Function(Function::Decrst(modes))
                if modes.as_slice().iter().any(is_alternate) =>
            {
                self.flush(context.terminal());
            }
            Operation::Function(Function::Ris) => {
                self.flush(context.terminal());
                self.leaving.clear();
                self.seen.clear();
            }
            _ => {}
        }
    }

    fn evicted(&mut self, _: &mut Observation<'_>, row: &Row) {
        self.leaving.extend(row.chars());
        if row.wraps_to_next() && self.leaving.len() < MAX_LINE_BYTES {
            return;
        }
        let (line, mut unseen) = (self.leaving.trim_end(), Copies::default());
        let copies = self.seen.get_mut(line).unwrap_or(&mut unseen);
        copies.shown = copies.shown.saturating_sub(1);
        match copies.logged.checked_sub(1) {
            Some(others) => copies.logged = others,
            None => self.ready.extend([line, "\n"]),
        }
        self.leaving.clear();
    }

    fn end(&mut self, _: &mut Observation<'_>) {}
}

/// Less the empty rows at its foot.
fn text(screen: avt::Screen<'_>) -> Vec<String> {
    let mut lines = screen.text();
    lines.truncate(lines.iter().rposition(|line| !line.is_empty()).map_or(0, |last| last + 1));
    lines
}
