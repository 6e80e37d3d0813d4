use std::borrow::Cow;
use std::io;

/// Looks at what one side sends, and decides what goes on. The defaults pass everything unseen.
pub trait Filter {
    /// How many bytes may go on next without [`pass`](Self::pass), and so by `splice`.
    fn unseen(&self) -> usize {
        usize::MAX
    }

    fn went_unseen(&mut self, _count: usize) {}

    /// What goes on now that `bytes` have arrived. An error ends the relay at once.
    fn pass<'a>(&mut self, bytes: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
        Ok(bytes.into())
    }

    /// Gives up what it still holds, as the sender has finished.
    fn finish(&mut self) -> Vec<u8> {
        Vec::new()
    }

    /// Whether nothing more goes on. The relay then ends once the other side has finished, and
    /// leaves the sender's socket open for a last word.
    fn has_refused(&self) -> bool {
        false
    }
}

pub struct Unfiltered;

impl Filter for Unfiltered {}
