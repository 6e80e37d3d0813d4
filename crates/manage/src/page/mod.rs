//! The page of `manage ui`: a few files, and calls into the library.
//!
//! | For | Look in |
//! |---|---|
//! | Who is answered, and with which headers | `gate`, `answers` |
//! | What the page can ask; begin here | `calls` |
//! | The list of instances, and what each uses | `overview`, `meters` |
//! | One instance's traffic and logs | `traffic`, `logs`, which last as `feeds` |
//! | Its workspace | `review` |
//! | When it is safe to read an instance | `looks` |
//! | What runs in the browser | `assets` |

mod answers;
mod assets;
mod calls;
mod feeds;
mod gate;
mod logs;
mod looks;
mod meters;
mod overview;
mod review;
#[cfg(test)]
mod tests;
mod traffic;

use std::cell::Cell;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use backend::SharedBackend;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use model::plan::PAGE_PORTS;
use report::Hint;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::answers::Answer;
use self::calls::Calls;
use self::gate::{Admitted, Gate};

const MAX_CALL_BYTES: usize = 64 << 10;
/// An app's page can set cookies for all ports, and the browser sends them along for our files.
const MAX_HEAD_BYTES: usize = 1 << 20;
/// Connections that have not shown the token. Anybody can make any number, so the oldest go.
const MAX_STRANGERS: usize = 64;
const HEAD_PATIENCE: Duration = Duration::from_secs(30);
const UPKEEP: Duration = Duration::from_secs(5);

/// One of [`PAGE_PORTS`].
#[derive(Clone, Copy)]
pub(crate) struct PagePort(u16);

pub(crate) struct Server {
    listener: TcpListener,
    site: Rc<Site>,
}

struct Site {
    gate: Gate,
    calls: Calls,
    at_work: TaskTracker,
}

struct Connection {
    task: AbortOnDropHandle<Result<()>>,
    has_token: Rc<Cell<bool>>,
}

impl FromStr for PagePort {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let port = text.parse().ok().filter(|port| PAGE_PORTS.contains(port));
        port.map(Self).with_context(|| {
            let (first, last) = (PAGE_PORTS.start, PAGE_PORTS.end - 1);
            format!("choose from {first} to {last}; on any other port, an app's page may have left a script in your browser")
        })
    }
}

impl Server {
    pub(crate) async fn bind(backend: SharedBackend, port: Option<PagePort>) -> Result<Self> {
        let ports = port.map_or(PAGE_PORTS, |PagePort(port)| port..port + 1);
        let addresses = Vec::from_iter(ports.map(|port| (Ipv4Addr::LOCALHOST, port).into()));
        let listener = TcpListener::bind::<&[std::net::SocketAddr]>(&addresses).await;
        let listener = listener
            .with_context(|| format!("cannot listen on {}", addresses[addresses.len() - 1]))
            .hint("another `manage ui` may have that port")?;
        let (gate, calls) = (Gate::new(listener.local_addr()?), Calls::new(backend));
        Ok(Self { listener, site: Rc::new(Site { gate, calls, at_work: TaskTracker::new() }) })
    }

    /// With the token.
    pub(crate) fn url(&self) -> String {
        self.site.gate.url()
    }

    /// Needs a `LocalSet`. Returns the calls that are still at work, which go on there.
    pub(crate) async fn serve_until(self, stop: impl Future) -> TaskTracker {
        let upkeep = async {
            loop {
                sleep(UPKEEP).await;
                self.site.calls.drop_unwatched();
            }
        };
        tokio::select! {
            _ = stop => {}
            never = self.accept() => match never {},
            () = upkeep => {}
        }
        self.site.at_work.close();
        self.site.at_work.clone()
    }

    async fn accept(&self) -> Infallible {
        let mut connections = Vec::<Connection>::new();
        loop {
            let Ok((client, _)) = self.listener.accept().await else {
                // Out of descriptors or memory, which may pass.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            connections.retain(|it| !it.task.is_finished());
            let is_stranger = |it: &Connection| !it.has_token.get();
            if connections.iter().filter(|it| is_stranger(it)).count() >= MAX_STRANGERS {
                connections.extract_if(.., |it| is_stranger(it)).next();
            }
            let has_token = Rc::<Cell<bool>>::default();
            let task = spawn_local(converse(self.site.clone(), client, has_token.clone()));
            connections.push(Connection { task: AbortOnDropHandle::new(task), has_token });
        }
    }
}

async fn converse(site: Rc<Site>, client: TcpStream, has_token: Rc<Cell<bool>>) -> Result<()> {
    client.set_nodelay(true)?;
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(answer(&site, request, &has_token).await)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_PATIENCE).max_buf_size(MAX_HEAD_BYTES);
    Ok(http.serve_connection(TokioIo::new(client), service).await?)
}

async fn answer(site: &Rc<Site>, request: Request<Incoming>, has_token: &Cell<bool>) -> Answer {
    match site.gate.admit(&request) {
        Err(refusal) => answers::text(refusal.status, refusal.words),
        Ok(Admitted::File) => match assets::find(request.uri().path()) {
            Some((kind, content)) => answers::new(StatusCode::OK, kind, content),
            None => answers::text(StatusCode::NOT_FOUND, "there is no such file"),
        },
        Ok(Admitted::Call) => {
            has_token.set(true);
            answers::of_call(call(site.clone(), request.into_body()).await)
        }
    }
}

async fn call(site: Rc<Site>, body: Incoming) -> Result<String> {
    let body = Limited::new(body, MAX_CALL_BYTES).collect().await.map_err(Error::from_boxed)?;
    let (call, left) = (serde_json::from_slice(&body.to_bytes())?, CancellationToken::new());
    let _on_leaving = left.clone().drop_guard();
    // In a task of its own, so that a closed tab cuts no pull short and leaves no helper.
    site.at_work.clone().spawn_local(async move { site.calls.perform(call, &left).await }).await?
}
