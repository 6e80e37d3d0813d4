//! Some lines of a file, or the picture that it is, read in bounded memory however large the file is.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, sink};

use super::arguments::{Encoding, Read};
use super::picture::{self, Picture, Unfit};
use super::results::ToolAnswer;
use super::room;

const MAX_BYTES: usize = room::FIELDS - 400;
const ATTACHED: &str = "The picture is attached. Only for its bytes, read again with start=0.";
const TOO_LARGE: &str = "The picture is over 3.75 MB or 8000 pixels: scale a copy down to see it. \
    Only for its bytes, read again with start=0.";

pub(super) async fn read(
    mut file: impl AsyncBufRead + Unpin,
    call: &Read,
) -> io::Result<ToolAnswer> {
    let mut first = Vec::new();
    (&mut file).take(picture::SIGNATURE as u64).read_to_end(&mut first).await?;
    if let (None, Some(media_type)) = (call.start, picture::media_type(&first)) {
        (&mut file).take(picture::MAX_BYTES as u64).read_to_end(&mut first).await?;
        // An empty first page, so that a program which follows nextStart gets the bytes.
        let (content, encoding) = (String::new(), Encoding::Base64);
        let mut answer =
            ToolAnswer::new(Page { content, encoding, truncated: true, next_start: Some(0) });
        answer.fields["mediaType"] = media_type.into();
        match Picture::new(&first) {
            Ok(picture) => {
                answer.fields["note"] = ATTACHED.into();
                answer.fields["pixels"] = json!([picture.width, picture.height]);
                answer.pictures.push(picture);
                return Ok(answer);
            }
            Err(Unfit::TooLarge) => {
                answer.fields["note"] = TOO_LARGE.into();
                return Ok(answer);
            }
            Err(Unfit::NoPicture) => {}
        }
    }
    let whole = first.as_slice().chain(file);
    Page::read(whole, call.start.unwrap_or(0), call.offset, call.limit).await.map(ToolAnswer::new)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    content: String,
    encoding: Encoding,
    /// Whether the file goes on.
    truncated: bool,
    /// The byte at which it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_start: Option<u64>,
}

impl Page {
    async fn read(
        mut file: impl AsyncBufRead + Unpin,
        start: u64,
        offset: u64,
        limit: Option<u64>,
    ) -> io::Result<Self> {
        let mut skipped = tokio::io::copy_buf(&mut (&mut file).take(start), &mut sink()).await?;
        let end = offset.saturating_add(limit.unwrap_or(u64::MAX));
        let (mut bytes, mut line) = (Vec::new(), 0);
        let mut truncated = loop {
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
        let fitting = match str::from_utf8(&bytes) {
            Err(error) if !truncated || error.error_len().is_some() => MAX_BYTES / 4 * 3,
            _ => room::head(&bytes, MAX_BYTES).len(),
        };
        truncated |= fitting < bytes.len();
        bytes.truncate(fitting);
        if truncated && let Some(last) = bytes.iter().rposition(|byte| *byte == b'\n') {
            bytes.truncate(last + 1);
        }
        // A character that the cap cut in two does not make the file binary.
        let cut = str::from_utf8(&bytes).err().filter(|it| truncated && it.error_len().is_none());
        bytes.truncate(cut.map_or(bytes.len(), |it| it.valid_up_to()));
        // The part of a binary file that looks like text may be all escapes.
        let is_text = str::from_utf8(&bytes).is_ok();
        bytes.truncate(if is_text { room::head(&bytes, MAX_BYTES).len() } else { bytes.len() });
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
        let file = format!("skipped\n{}{}", "line\n".repeat(30_000), "€".repeat(MAX_BYTES));
        let mut pages = vec![Page::read(file.as_bytes(), 0, 1, None).await.unwrap()];
        while let Some(start) = pages.last().unwrap().next_start {
            pages.push(Page::read(file.as_bytes(), start, 0, None).await.unwrap());
        }
        assert!(pages[0].content.ends_with("line\n"));
        assert!(pages.into_iter().map(|page| page.content).collect::<String>() == file[8..]);
    }

    #[tokio::test]
    async fn a_page_fits_in_a_result_whatever_the_file_holds() {
        let late_binary = [vec![0; MAX_BYTES - 9], vec![0xff; 9]].concat();
        for file in [vec![0; MAX_BYTES], vec![0xff; MAX_BYTES], late_binary] {
            let page = Page::read(&file[..], 0, 0, None).await.unwrap();
            assert!(room::size(&page) <= room::FIELDS && page.next_start > Some(5000));
        }
    }

    #[tokio::test]
    async fn a_picture_is_shown_and_its_next_page_is_its_bytes() {
        let file = picture::tests::gif(1);
        let read =
            async |call| read(&file[..], &serde_json::from_value(call).unwrap()).await.unwrap();
        let shown = read(json!({ "path": "" })).await;
        assert!(shown.pictures[0].bytes == file && shown.fields["content"] == "");
        let next = read(json!({ "path": "", "start": shown.fields["nextStart"] })).await;
        assert!(
            next.pictures.is_empty() && next.fields["content"] == BASE64_STANDARD.encode(&file)
        );
    }

    #[tokio::test]
    async fn the_cap_falls_between_characters() {
        let file = "€".repeat(MAX_BYTES / 3 + 1);
        assert_eq!(page(file.as_bytes(), 0, None).await, ("€".repeat(MAX_BYTES / 3), true));
    }
}
