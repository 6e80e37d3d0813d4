//! What programs print when they meet a wall of the sandbox, and what to do about it.

const NO_NAMESPACES: [&str; 5] = [
    "bwrap: No permissions to creat",
    "Creating new namespace failed",
    "Failed to move to new namespace",
    "No usable sandbox",
    "unshare failed: Operation not permitted",
];
/// Longer than any complaint.
const OVERLAP: usize = 64;

/// Reads a stream for complaints, however it is cut.
#[derive(Default)]
pub(crate) struct Complaints {
    tail: Vec<u8>,
    pub(crate) of_space: bool,
    of_namespaces: bool,
}

impl Complaints {
    pub(crate) fn in_text(text: &str) -> Self {
        let mut found = Self::default();
        found.read(text.as_bytes());
        found
    }

    pub(crate) fn read(&mut self, piece: &[u8]) {
        self.tail.extend(piece);
        let text = String::from_utf8_lossy(&self.tail);
        self.of_space |= text.to_ascii_lowercase().contains("no space left on device");
        self.of_namespaces |= NO_NAMESPACES.iter().any(|words| text.contains(words));
        self.tail.drain(..self.tail.len().saturating_sub(OVERLAP));
    }

    pub(crate) fn namespace_hint(&self) -> Option<String> {
        self.of_namespaces.then(|| {
            "nothing in a sandbox can make a namespace, so turn the program's own sandbox off: \
             --no-sandbox for Chromium, --sandbox danger-full-access for Codex"
                .to_owned()
        })
    }

    pub(crate) fn hints(&self) -> impl Iterator<Item = String> {
        let space = "/tmp is memory; raise it with `limits: {tmp: 1g}`, or work under the home, which is on disk";
        self.of_space.then(|| space.to_owned()).into_iter().chain(self.namespace_hint())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complaint_is_found_however_the_stream_is_cut() {
        let output = format!("{}bwrap: No permissions to create a new namespace\n", "é".repeat(99));
        for piece in [1, 7, 500] {
            let mut found = Complaints::default();
            output.as_bytes().chunks(piece).for_each(|piece| found.read(piece));
            assert_eq!(Vec::from_iter(found.hints()), [found.namespace_hint().unwrap()]);
        }
        assert!(Complaints::in_text("NO SPACE LEFT ON DEVICE").of_space);
        assert_eq!(Complaints::in_text("all is well").hints().count(), 0);
    }
}
