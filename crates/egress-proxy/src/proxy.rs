//! One connection, from its first byte to its last, in the order of the checks.

use std::future::pending;
use std::io::Cursor;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::Arc;

use egress_intercept::Interceptor;
use egress_policy::{Denial, HTTPS_PORT, Hostname, Listed, Permit, Target};
use hyper::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt, join};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use wire::audit::{Reason, Subject, TunnelEnd};

use crate::audit::Audit;
use crate::dial::{self, Dial};
use crate::hosts::{Hosts, Lease};
use crate::metered::Metered;
use crate::refusal::{ClientProtocol, Refusal};
use crate::relay::{Traffic, relay, until_silent};
use crate::request::{Head, read_head, read_hello};
use crate::tunnel::Tunnel;
use crate::{ProxyLimits, Questions, Resolver};

const ESTABLISHED: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";

pub struct Proxy {
    pub hosts: Arc<Hosts>,
    pub resolver: Arc<Resolver>,
    pub dialler: Box<dyn Dial>,
    pub interceptor: Arc<Interceptor>,
    pub questions: Arc<Questions>,
    pub audit: Arc<Audit>,
    pub limits: ProxyLimits,
}

/// What is known of a request so far, in case it is refused.
struct PartialRequest {
    host: String,
    port: u16,
    speaks: ClientProtocol,
}

/// A tunnel that has passed every check. The origin has been sent nothing yet.
struct CheckedTunnel {
    host: Hostname,
    origin: TcpStream,
    address: Ipv4Addr,
    hello: Vec<u8>,
}

impl Proxy {
    /// Serves a client that begins with CONNECT, or in transparent mode with TLS itself.
    pub(crate) async fn serve(&self, mut client: TcpStream, speaks: ClientProtocol) {
        // The rare and the short-lived are boxed, which keeps an idle tunnel's task small.
        let Some((cleared, mut lease)) = Box::pin(self.admit(&mut client, speaks)).await else {
            return;
        };
        let CheckedTunnel { host, mut origin, address, hello } = cleared;
        let reason = match speaks {
            _ if self.interceptor.intercepts(&host) => Reason::Intercepted,
            ClientProtocol::Http => Reason::Listed,
            ClientProtocol::Tls => Reason::Transparent,
        };
        let subject = Subject::new(host.as_str(), HTTPS_PORT, reason);
        let tunnel = match Box::pin(Tunnel::open(&self.audit, subject, Some(address))).await {
            Ok(tunnel) => tunnel,
            Err(refusal) => return Box::pin(refusal.send(&mut client, ClientProtocol::Tls)).await,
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
                () = lease.revoked() => TunnelEnd::Revoked,
                end = tunnel.carry(carry) => end,
            }
        };
        if end == TunnelEnd::Revoked {
            // A reset, or the kernel would go on sending what it has queued.
            origin.set_zero_linger().ok();
            client.set_zero_linger().ok();
        }
        tunnel.close(end);
    }

    async fn admit(
        &self,
        client: &mut TcpStream,
        speaks: ClientProtocol,
    ) -> Option<(CheckedTunnel, Lease)> {
        let mut asked = PartialRequest { host: String::new(), port: 0, speaks };
        let outcome = match speaks {
            ClientProtocol::Http => self.check_connect(client, &mut asked).await,
            ClientProtocol::Tls => self.check_transparent(client, &mut asked).await.map(Some),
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
        asked: &mut PartialRequest,
    ) -> Result<Option<(CheckedTunnel, Lease)>, Refusal> {
        let Some(head) = read_head(client, &self.limits).await? else { return Ok(None) };
        let target = asked.target_of(&head)?;
        if let Some(host) = self.audit.probes.take_rehearsal(&target.host) {
            client.write_all(ESTABLISHED).await.ok();
            let rehearsal = Box::pin(self.interceptor.rehearse(&host, client));
            // The probe sees a failure for itself.
            timeout(self.limits.handshake, rehearsal).await.ok();
            return Ok(None);
        }
        self.await_answer(&target, client).await?;
        self.while_listed(target, async |listed| {
            let (permit, origin, address) = self.reach(listed).await?;
            // A client that has gone is found out by the next read.
            client.write_all(ESTABLISHED).await.ok();
            asked.speaks = ClientProtocol::Tls;
            let (name, hello) = read_hello(client, &head.rest, &self.limits).await?;
            permit.check_server_name(&name)?;
            Ok(CheckedTunnel { host: name, origin, address, hello })
        })
        .await
        .map(Some)
    }

    async fn check_transparent(
        &self,
        client: &mut TcpStream,
        asked: &mut PartialRequest,
    ) -> Result<(CheckedTunnel, Lease), Refusal> {
        asked.port = HTTPS_PORT;
        let (host, hello) = read_hello(client, &[], &self.limits).await?;
        asked.host = host.to_string();
        let target = Target { host: host.clone(), port: HTTPS_PORT };
        self.await_answer(&target, client).await?;
        self.while_listed(target, async |listed| {
            let (_, origin, address) = self.reach(listed).await?;
            Ok(CheckedTunnel { host, origin, address, hello })
        })
        .await
    }

    /// Waits if the operator is asked about the target. The list is checked afterwards.
    async fn await_answer(&self, target: &Target, client: &TcpStream) -> Result<(), Refusal> {
        let Target { host, port } = target;
        if *port != HTTPS_PORT || self.hosts.contains(host) {
            return Ok(());
        }
        let Some(mut question) = self.questions.ask(host) else { return Ok(()) };
        self.audit.decision(Subject::new(host.as_str(), *port, Reason::Held), None);
        let has_left = async {
            if let Ok(1..) = client.peek(&mut [0]).await {
                pending().await
            }
        };
        tokio::select! {
            biased;
            () = question.answered() => return Ok(()),
            () = has_left => {}
            () = sleep(self.limits.answer) => {}
        }
        Err(Refusal::Unanswered(host.clone()))
    }

    /// Runs the remaining checks if the target is listed, and only for as long as it is.
    async fn while_listed<Checks: Future<Output = Result<CheckedTunnel, Refusal>>>(
        &self,
        target: Target,
        checks: impl FnOnce(Listed) -> Checks,
    ) -> Result<(CheckedTunnel, Lease), Refusal> {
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
    ) -> TunnelEnd {
        let (reader, writer) = client.split();
        let client = Metered { stream: join(Cursor::new(hello).chain(reader), writer), traffic };
        let record = |subject| self.audit.decision(subject, None);
        let work = self.interceptor.serve(host, client, origin, &record);
        until_silent(work, traffic, &self.limits).await
    }
}

impl PartialRequest {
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
