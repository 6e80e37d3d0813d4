use httparse::{EMPTY_HEADER, Error, Status, parse_headers};

use super::Malformed;

pub(super) const MAX_BYTES: usize = 32 << 10;
pub(super) const MAX_COUNT: usize = 256;

/// Headers or trailers, in the order and the letter case that they came in.
#[derive(Debug, Default)]
pub(crate) struct Fields(pub(crate) Vec<(String, Vec<u8>)>);

impl Fields {
    /// With the bytes that they took, blank line included. `None` until all have arrived.
    pub(super) fn parse(bytes: &[u8]) -> Result<Option<(usize, Self)>, Malformed> {
        let mut room = [EMPTY_HEADER; MAX_COUNT];
        match parse_headers(&bytes[..bytes.len().min(MAX_BYTES)], &mut room) {
            Ok(Status::Complete((length, fields))) => {
                let owned = fields.iter().map(|field| (field.name.into(), field.value.into()));
                Ok(Some((length, Self(owned.collect()))))
            }
            Ok(Status::Partial) if bytes.len() < MAX_BYTES => Ok(None),
            Ok(Status::Partial) | Err(Error::TooManyHeaders) => Err(Malformed::ManyFields),
            Err(_) => Err(Malformed::Field),
        }
    }

    /// For fields that came in another syntax, which must keep the same bounds.
    pub(crate) fn check_size(&self) -> Result<(), Malformed> {
        let bytes: usize = self.0.iter().map(|(name, value)| name.len() + value.len() + 4).sum();
        (bytes <= MAX_BYTES && self.0.len() <= MAX_COUNT).then_some(()).ok_or(Malformed::ManyFields)
    }

    /// The media type in lower case, without its parameters. Empty if none is named.
    pub(crate) fn media_type(&self) -> String {
        let named = String::from_utf8_lossy(self.all("Content-Type").next().unwrap_or_default());
        named.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
    }

    pub(crate) fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let named = self.0.iter().filter(move |(other, _)| other.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.as_slice())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    /// `None` also if there are several.
    pub(crate) fn only(&self, name: &str) -> Option<&[u8]> {
        let mut values = self.all(name);
        values.next().filter(|_| values.next().is_none())
    }

    /// The members of a comma-separated list, over all its lines.
    pub(crate) fn list(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let members = self.all(name).flat_map(|value| value.split(|&byte| byte == b','));
        members.map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
    }

    pub(crate) fn is(&self, name: &str, word: &str) -> bool {
        self.only(name).is_some_and(|value| value.eq_ignore_ascii_case(word.as_bytes()))
    }

    /// Leaves one field of that name, where the first one stood.
    pub(crate) fn set(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        let first = self.0.iter().position(|(other, _)| other.eq_ignore_ascii_case(name));
        let spelled = first.map_or_else(|| name.to_owned(), |index| self.0[index].0.clone());
        self.remove(name);
        self.0.insert(first.unwrap_or(self.0.len()), (spelled, value.into()));
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.0.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        for (name, value) in &self.0 {
            for part in [name.as_bytes(), b": ", value, b"\r\n"] {
                out.extend_from_slice(part);
            }
        }
        out.extend_from_slice(b"\r\n");
    }
}
