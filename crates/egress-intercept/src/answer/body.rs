//! An answer's body. A placeholder is not as long as its key, so the framing may have to change.

use std::time::Duration;

use tokio::time::timeout;

use super::coding::Decoder;
use super::range::Window;
use super::{Next, RequestFacts, mask_fields, write_head};
use crate::InterceptError;
use crate::http::{
    BodyPiece, BodyReader, Fields, Framing, ResponseHead, write_chunk, write_last_chunk,
};
use crate::lane::{Halt, Lane};
use crate::mask::Mask;

/// A body of a stated length up to this is waited for, so that its new length can be stated too.
const SMALL_BYTES: u64 = 64 << 10;
const SMALL_WAIT: Duration = Duration::from_secs(1);
/// A small compressed piece can unpack to far more than we may hold.
const SEND_BYTES: usize = 32 << 10;

/// The stages that content passes on its way to the client.
struct Delivery<'a> {
    decoder: Option<Decoder>,
    mask: Mask<'a>,
    masked: Vec<u8>,
    /// What the client is owed, if the length stays as it is.
    window: Option<Window>,
    framing: Framing,
}

pub(super) async fn pass(
    down: &mut Lane<'_>,
    mut head: ResponseHead,
    asked: &RequestFacts,
    mut mask: Mask<'_>,
    has_begun: &mut bool,
) -> Result<Next, Halt> {
    let arriving = Framing::of(&head.fields, head.is_1_1).map_err(InterceptError::BadResponse)?;
    let arriving = arriving.unwrap_or(Framing::UntilClosed);
    let (is_part, has_chunks) = (head.status == 206, asked.is_1_1 && head.is_1_1);
    let mut window = asked.range.narrow(&mut head)?;
    let decoder = Decoder::take(&mut head.fields)?;
    if is_part && decoder.is_some() {
        return Err(InterceptError::Unreadable("it is a part of something compressed").into());
    }

    if window.is_some() || decoder.is_some() {
        // They are those of other bytes than the client gets.
        head.fields.remove("Content-Digest");
        head.fields.remove("Content-MD5");
    } else if let Framing::Length(length) = arriving {
        let kind = kind(&head.fields);
        let is_small = length <= SMALL_BYTES && !is_part && kind != "text/event-stream";
        if is_small && arrives_soon(down, length as usize).await {
            let content = mask.whole(&down.arrived.split_to(length as usize));
            Framing::Length(content.len() as u64).declare(&mut head.fields);
            write_head(head, &mask, &mut down.out);
            down.out.extend_from_slice(&content);
            *has_begun = true;
            return Ok(Next::Request);
        }
        // Those who download a file rely on its length, and on the offsets in it. Without chunks,
        // only the length shows that a body was cut short.
        window = (is_part || !is_text(&kind) || !has_chunks).then(|| Window::all(length));
    }

    let framing = match &window {
        Some(window) => Framing::Length(window.left()),
        None if arriving != Framing::UntilClosed && has_chunks => Framing::Chunked,
        None => Framing::UntilClosed,
    };
    framing.declare(&mut head.fields);
    write_head(head, &mask, &mut down.out);
    if window.is_some() {
        mask.keep_length();
    }
    let delivery = Delivery { decoder, mask, masked: Vec::new(), window, framing };
    delivery.run(down, arriving, has_begun).await
}

impl Delivery<'_> {
    async fn run(
        mut self,
        down: &mut Lane<'_>,
        arriving: Framing,
        has_begun: &mut bool,
    ) -> Result<Next, Halt> {
        let mut body = BodyReader::new(arriving);
        let mut trailers = loop {
            match body.step(&mut down.arrived).map_err(InterceptError::BadResponse)? {
                BodyPiece::Content(content) => {
                    let mut rest = &content[..];
                    while !rest.is_empty() {
                        self.take(&mut rest)?;
                        if self.masked.len() >= SEND_BYTES {
                            *has_begun = true;
                            self.write(&mut down.out);
                            down.send().await?;
                        }
                    }
                }
                BodyPiece::Wait => {
                    *has_begun = true;
                    self.write(&mut down.out);
                    match down.advance().await? {
                        true => {}
                        false if arriving == Framing::UntilClosed => break Fields::default(),
                        false => return Err(Halt::SenderGone),
                    }
                }
                BodyPiece::End { trailers } => break trailers,
            }
        };

        let last = self.decoder.take().map(Decoder::finish).transpose()?;
        self.mask.flush(&last.unwrap_or_default(), &mut self.masked);
        *has_begun = true;
        self.write(&mut down.out);
        if self.framing == Framing::Chunked {
            mask_fields(&mut trailers, &self.mask);
            write_last_chunk(&trailers, &mut down.out);
        }
        let is_short = self.window.is_some_and(|window| window.left() > 0);
        let must_close = is_short || self.framing == Framing::UntilClosed;
        Ok(if must_close { Next::Close } else { Next::Request })
    }

    /// Takes some of `content`.
    fn take(&mut self, content: &mut &[u8]) -> Result<(), InterceptError> {
        match &mut self.decoder {
            Some(decoder) => self.mask.push(&decoder.decode(content)?, &mut self.masked),
            None => self.mask.push(std::mem::take(content), &mut self.masked),
        }
        Ok(())
    }

    fn write(&mut self, out: &mut Vec<u8>) {
        match &mut self.window {
            Some(window) => out.extend_from_slice(window.cut(&self.masked)),
            None if self.framing == Framing::Chunked => write_chunk(&self.masked, out),
            None => out.extend_from_slice(&self.masked),
        }
        self.masked.clear();
    }
}

async fn arrives_soon(down: &mut Lane<'_>, length: usize) -> bool {
    matches!(timeout(SMALL_WAIT, down.gather(length)).await, Ok(Ok(())))
}

/// The media type in lower case, without its parameters. Empty if none is named.
fn kind(fields: &Fields) -> String {
    let named = String::from_utf8_lossy(fields.only("Content-Type").unwrap_or_default());
    named.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

fn is_text(kind: &str) -> bool {
    kind.is_empty() || kind.starts_with("text/") || kind.ends_with("json") || kind.ends_with("xml")
}
