//! One connection of a build's step: a tunnel to port 443, or plain requests to port 80.

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use egress_policy::{BuildPolicy, Denial, HTTP_PORT, HTTPS_PORT, Hostname, Permit, Target};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, DuplexStream, copy_bidirectional_with_sizes, duplex, join,
};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use wire::audit::{Reason, Subject, Verdict};

use super::plain;
use crate::audit::Audit;
use crate::dial::{self, Dial};
use crate::metered::Metered;
use crate::refusal::{ClientProtocol, Refusal};
use crate::relay::relay;
use crate::request::read_hello;
use crate::tunnel::Tunnel;
use crate::{ProxyLimits, Resolver, Socket, lock};

const BUFFER: usize = 64 << 10;

type ResponseBody = Either<Incoming, Full<Bytes>>;

pub(super) struct BuildProxy {
    pub policy: BuildPolicy,
    pub resolver: Arc<Resolver>,
    pub dialler: Box<dyn Dial>,
    pub audit: Arc<Audit>,
    pub limits: ProxyLimits,
}

/// An origin that has passed the policy, and has been sent nothing yet.
pub(super) struct Reached {
    pub host: Hostname,
    pub origin: Socket,
    pub address: Ipv4Addr,
    permit: Permit,
}

/// What follows a CONNECT that was granted.
enum Granted {
    Tls(Reached),
    /// Node tunnels even plain HTTP. Its requests are read, so that each names this host.
    Http(Hostname),
}

impl BuildProxy {
    pub async fn serve(self: Arc<Self>, mut client: TcpStream) {
        match self.requests(&mut client, None).await {
            Some((Granted::Tls(reached), rest)) => {
                let Ok(client) = Socket::try_from(client) else { return };
                let host = reached.host.clone();
                if let Err(refusal) = self.tunnel(&client, &rest, reached).await {
                    self.note(host.as_str(), HTTPS_PORT, &refusal);
                    refusal.send(&client, ClientProtocol::Tls).await;
                }
            }
            Some((Granted::Http(host), rest)) => {
                let (reader, writer) = client.split();
                self.requests(join(Cursor::new(rest).chain(reader), writer), Some(&host)).await;
            }
            None => {}
        }
    }

    /// Answers requests until a CONNECT is granted, and returns what arrived after that one.
    async fn requests(
        self: &Arc<Self>,
        client: impl AsyncRead + AsyncWrite + Unpin,
        tunnelled: Option<&Hostname>,
    ) -> Option<(Granted, Bytes)> {
        let granted = Mutex::new(None);
        let service = service_fn(|request: Request<Incoming>| {
            let granted = &granted;
            Box::pin(async move {
                let host = tunnelled.map(Hostname::as_str).or(request.uri().host());
                let host = host.unwrap_or_default().trim_end_matches('.').to_owned();
                let port = request.uri().port_u16().unwrap_or(HTTP_PORT);
                let answer = self.answer(request, &host, port, granted).await;
                Ok::<_, Infallible>(answer.unwrap_or_else(|refusal| {
                    self.note(&host, port, &refusal);
                    refused(&refusal)
                }))
            })
        });
        let connection = http1::Builder::new()
            .half_close(true)
            .auto_date_header(false)
            .preserve_header_case(true)
            .header_read_timeout(None)
            .serve_connection(TokioIo::new(client), service);
        let rest = connection.without_shutdown().await.ok()?.read_buf;
        Some((lock(&granted).take()?, rest))
    }

    async fn answer(
        self: &Arc<Self>,
        request: Request<Incoming>,
        host: &str,
        port: u16,
        granted: &Mutex<Option<Granted>>,
    ) -> Result<Response<ResponseBody>, Refusal> {
        let target: Target = format!("{host}:{port}").parse()?;
        if request.method() == Method::CONNECT {
            let next = match port {
                HTTP_PORT => Granted::Http(self.policy.check(target)?.host().clone()),
                _ => Granted::Tls(self.reach(target).await?),
            };
            *lock(granted) = Some(next);
            return Ok(Response::new(Either::Right(Full::default())));
        }
        if request.uri().scheme_str().is_some_and(|scheme| scheme != "http") {
            return Err(Refusal::Method);
        }
        if port != HTTP_PORT {
            return Err(Denial::Port(port).into());
        }
        let reached = self.reach(target).await?;
        let host = reached.host.clone();
        let origin = audited(Arc::clone(self), reached).await?;
        let response = plain::forward(&host, origin, request).await?;
        Ok(response.map(Either::Left))
    }

    async fn reach(&self, target: Target) -> Result<Reached, Refusal> {
        let listed = self.policy.check(target)?;
        let host = listed.host().clone();
        let permit = self.policy.permit(listed, &self.resolver.lookup(&host).await?)?;
        let (origin, address) =
            dial::permitted(&*self.dialler, &permit, self.limits.connect).await?;
        Ok(Reached { host, origin, address, permit })
    }

    async fn tunnel(
        &self,
        client: &Socket,
        first: &[u8],
        Reached { host, origin, address, permit }: Reached,
    ) -> Result<(), Refusal> {
        let (name, hello) = read_hello(client, first, &self.limits).await?;
        permit.check_server_name(&name)?;
        let tunnel = self.open(&host, HTTPS_PORT, address).await?;
        let end = tunnel.carry(relay(client, &origin, hello, &tunnel.traffic), &self.limits).await;
        tunnel.close(end);
        Ok(())
    }

    pub async fn open(
        &self,
        host: &Hostname,
        port: u16,
        address: Ipv4Addr,
    ) -> Result<Tunnel<'_>, Refusal> {
        Tunnel::open(&self.audit, host.as_str(), port, Reason::Listed, Some(address)).await
    }

    fn note(&self, host: &str, port: u16, refusal: &Refusal) {
        self.audit.decision(Subject::new(host, port, refusal.reason()), refusal.address());
    }
}

fn refused(refusal: &Refusal) -> Response<ResponseBody> {
    let why = match refusal {
        Refusal::Denied(Denial::Port(port)) => format!("port {port} is refused"),
        Refusal::Denied(Denial::NotListed(host)) => format!("{host} is not under `build.egress`"),
        Refusal::Method => "an https:// URL must be tunnelled with CONNECT".to_owned(),
        other => other.to_string(),
    };
    let text = format!("error: {why}\nhint: a build reaches public names, on ports 80 and 443\n");
    let mut response = Response::new(Either::Right(text.into()));
    *response.status_mut() = match refusal.reason().verdict() {
        Verdict::Denied => StatusCode::FORBIDDEN,
        _ => StatusCode::BAD_GATEWAY,
    };
    response
}

/// The origin, behind a tunnel that lasts for as long as the response's body is read.
async fn audited(proxy: Arc<BuildProxy>, reached: Reached) -> Result<DuplexStream, Refusal> {
    let (opened, outcome) = oneshot::channel();
    tokio::spawn(async move {
        let tunnel = match proxy.open(&reached.host, HTTP_PORT, reached.address).await {
            Ok(tunnel) => tunnel,
            Err(refusal) => return drop(opened.send(Err(refusal))),
        };
        let (near, stream) = duplex(BUFFER);
        opened.send(Ok(near)).ok();
        let mut client = Metered { stream, traffic: &tunnel.traffic };
        let copy = async {
            let origin = &mut &reached.origin;
            copy_bidirectional_with_sizes(&mut client, origin, BUFFER, BUFFER).await.map(drop)
        };
        let end = tunnel.carry(pin!(copy), &proxy.limits).await;
        tunnel.close(end);
    });
    outcome.await.map_err(io::Error::other)?
}
