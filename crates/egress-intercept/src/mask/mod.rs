//! Puts placeholders back in place of keys, in text that arrives in pieces.
//!
//! The end of a piece is held back while it could be the start of a key. An app that has the origin
//! send its guesses could tell from that which of them begin a key, and so spell it out. So only a
//! few such holds may prove wrong. After those, every unfinished line is held back alike.

mod forms;
mod pattern;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::iter::repeat;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, RwLock};

use memchr::memrchr;
use wire::Secret;

pub(crate) use self::pattern::Pattern;
use crate::InterceptError;

/// A shorter hold happens by chance, and tells no more than a key's vendor does.
const TELLING_BYTES: usize = 4;
const MAX_WRONG_HOLDS: usize = 4;
/// No message ends in so much of a key by chance.
const DISTINCTIVE_BYTES: usize = 12;

/// Every key that this process has been given, whatever its hosts.
#[derive(Default)]
pub(crate) struct KnownKeys {
    keys: RwLock<Vec<(Secret, Vec<Pattern>)>>,
    /// Telling holds that have not turned out to be a key.
    wrong_holds: AtomicUsize,
    /// Messages whose end was masked as the start of a key. Each confirms a guess.
    masked_ends: AtomicUsize,
}

/// Masks one stream.
pub(crate) struct Mask<'a> {
    hidden: &'a KnownKeys,
    more: &'a [Pattern],
    keeps_length: bool,
    held: Vec<u8>,
    /// How much of `held` is accounted for in the output already.
    done: usize,
    /// The length of the hold that `held` begins with, if that counts as wrong so far.
    counted: Option<usize>,
}

impl KnownKeys {
    pub(crate) fn add(&self, key: &str, placeholder: &str) {
        let mut keys = self.keys.write().unwrap_or_else(PoisonError::into_inner);
        if keys.iter().all(|(known, _)| known.expose() != key) {
            keys.push((Secret::new(key), forms::of(key, placeholder)));
        }
    }

    pub(crate) fn mask<'a>(&'a self, more: &'a [Pattern]) -> Mask<'a> {
        let held = Vec::new();
        Mask { hidden: self, more, keeps_length: false, held, done: 0, counted: None }
    }
}

impl Mask<'_> {
    /// For another stream, with the same keys.
    pub(crate) fn another(&self, keeps_length: bool) -> Self {
        Self { keeps_length, ..self.hidden.mask(self.more) }
    }

    /// Cuts or pads each placeholder to the length of what it stands for.
    pub(crate) fn keep_length(&mut self) {
        self.keeps_length = true;
    }

    /// The most bytes that one key can take.
    pub(crate) fn reach(&self) -> usize {
        let mut reach = 0;
        self.each_pattern(|pattern| reach = reach.max(pattern.reach));
        reach
    }

    /// For a text that is no part of the stream.
    pub(crate) fn whole(&self, text: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(text.len());
        self.write(text, 0, text.len(), &mut out);
        out
    }

    pub(crate) fn push(&mut self, piece: &[u8], out: &mut Vec<u8>) {
        self.held.extend_from_slice(piece);
        let (length, open) = (self.held.len(), self.open_start());
        if self.hidden.wrong_holds.load(Relaxed) >= MAX_WRONG_HOLDS {
            // No key holds a line break.
            let line = memrchr(b'\n', &self.held).map_or(0, |index| index + 1);
            let cut = line.max(length.saturating_sub(self.reach()));
            return self.release(cut, cut, out);
        }
        self.release(open, open, out);
        if length - open >= TELLING_BYTES && self.counted.replace(length - open).is_none() {
            self.hidden.wrong_holds.fetch_add(1, Relaxed);
        }
    }

    /// Holds nothing back. If a later piece completes a key, its part of that is still masked.
    pub(crate) fn flush(&mut self, piece: &[u8], out: &mut Vec<u8>) {
        self.held.extend_from_slice(piece);
        self.release(self.held.len(), self.open_start(), out);
    }

    /// Like [`flush`](Self::flush), but an end that is plainly the start of a key is masked. After a
    /// few of those every message fails alike, or an app could spell the key out.
    pub(crate) fn end_message(
        &mut self,
        piece: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), InterceptError> {
        if self.hidden.masked_ends.load(Relaxed) >= MAX_WRONG_HOLDS {
            return Err(InterceptError::Unreadable(
                "too many messages have ended in the start of one",
            ));
        }
        self.held.extend_from_slice(piece);
        let (length, open) = (self.held.len(), self.open_start());
        let end = &self.held[open..];
        if end.len() < DISTINCTIVE_BYTES || self.done == length || self.whole(end) != end {
            self.release(length, open, out);
            return Ok(());
        }
        self.hidden.masked_ends.fetch_add(1, Relaxed);
        self.release(open, open, out);
        out.resize(out.len() + self.held.len() - self.done, b'*');
        self.done = self.held.len();
        Ok(())
    }

    /// Writes what begins before `cut`, and forgets what lies before `forget`.
    fn release(&mut self, cut: usize, forget: usize, out: &mut Vec<u8>) {
        let (done, opening_key) = self.write(&self.held, self.done, cut, out);
        // A key shorter than the hold proves nothing: the app may know that one.
        if self.counted.take_if(|held| opening_key >= *held).is_some() {
            self.hidden.wrong_holds.fetch_sub(1, Relaxed);
        } else if forget > 0 {
            self.counted = None;
        }
        self.held.drain(..forget);
        self.done = done - forget;
    }

    /// Returns how far it got, which is past `cut` if a key is, and the length of the key that
    /// `text` begins with, or zero.
    fn write(&self, text: &[u8], mut done: usize, cut: usize, out: &mut Vec<u8>) -> (usize, usize) {
        let keys = self.hidden.keys.read().unwrap_or_else(PoisonError::into_inner);
        let mut found = Vec::new();
        for pattern in keys.iter().flat_map(|(_, forms)| forms).chain(self.more) {
            pattern.find_all(text, |start, end| found.push((start, end, &pattern.stand_in)));
        }
        found.retain(|&(start, ..)| start < cut);
        found.sort_by_key(|&(start, end, _)| (start, Reverse(end)));
        for &(start, end, stand_in) in &found {
            if end <= done {
                continue;
            }
            let start = start.max(done);
            out.extend_from_slice(&text[done..start]);
            let length = if self.keeps_length { end - start } else { stand_in.len() };
            out.extend(stand_in.iter().copied().chain(repeat(b'*')).take(length));
            done = end;
        }
        out.extend_from_slice(&text[done..cut.max(done)]);
        (
            cut.max(done),
            found.first().map_or(0, |&(start, end, _)| if start == 0 { end } else { 0 }),
        )
    }

    fn open_start(&self) -> usize {
        let mut open = self.held.len();
        self.each_pattern(|pattern| {
            open = open.min(pattern.open_start(&self.held).unwrap_or(open))
        });
        open
    }

    fn each_pattern(&self, visit: impl FnMut(&Pattern)) {
        let keys = self.hidden.keys.read().unwrap_or_else(PoisonError::into_inner);
        keys.iter().flat_map(|(_, forms)| forms).chain(self.more).for_each(visit);
    }
}
