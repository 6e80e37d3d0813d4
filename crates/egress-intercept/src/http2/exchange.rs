//! One stream: a request on its way to the origin, and its answer on the way back.

use std::future::poll_fn;

use ::http::Request;
use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, RecvStream, SendStream};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::flow::{Gone, Inflow, end};
use super::message;
use super::reply::Reply;
use crate::answer::{Content, RequestFacts, SMALL_WAIT, mask_fields};
use crate::checkpoint::Checkpoint;
use crate::http::{Framing, ResponseHead};
use crate::mask::Mask;
use crate::{InterceptError, Malformed, screen};

/// Answers such as `100 Continue`. No window bounds them, so further ones are dropped.
const MAX_INTERIM: usize = 4;

pub(super) enum Outcome {
    Answered,
    /// By the client, before its answer began.
    Cancelled,
    Failed,
}

enum Halt {
    ClientGone,
    /// The origin has not seen the request, so the client may send it again.
    Unsent,
    Origin(h2::Error),
    Failed(InterceptError),
}

pub(super) async fn run(
    checkpoint: &Checkpoint<'_>,
    origin: &Mutex<SendRequest<Bytes>>,
    request: Request<RecvStream>,
    mut reply: Reply,
) -> Outcome {
    let failure = match pass(checkpoint, origin, request, &mut reply).await {
        Ok(()) => return Outcome::Answered,
        Err(Halt::ClientGone) if reply.has_begun() => return Outcome::Answered,
        Err(Halt::ClientGone) => return Outcome::Cancelled,
        Err(Halt::Unsent) => return reset(reply, Reason::REFUSED_STREAM),
        Err(Halt::Origin(error)) => match error.reason() {
            None => InterceptError::OriginGone,
            Some(_) if !error.is_remote() => InterceptError::BadResponse(Malformed::Http2),
            // A GOAWAY fails only the streams that the origin has not begun.
            Some(Reason::NO_ERROR) if error.is_go_away() && !reply.has_begun() => {
                return reset(reply, Reason::REFUSED_STREAM);
            }
            // Some clients would take half an answer for the whole.
            Some(Reason::NO_ERROR) => InterceptError::OriginGone,
            Some(reason) => return reset(reply, reason),
        },
        Err(Halt::Failed(failure)) => failure,
    };
    checkpoint.record_failure(&failure);
    reply.fail(&failure);
    Outcome::Failed
}

fn reset(mut reply: Reply, reason: Reason) -> Outcome {
    reply.reset(reason);
    Outcome::Failed
}

async fn pass(
    checkpoint: &Checkpoint<'_>,
    origin: &Mutex<SendRequest<Bytes>>,
    request: Request<RecvStream>,
    reply: &mut Reply,
) -> Result<(), Halt> {
    // One that is cancelled already is not recorded as allowed.
    reply.unless_cancelled(async {}).await?;
    let (parts, body) = request.into_parts();
    let (has_body, mut upload) = (!body.is_end_stream(), Inflow::new(body));
    let mut head = message::read_request(parts)?;
    let forms = checkpoint.admit(&mut head, has_body)?;
    let mask = checkpoint.interceptor.hidden.mask(&forms);
    let asked = RequestFacts::for_a_readable_answer(&mut head, mask.reach());
    let request = message::request(head)?;

    let open = async {
        let mut origin = origin.lock().await;
        poll_fn(|context| origin.poll_ready(context)).await?;
        origin.send_request(request, !has_body)
    };
    let opened = reply.unless_cancelled(upload.meanwhile(open)).await?;
    let (response, mut to_origin) = opened.map_err(|_| Halt::Unsent)?;

    // Both at once: an origin may answer before it has read the body, or while it does.
    let asking = async {
        match has_body {
            true => send_body(upload, &mut to_origin).await,
            false => Ok(()),
        }
    };
    tokio::try_join!(asking, answer(response, &asked, mask, reply)).map(drop)
}

