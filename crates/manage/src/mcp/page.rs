//! Some lines of a file, read in bounded memory however large the file is.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, sink};

use super::arguments::Encoding;

const MAX_BYTES: usize = 1 << 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Page {
    content: String,
    encoding: Encoding,
    /// Whether the file goes on.
    truncated: bool,
    /// The byte at which it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_start: Option<u64>,
}

impl Page {
    pub(super) async fn read(
        mut file: impl AsyncBufRead + Unpin,
        start: u64,
        offset: u64,
        limit: Option<u64>,
    ) -> io::Result<Self> {
        let mut skipped = tokio::io::copy_buf(&mut (&mut file).take(start), &mut sink()).await?;
        let end = offset.saturating_add(limit.unwrap_or(u64::MAX));
        let (mut bytes, mut line) = (Vec::new(), 0);
        let truncated = loop {
            let buffer = file.fill_buf().await?;
            if buffer.is_empty() || line >= end || bytes.len() == MAX_BYTES {
                break !buffer.is_empty();
            }
            let mut length =
                buffer.iter().position(|byte| *byte == b'\n').map_or(buffer.len(), |at| at + 1);
            if line >= offset {
                length = length.min(MAX_BYTES - bytes.len());
                bytes.extend_from_slice(&buffer[..length]);
            } else {
                skipped += length as u64;
            }
            line += u64::from(buffer[length - 1] == b'\n');
            file.consume(length);
        };
        if truncated && let Some(last) = bytes.iter().rposition(|byte| *byte == b'\n') {
            bytes.truncate(last + 1);
        }
        // A character that the cap cut in two does not make the file binary.
        let cut = str::from_utf8(&bytes).err().filter(|it| truncated && it.error_len().is_none());
        bytes.truncate(cut.map_or(bytes.len(), |it| it.valid_up_to()));
        let next_start = truncated.then_some(skipped + bytes.len() as u64);
        let (content, encoding) = match String::from_utf8(bytes) {
            Ok(text) => (text, Encoding::Text),
            Err(binary) => (BASE64_STANDARD.encode(binary.as_bytes()), Encoding::Base64),
        };
        Ok(Self { content, encoding, truncated, next_start })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn page(file: &[u8], offset: u64, limit: Option<u64>) -> (String, bool) {
        let page = Page::read(file, 0, offset, limit).await.unwrap();
        (page.content, page.truncated)
    }

    #[tokio::test]
    async fn a_page_is_whole_lines_and_says_if_more_follow() {
        assert_eq!(page(b"a\nb\nc", 0, None).await, ("a\nb\nc".into(), false));
        assert_eq!(page(b"a\nb\nc", 1, Some(1)).await, ("b\n".into(), true));
        assert_eq!(page(b"a\nb\n", 1, Some(1)).await, ("b\n".into(), false));
        assert_eq!(page(b"a\nb\n", 9, None).await, (String::new(), false));
        assert_eq!(page(b"\xff\x00", 0, None).await, ("/wA=".into(), false));
    }

    #[tokio::test]
    async fn pages_add_up_to_the_file_however_long_its_lines() {
        let file = format!("skipped\n{}{}", "line\n".repeat(300_000), "€".repeat(MAX_BYTES));
        let mut pages = vec![Page::read(file.as_bytes(), 0, 1, None).await.unwrap()];
        while let Some(start) = pages.last().unwrap().next_start {
            pages.push(Page::read(file.as_bytes(), start, 0, None).await.unwrap());
        }
        assert!(pages[0].content.ends_with("line\n"));
        assert!(pages.into_iter().map(|page| page.content).collect::<String>() == file[8..]);
    }

    #[tokio::test]
    async fn the_cap_falls_between_characters() {
        let file = "€".repeat(MAX_BYTES / 3 + 1);
        assert_eq!(page(file.as_bytes(), 0, None).await, ("€".repeat(MAX_BYTES / 3), true));
    }
}
