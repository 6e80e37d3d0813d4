//! A tunnel whose client and origin speak HTTP/2.

use bytes::Bytes;
use egress_intercept::InterceptError;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinHandle;

use crate::rig::{API, Peer, Rig, soon};

pub const KEY: &str = "sk-live-0123456789";
/// What stands for it where the length is kept.
pub const PADDED: &str = "$api**************";

pub type Headers<'a> = &'a [(&'a str, &'a str)];
pub type Asked = (Request<RecvStream>, SendResponse<Bytes>);

pub struct Multiplexed {
    pub client: SendRequest<Bytes>,
    pub asked: UnboundedReceiver<Asked>,
    pub origin: JoinHandle<()>,
    pub served: JoinHandle<Result<(), InterceptError>>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub content: Vec<u8>,
    pub trailers: HeaderMap,
}

impl Rig {
    /// `$api` stands for [`KEY`].
    pub fn for_http2() -> Self {
        let rig = Self { client_offers: &["h2"], origin_offers: &["h2"], ..Self::new() };
        rig.provision(KEY);
        rig
    }

    pub async fn multiplexed(&self) -> Multiplexed {
        let tunnel = self.open(API).await;
        // As wide as Go's, so that an answer which is left unread blocks no other here.
        let mut builder = h2::client::Builder::new();
        builder.initial_connection_window_size(1 << 30);
        let (client, connection) = builder.handshake(tunnel.client.0.unwrap()).await.unwrap();
        tokio::spawn(connection);
        let (asked, origin) = serve(tunnel.origin);
        Multiplexed { client, asked, origin, served: tunnel.served }
    }
}

pub fn serve(origin: Peer) -> (UnboundedReceiver<Asked>, JoinHandle<()>) {
    let (heard, asked) = unbounded_channel();
    let serving = async move {
        let Some(origin) = origin.0 else { return };
        let mut builder = h2::server::Builder::new();
        builder.max_pending_accept_reset_streams(usize::MAX);
        let Ok(mut origin) = builder.handshake(origin).await else { return };
        while let Some(Ok(request)) = origin.accept().await {
            heard.send(request).ok();
        }
    };
    (asked, tokio::spawn(serving))
}

impl Multiplexed {
    /// `line` is a method and a path or URL. Only a POST has a body.
    pub async fn send(
        &mut self,
        line: &str,
        headers: Headers<'_>,
    ) -> (ResponseFuture, SendStream<Bytes>) {
        let (method, target) = line.split_once(' ').unwrap();
        let url =
            if target.starts_with('/') { format!("https://{API}{target}") } else { target.into() };
        let mut request = Request::builder().method(method).uri(url).body(()).unwrap();
        *request.headers_mut() = map(headers);
        soon(std::future::poll_fn(|context| self.client.poll_ready(context))).await.unwrap();
        self.client.send_request(request, method != "POST").unwrap()
    }

    pub async fn next(&mut self) -> Asked {
        soon(self.asked.recv()).await.unwrap()
    }

    /// The client's and the origin's end of an answer that has begun.
    pub async fn begun(
        &mut self,
        sent: Headers<'_>,
        headers: Headers<'_>,
    ) -> (ResponseFuture, SendStream<Bytes>) {
        let (response, _) = self.send("GET /", sent).await;
        (response, self.next().await.1.send_response(head(200, headers), false).unwrap())
    }

    /// What the client makes of an answer that comes in these frames.
    pub async fn relayed(
        &mut self,
        headers: Headers<'_>,
        frames: &[&[u8]],
    ) -> Result<Answer, h2::Error> {
        let (response, mut body) = self.begun(&[], headers).await;
        for frame in frames {
            body.send_data(Bytes::copy_from_slice(frame), false).unwrap();
        }
        body.send_data(Bytes::new(), true).unwrap();
        answer(response).await
    }
}

pub async fn answer(response: ResponseFuture) -> Result<Answer, h2::Error> {
    let (head, mut body) = soon(response).await?.into_parts();
    let content = take(&mut body, usize::MAX).await?;
    let trailers = soon(body.trailers()).await?.unwrap_or_default();
    Ok(Answer { status: head.status.as_u16(), headers: head.headers, content, trailers })
}

/// At least so many bytes, or all.
pub async fn take(body: &mut RecvStream, length: usize) -> Result<Vec<u8>, h2::Error> {
    let mut content = Vec::new();
    while content.len() < length
        && let Some(piece) = soon(body.data()).await.transpose()?
    {
        body.flow_control().release_capacity(piece.len()).ok();
        content.extend(piece);
    }
    Ok(content)
}

pub fn head(status: u16, headers: Headers) -> Response<()> {
    let mut head = Response::builder().status(status).body(()).unwrap();
    *head.headers_mut() = map(headers);
    head
}

pub fn map(headers: Headers) -> HeaderMap {
    let parse = |&(name, value): &(&str, &str)| {
        (name.parse::<HeaderName>().unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap())
    };
    headers.iter().map(parse).collect()
}
