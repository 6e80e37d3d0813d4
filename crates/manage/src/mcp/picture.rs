//! Pictures that a model accepts. One that it refuses can fail every later turn of a conversation.

use base64::prelude::{BASE64_STANDARD, Engine};
use imagesize::ImageType;
use rmcp::model::ContentBlock;

/// 5 MB in base64. It is also the limit for all pictures of one result.
pub(super) const MAX_BYTES: usize = 3_750_000;
const MAX_SIDE: usize = 8000;
/// How many bytes tell the format.
pub(super) const SIGNATURE: usize = 12;

pub(super) struct Picture {
    pub(super) media_type: &'static str,
    pub(super) width: usize,
    pub(super) height: usize,
    pub(super) bytes: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unfit {
    NoPicture,
    TooLarge,
}

impl Picture {
    pub(super) fn new(bytes: &[u8]) -> Result<Self, Unfit> {
        // A text may begin as a GIF does.
        let media_type = media_type(bytes).filter(|_| str::from_utf8(bytes).is_err());
        let media_type = media_type.ok_or(Unfit::NoPicture)?;
        if bytes.len() > MAX_BYTES {
            return Err(Unfit::TooLarge);
        }
        let size = imagesize::blob_size(bytes).ok().filter(|it| it.width.min(it.height) > 0);
        let size = size.filter(|_| has_its_end(media_type, bytes)).ok_or(Unfit::NoPicture)?;
        if size.width.max(size.height) > MAX_SIDE {
            return Err(Unfit::TooLarge);
        }
        Ok(Self { media_type, width: size.width, height: size.height, bytes: bytes.to_vec() })
    }
}

impl From<Picture> for ContentBlock {
    fn from(picture: Picture) -> Self {
        Self::image(BASE64_STANDARD.encode(picture.bytes), picture.media_type)
    }
}

pub(super) fn media_type(start: &[u8]) -> Option<&'static str> {
    match imagesize::image_type(start).ok()? {
        ImageType::Png => Some("image/png"),
        ImageType::Jpeg => Some("image/jpeg"),
        ImageType::Gif => Some("image/gif"),
        ImageType::Webp => Some("image/webp"),
        _ => None,
    }
}

/// A file that is still being written, or whose download broke off, has not.
fn has_its_end(media_type: &str, bytes: &[u8]) -> bool {
    let holds = |marker: &[u8]| bytes.windows(marker.len()).rev().any(|it| it == marker);
    match (media_type, bytes) {
        ("image/png", _) => holds(b"IEND"),
        ("image/jpeg", _) => holds(b"\xff\xd9"),
        ("image/webp", &[_, _, _, _, a, b, c, d, ref rest @ ..]) => {
            rest.len() >= u32::from_le_bytes([a, b, c, d]) as usize
        }
        _ => bytes.ends_with(b";"),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// A GIF that says it is `width` pixels wide.
    pub(in crate::mcp) fn gif(width: u16) -> Vec<u8> {
        let rest = b"\x01\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
        [b"GIF89a".as_slice(), &width.to_le_bytes(), rest].concat()
    }

    #[test]
    fn only_a_whole_picture_of_a_modest_size_passes() {
        let judged = |bytes: &[u8]| Picture::new(bytes).map(|it| (it.media_type, it.width));
        assert_eq!(judged(&gif(1)), Ok(("image/gif", 1)));
        assert_eq!(judged(&gif(8001)), Err(Unfit::TooLarge));
        assert_eq!(judged(&gif(1).repeat(MAX_BYTES / 30)), Err(Unfit::TooLarge));
        assert_eq!(judged(&gif(1)[..25]), Err(Unfit::NoPicture));
        assert_eq!(judged(b"GIF89a is a format;"), Err(Unfit::NoPicture));
    }
}
