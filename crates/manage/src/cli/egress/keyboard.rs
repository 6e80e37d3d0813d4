//! Single keys from the terminal, and only those that can be meant for the question on it.

use std::io::{self, stdin};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::getpgrp;
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcsetattr,
};

pub(super) const TICK: Duration = Duration::from_millis(50);
/// Longer than the delay before a held key repeats, and than it takes to notice a new line.
const QUIET_TICKS: u32 = 20;

/// While this lives, keys arrive at once and are not shown. Ctrl-C still interrupts.
pub(super) struct Keyboard(Termios);

/// The app chooses when a question comes. A key that was typed ahead, held down or pressed twice
/// was meant for another, so none counts until the keyboard has been still for a while.
#[derive(Default)]
pub(super) struct Guard {
    quiet_ticks: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Heard {
    Nothing,
    /// From now on keys count.
    Stillness,
    Key(u8),
}

/// A background job that touched the terminal would be stopped.
pub(super) fn is_ours() -> bool {
    tcgetpgrp(stdin()).is_ok_and(|group| group == getpgrp())
}

impl Keyboard {
    pub(super) fn take() -> io::Result<Self> {
        let before = tcgetattr(stdin())?;
        let mut direct = before.clone();
        direct.local_modes.remove(LocalModes::ICANON | LocalModes::ECHO);
        direct.special_codes[SpecialCodeIndex::VMIN] = 1;
        tcsetattr(stdin(), OptionalActions::Flush, &direct)?;
        Ok(Self(before))
    }

    /// What was typed since the last call. It does not wait.
    pub(super) fn typed(&self) -> io::Result<Vec<u8>> {
        let (input, mut bytes) = (stdin(), [0; 4096]);
        if poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&Timespec::default()))? == 0 {
            return Ok(Vec::new());
        }
        match rustix::io::read(&input, &mut bytes[..])? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            length => Ok(bytes[..length].to_vec()),
        }
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Flush, &self.0);
    }
}

impl Guard {
    /// Takes what was typed in one [`TICK`]. Several bytes are a paste, or an arrow key.
    pub(super) fn hear(&mut self, typed: &[u8]) -> Heard {
        if self.quiet_ticks < QUIET_TICKS {
            self.quiet_ticks = if typed.is_empty() { self.quiet_ticks + 1 } else { 0 };
            return if self.quiet_ticks == QUIET_TICKS { Heard::Stillness } else { Heard::Nothing };
        }
        // A key that answers nothing begins a word that was meant for another window.
        if !typed.is_empty() {
            self.quiet_ticks = 0;
        }
        if let &[key] = typed { Heard::Key(key.to_ascii_lowercase()) } else { Heard::Nothing }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_counts_only_alone_and_after_a_stillness() {
        let mut guard = Guard::default();
        for _ in 0..3 {
            (1..QUIET_TICKS).for_each(|_| assert_eq!(guard.hear(b""), Heard::Nothing));
            assert_eq!(guard.hear(b"y"), Heard::Nothing);
        }
        for (typed, expected) in [(&b"yes"[..], Heard::Nothing), (b"L", Heard::Key(b'l'))] {
            let heard = (0..QUIET_TICKS).map(|_| guard.hear(b"")).last();
            assert_eq!(heard, Some(Heard::Stillness));
            assert_eq!(guard.hear(typed), expected);
            assert_eq!(guard.hear(b"s"), Heard::Nothing);
        }
    }
}
