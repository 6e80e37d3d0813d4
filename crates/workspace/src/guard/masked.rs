//! A file of the host's that the sandbox saw without its logins, or not at all.

use std::collections::{HashMap, VecDeque};
use std::io::Read;

use crate::tree::baseline::Content;

pub(crate) enum Concealed {
    Withheld,
    Masked { whole: Vec<u8>, masked: Vec<u8>, mode: u32 },
}

impl Concealed {
    /// Whether the sandbox's view of the host's file is still this one.
    pub(crate) fn is_seen_as(&self, agreed: Option<&Content>) -> bool {
        let Self::Masked { masked, mode, .. } = self else { return agreed.is_none() };
        Content::of_file(&masked[..], *mode).is_ok_and(|seen| agreed == Some(&seen))
    }

    /// The sandbox's version, with the host's own line for each masked one that it left alone.
    pub(crate) fn put_back(&self, mut edited: impl Read) -> Option<Vec<u8>> {
        let Self::Masked { whole, masked, .. } = self else { return None };
        let mut text = Vec::new();
        edited.read_to_end(&mut text).ok()?;
        if text == *masked {
            return Some(whole.clone());
        }
        if lines(whole).count() != lines(masked).count() {
            return None;
        }
        let mut originals: HashMap<_, VecDeque<_>> = HashMap::new();
        for (masked, whole) in lines(masked).zip(lines(whole)) {
            originals.entry(masked).or_default().push_back(whole);
        }
        let restore = |line| originals.get_mut(line).and_then(VecDeque::pop_front).unwrap_or(line);
        Some(lines(&text).map(restore).collect::<Vec<_>>().join(&b'\n'))
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n')
}
