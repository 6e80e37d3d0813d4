//! One connection, from its first byte to its last, in the order of the checks.

use std::io::Cursor;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::Arc;

use egress_intercept::{Failure, Interceptor};
use egress_policy::{Denial, HTTPS_PORT, Hostname, Listed, Permit, Target};
use hyper::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt, join};
use tokio::net::TcpStream;
use wire::audit::{End, Reason, Subject};

use crate::audit::Audit;
use crate::dial::{self, Dial};
use crate::hosts::{Hosts, Lease};
use crate::metered::Metered;
use crate::refusal::{Refusal, Speaks};
use crate::relay::{Traffic, relay, until_silent};
use crate::request::{Head, read_head, read_hello};
use crate::tunnel::Tunnel;
use crate::{Limits, Resolver};

const ESTABLISHED: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";

pub struct Proxy {
    pub hosts: Arc<Hosts>,
    pub resolver: Arc<Resolver>,
    pub dialler: Box<dyn Dial>,
    pub interceptor: Arc<Interceptor>,
    pub audit: Arc<Audit>,
    pub limits: Limits,
}

/// What is known of a request so far, in case it is refused.
struct Asked {
    host: String,
    port: u16,
    speaks: Speaks,
}

/// A tunnel that has passed every check. The origin has been sent nothing yet.
struct Cleared {
    host: Hostname,
    origin: TcpStream,
    address: Ipv4Addr,
    hello: Vec<u8>,
}

impl Proxy {
    /// Serves a client that begins with CONNECT, or in transparent mode with TLS itself.
    pub(crate) async fn serve(&self, mut client: TcpStream, speaks: Speaks) {
        // The rare and the short-lived are boxed, which keeps an idle tunnel's task small.
        let Some((cleared, mut lease)) = Box::pin(self.admit(&mut client, speaks)).await else {
            return;
        };
        let Cleared { host, mut origin, address, hello } = cleared;
        let reason = match speaks {
            _ if self.interceptor.intercepts(&host) => Reason::Intercepted,
            Speaks::Http => Reason::Listed,
            Speaks::Tls => Reason::Transparent,
        };
        let subject = Subject::new(host.as_str(), HTTPS_PORT, reason);
        let tunnel = match Box::pin(Tunnel::open(&self.audit, subject, Some(address))).await {
            Ok(tunnel) => tunnel,
            Err(refusal) => return Box::pin(refusal.send(&mut client, Speaks::Tls)).await,
        };
        let carry = async {
            if reason == Reason::Intercepted {
                Box::pin(self.intercept(&host, hello, &mut client, &mut origin, &tunnel.traffic))
                    .await
            } else {
                relay(&client, &origin, hello, &tunnel.traffic, &self.limits).await
            }
        };
        let end = {
            let carry = pin!(carry);
            tokio::select! {
                biased;
                () = lease.revoked() => End::Revoked,
                end = tunnel.carry(carry) => end,
            }
        };
        if end == End::Revoked {
            // A reset, or the kernel would go on sending what it has queued.
            origin.set_zero_linger().ok();
            client.set_zero_linger().ok();
        }
        tunnel.close(end);
    }

    async fn admit(&self, client: &mut TcpStream, speaks: Speaks) -> Option<(Cleared, Lease)> {
        let mut asked = Asked { host: String::new(), port: 0, speaks };
        let outcome = match speaks {
            Speaks::Http => self.check_connect(client, &mut asked).await,
            Speaks::Tls => self.check_transparent(client, &mut asked).await.map(Some),
        };
        let refusal = match outcome {
            Ok(cleared) => return cleared,
            Err(refusal) => refusal,
        };
        let subject = Subject::new(asked.host, asked.port, refusal.reason());
        self.audit.decision(subject, refusal.address());
        refusal.send(client, asked.speaks).await;
        None
    }

