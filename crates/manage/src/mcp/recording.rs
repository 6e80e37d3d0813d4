//! A text of any length, of which both ends are kept.

use std::collections::VecDeque;

use super::room;

/// How much is kept of each end.
const END: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Recorder {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    length: usize,
}

pub(super) struct Recording {
    /// If the middle was dropped, a line in its place says so.
    pub(super) kept: Vec<u8>,
    length: usize,
}

impl Recorder {
    pub(super) fn add(&mut self, data: &[u8]) {
        self.length += data.len();
        let (head, tail) = data.split_at(data.len().min(END - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        self.tail.drain(..self.tail.len().saturating_sub(END));
    }

    pub(super) fn finish(self) -> Recording {
        let Self { head: mut kept, tail, length } = self;
        if let dropped @ 1.. = length.saturating_sub(2 * END) {
            kept.extend(format!("\n[... {dropped} bytes were not kept ...]\n").bytes());
        }
        kept.append(&mut tail.into());
        Recording { kept, length }
    }
}

impl Recording {
    pub(super) fn of(text: &str) -> Self {
        let mut recorder = Recorder::default();
        recorder.add(text.as_bytes());
        recorder.finish()
    }

    /// What a file of it holds, for a sentence.
    pub(super) fn extent(&self) -> &'static str {
        if self.length > 2 * END { "The first and last 8 MiB are" } else { "The rest is" }
    }

    /// The text, or its ends around a note. `advice` is given the byte at which the gap begins.
    pub(super) fn excerpt(&self, room: usize, advice: impl Fn(usize) -> String) -> String {
        if room::fits(&self.kept, room) {
            return String::from_utf8_lossy(&self.kept).into_owned();
        }
        let note = |gap, start| format!("\n[... {gap} bytes left out.{} ...]\n", advice(start));
        let half = room.saturating_sub(room::size(note(self.length, self.length))) / 2;
        let (mut head, mut tail) = (room::head(&self.kept, half), room::tail(&self.kept, half));
        // Whole lines, unless they are very long.
        let is_newline = |byte: &u8| *byte == b'\n';
        if let Some(at) = head.iter().rposition(is_newline).filter(|at| *at > head.len() / 2) {
            head = &head[..=at];
        }
        if let Some(at) = tail.iter().position(is_newline).filter(|at| *at < tail.len() / 2) {
            tail = &tail[at + 1..];
        }
        let note = note(self.length - head.len() - tail.len(), head.len());
        [String::from_utf8_lossy(head), note.into(), String::from_utf8_lossy(tail)].concat()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_end_is_the_true_one_however_long_the_text() {
        let mut recorder = Recorder::default();
        recorder.add(b"first\n");
        (0..20).for_each(|_| recorder.add(&vec![b'x'; 1 << 20]));
        recorder.add(b"\nlast\n");
        let recording = recorder.finish();
        let excerpt = recording.excerpt(100, |_| String::new());
        assert!(excerpt.starts_with("first\nx") && excerpt.ends_with("x\nlast\n"), "{excerpt}");
        assert!(recording.kept.len() < 2 * END + 100 && recording.kept.ends_with(b"x\nlast\n"));
    }

    proptest! {
        #[test]
        fn an_excerpt_fits_whatever_the_bytes(text: Vec<u8>, times in 0..40usize, room in 50..900usize) {
            let mut recorder = Recorder::default();
            recorder.add(&text.repeat(times));
            prop_assert!(room::size(recorder.finish().excerpt(room, |_| String::new())) <= room + 2);
        }

        #[test]
        fn an_excerpt_splits_no_character(text in "[a€😀\n\"]{0,300}", room in 50..300usize) {
            let excerpt = Recording::of(&text).excerpt(room, |_| String::new());
            prop_assert!(!excerpt.contains(char::REPLACEMENT_CHARACTER));
        }
    }
}
