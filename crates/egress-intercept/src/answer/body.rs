//! An answer's body in HTTP/1.1. A placeholder is not as long as its key, so the framing may have
//! to change.

use tokio::time::timeout;

use super::{Content, Next, RequestFacts, SMALL_WAIT, mask_fields, write_head};
use crate::InterceptError;
use crate::http::{
    BodyPiece, BodyReader, Fields, Framing, ResponseHead, write_chunk, write_last_chunk,
};
use crate::lane::{Halt, Lane};
use crate::mask::Mask;

struct Delivery<'a> {
    content: Content<'a>,
    framing: Framing,
}

pub(super) async fn pass(
    down: &mut Lane<'_>,
    mut head: ResponseHead,
    asked: &RequestFacts,
    mask: Mask<'_>,
    has_begun: &mut bool,
) -> Result<Next, Halt> {
    let arriving = Framing::of(&head.fields, head.is_1_1).map_err(InterceptError::BadResponse)?;
    let arriving = arriving.unwrap_or(Framing::UntilClosed);
    let has_chunks = asked.is_1_1 && head.is_1_1;
    let mut content = Content::of(&mut head, asked, mask)?;

    if let Some(length) = arriving.length().filter(|&length| content.is_small(length))
        && arrives_soon(down, length as usize).await
    {
        let whole = content.mask.whole(&down.arrived.split_to(length as usize));
        Framing::Length(whole.len() as u64).declare(&mut head.fields);
        write_head(head, &content.mask, &mut down.out);
        down.out.extend_from_slice(&whole);
        *has_begun = true;
        return Ok(Next::Request);
    }

    let framing = match content.begin(arriving.length(), has_chunks) {
        Some(length) => Framing::Length(length),
        None if arriving != Framing::UntilClosed && has_chunks => Framing::Chunked,
        None => Framing::UntilClosed,
    };
    framing.declare(&mut head.fields);
    write_head(head, &content.mask, &mut down.out);
    Delivery { content, framing }.run(down, arriving, has_begun).await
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
                BodyPiece::Content(piece) => {
                    let mut rest = &piece[..];
                    while !rest.is_empty() {
                        if self.content.take(&mut rest)? {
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

        self.content.finish()?;
        *has_begun = true;
        self.write(&mut down.out);
        if self.framing == Framing::Chunked {
            mask_fields(&mut trailers, &self.content.mask);
            write_last_chunk(&trailers, &mut down.out);
        }
        let must_close = self.content.is_short() || self.framing == Framing::UntilClosed;
        Ok(if must_close { Next::Close } else { Next::Request })
    }

    fn write(&mut self, out: &mut Vec<u8>) {
        self.content.ready(|ready| match self.framing {
            Framing::Chunked => write_chunk(ready, out),
            _ => out.extend_from_slice(ready),
        });
    }
}

async fn arrives_soon(down: &mut Lane<'_>, length: usize) -> bool {
    matches!(timeout(SMALL_WAIT, down.gather(length)).await, Ok(Ok(())))
}