    async fn check_connect(
        &self,
        client: &mut TcpStream,
        asked: &mut Asked,
    ) -> Result<Option<(Cleared, Lease)>, Refusal> {
        let Some(head) = read_head(client, &self.limits).await? else { return Ok(None) };
        let target = asked.target_of(&head)?;
        self.while_listed(target, async |listed| {
            let (permit, origin, address) = self.reach(listed).await?;
            // A client that has gone is found out by the next read.
            client.write_all(ESTABLISHED).await.ok();
            asked.speaks = Speaks::Tls;
            let (name, hello) = read_hello(client, &head.rest, &self.limits).await?;
            permit.check_server_name(&name)?;
            Ok(Cleared { host: name, origin, address, hello })
        })
        .await
        .map(Some)
    }

    async fn check_transparent(
        &self,
        client: &mut TcpStream,
        asked: &mut Asked,
    ) -> Result<(Cleared, Lease), Refusal> {
        asked.port = HTTPS_PORT;
        let (host, hello) = read_hello(client, &[], &self.limits).await?;
        asked.host = host.to_string();
        self.while_listed(Target { host: host.clone(), port: HTTPS_PORT }, async |listed| {
            let (_, origin, address) = self.reach(listed).await?;
            Ok(Cleared { host, origin, address, hello })
        })
        .await
    }

    /// Runs the remaining checks if the target is listed, and only for as long as it is.
    async fn while_listed<Checks: Future<Output = Result<Cleared, Refusal>>>(
        &self,
        target: Target,
        checks: impl FnOnce(Listed) -> Checks,
    ) -> Result<(Cleared, Lease), Refusal> {
        let (listed, mut lease) = self.hosts.check(target)?;
        let host = listed.host().clone();
        tokio::select! {
            biased;
            () = lease.revoked() => Err(Denial::NotListed(host).into()),
            cleared = checks(listed) => Ok((cleared?, lease)),
        }
    }

    async fn reach(&self, listed: Listed) -> Result<(Permit, TcpStream, Ipv4Addr), Refusal> {
        self.audit.require_room()?;
        let answer = self.resolver.lookup(listed.host()).await?;
        let permit = listed.permit(&answer)?;
        let (origin, address) =
            dial::permitted(&*self.dialler, &permit, self.limits.connect).await?;
        Ok((permit, origin, address))
    }

    async fn intercept(
        &self,
        host: &Hostname,
        hello: Vec<u8>,
        client: &mut TcpStream,
        origin: &mut TcpStream,
        traffic: &Traffic,
    ) -> End {
        let (reader, writer) = client.split();
        let client = Metered { stream: join(Cursor::new(hello).chain(reader), writer), traffic };
        let work = async {
            self.interceptor.serve(host, client, origin).await.map_err(|failure| {
                let reason = reason_of(&failure);
                self.audit.decision(Subject::new(host.as_str(), HTTPS_PORT, reason), None);
            })
        };
        until_silent(work, traffic, &self.limits).await
    }
}

impl Asked {
    /// Notes only the host and port: the rest of a URL may hold a key.
    fn target_of(&mut self, head: &Head) -> Result<Target, Refusal> {
        self.host = head.uri.host().unwrap_or_default().trim_end_matches('.').into();
        self.port = head.uri.port_u16().unwrap_or(0);
        if head.method != Method::CONNECT {
            return Err(Refusal::Method);
        }
        let authority = head.uri.authority().filter(|_| head.uri.scheme().is_none());
        Ok(authority.ok_or(Denial::Malformed)?.as_str().parse()?)
    }
}

fn reason_of(failure: &Failure) -> Reason {
    match failure {
        Failure::Busy => Reason::TooMany,
        Failure::ClientTls(_) => Reason::ClientTls,
        Failure::OriginTls(_) => Reason::OriginTls,
        Failure::OtherHost => Reason::OtherHost,
        Failure::Unreadable(_) => Reason::Unreadable,
        _ if failure.is_refusal() => Reason::BadRequest,
        _ => Reason::Unreachable,
    }
}
