//! The displays of an answer, checked and bounded while they are read: the code can forge them.

use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{Deserialize, Deserializer, IgnoredAny, SeqAccess, Visitor};

pub(super) const MAX_BYTES: usize = 16 << 20;
const MAX_DISPLAYS: usize = 100;
const MAX_TYPES: usize = 32;
const MAX_TYPE_LENGTH: usize = 255;

/// Sent as one list of media types with their content, in which `text/plain` begins a display.
#[derive(Default)]
pub(super) struct Displays {
    pub(super) kept: Vec<BTreeMap<String, String>>,
    pub(super) truncated: bool,
    bytes: usize,
    /// Whether the display that is being read is the last of `kept`.
    is_open: bool,
}

impl Displays {
    fn add(&mut self, media_type: String, content: String) {
        let size = media_type.len() + content.len();
        let fits = self.bytes + size <= MAX_BYTES;
        if media_type == "text/plain" {
            self.is_open = fits && self.kept.len() < MAX_DISPLAYS;
            self.kept.extend(self.is_open.then(BTreeMap::new));
        }
        match self.kept.last_mut().filter(|it| self.is_open && it.len() < MAX_TYPES) {
            Some(display) if fits && is_valid(&media_type, &content) => {
                self.bytes += size;
                display.insert(media_type, content);
            }
            _ => self.truncated = true,
        }
    }
}

fn is_valid(media_type: &str, content: &str) -> bool {
    let is_name = media_type.len() <= MAX_TYPE_LENGTH
        && media_type.contains('/')
        && media_type.bytes().all(|byte| byte.is_ascii_graphic());
    let ends_with = |endings: &[&str]| endings.iter().any(|it| media_type.ends_with(it));
    if !is_name {
        false
    } else if ends_with(&["/json", "+json"]) {
        serde_json::from_str::<IgnoredAny>(content).is_ok()
    } else {
        media_type.starts_with("text/")
            || ends_with(&["/xml", "+xml", "/javascript"])
            || BASE64_STANDARD.decode(content).is_ok()
    }
}

impl<'de> Deserialize<'de> for Displays {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Displays {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of pairs")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut parts: A) -> Result<Self, A::Error> {
        while let Some((media_type, content)) = parts.next_element()? {
            self.add(media_type, content);
        }
        Ok(self)
    }
}