async fn send_body(mut upload: Inflow, to: &mut SendStream<Bytes>) -> Result<(), Halt> {
    let copy = async {
        while let Some(piece) = upload.next(to).await? {
            upload.send(piece.into(), to).await?;
        }
        upload.trailers().await
    };
    let mut trailers = match copy.await {
        Ok(trailers) => message::read_fields(&trailers),
        Err(Gone::Sender(_)) => return Err(Halt::ClientGone),
        // The origin's last words may still be on their way.
        Err(Gone::Receiver) => return Ok(()),
    };
    trailers.check_size().map_err(InterceptError::BadRequest)?;
    screen::trailers(&mut trailers);
    end(to, message::fields(trailers).map_err(InterceptError::BadRequest)?).ok();
    Ok(())
}

async fn answer(
    mut response: ResponseFuture,
    asked: &RequestFacts,
    mask: Mask<'_>,
    reply: &mut Reply,
) -> Result<(), Halt> {
    for _ in 0..MAX_INTERIM {
        let interim = poll_fn(|context| response.poll_informational(context));
        let Some(interim) = reply.unless_cancelled(interim).await? else { break };
        let head = message::read_response(&interim.map_err(Halt::Origin)?);
        reply.inform(message::response(head, &mask)?)?;
    }
    let response = reply.unless_cancelled(response).await?.map_err(Halt::Origin)?;
    let head = message::read_response(&response);
    let body = response.into_body();
    // gRPC tells an answer that is only a status by its having no other frame.
    if body.is_end_stream() || asked.is_head || [204, 304].contains(&head.status) {
        reply.begin(message::response(head, &mask)?, true)?;
        return Ok(());
    }
    send_content(head, Inflow::new(body), asked, mask, reply).await
}

async fn send_content(
    mut head: ResponseHead,
    mut download: Inflow,
    asked: &RequestFacts,
    mask: Mask<'_>,
    reply: &mut Reply,
) -> Result<(), Halt> {
    let arriving = Framing::of(&head.fields, true).map_err(InterceptError::BadResponse)?;
    let arriving = arriving.and_then(Framing::length);
    let mut content = Content::of(&mut head, asked, mask)?;
    let mut whole = None;
    if arriving.is_some_and(|length| content.is_small(length)) {
        let gathered = reply.unless_cancelled(timeout(SMALL_WAIT, download.whole())).await?;
        whole = gathered.ok().flatten().map(|whole| content.mask.whole(&whole));
    }
    let length = match &whole {
        Some(whole) => Some(whole.len() as u64),
        None => content.begin(arriving, true),
    };
    length.map_or(Framing::UntilClosed, Framing::Length).declare(&mut head.fields);
    let to = reply.begin(message::response(head, &content.mask)?, false)?;

    download.send(whole.unwrap_or_default().into(), to).await?;
    while let Some(piece) = download.next(to).await? {
        let mut rest = &piece[..];
        while !rest.is_empty() {
            if content.take(&mut rest)? || rest.is_empty() {
                download.send(content.ready(Bytes::copy_from_slice), to).await?;
            }
        }
    }
    let mut trailers = message::read_fields(&download.trailers().await?);
    content.finish()?;
    download.send(content.ready(Bytes::copy_from_slice), to).await?;
    if content.is_short() {
        return Err(InterceptError::BadResponse(Malformed::Length).into());
    }
    mask_fields(&mut trailers, &content.mask);
    Ok(end(to, message::fields(trailers).map_err(InterceptError::BadResponse)?)?)
}

/// For the way back.
impl From<Gone> for Halt {
    fn from(gone: Gone) -> Self {
        match gone {
            Gone::Sender(error) => Self::Origin(error),
            Gone::Receiver => Self::ClientGone,
        }
    }
}

impl From<InterceptError> for Halt {
    fn from(failure: InterceptError) -> Self {
        Self::Failed(failure)
    }
}
