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
use tokio::time::{sleep, timeout};
use wire::audit::{Reason, Subject, TunnelEnd};

use crate::audit::Audit;
use crate::dial::{self, Dial};
use crate::hosts::Hosts;
use crate::lease::Lease;
use crate::metered::Metered;
use crate::refusal::{ClientProtocol, Refusal};
use crate::relay::relay;
use crate::request::{Head, read_head, read_hello};
use crate::socket::Socket;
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
    origin: Socket,
    address: Ipv4Addr,
    hello: Vec<u8>,
}

/// A tunnel that the audit has, too.
struct OpenTunnel<'a> {
    record: Tunnel<'a>,
    origin: Socket,
    lease: Lease,
}

impl Proxy {
    /// Serves a client that begins with CONNECT, or in transparent mode with TLS itself.
    #[expect(clippy::manual_async_fn, reason = "that would keep room for `client` twice")]
    pub(crate) fn serve(
        self: Arc<Self>,
        client: Socket,
        speaks: ClientProtocol,
    ) -> impl Future<Output = ()> {
        async move {
            // The set-up is boxed, and freed before the tunnel falls idle.
            let Some((open, hello)) = Box::pin(self.open(&client, speaks)).await else { return };
            let relay = relay(&client, &open.origin, hello, &open.record.traffic);
            let end = open.lease.covering(open.record.carry(relay, &self.limits)).await;
            open.close(&client, end);
        }
    }

    /// Returns a tunnel that is to be relayed, with its first bytes. Any other is served here.
    async fn open(
        &self,
        client: &Socket,
        speaks: ClientProtocol,
    ) -> Option<(Box<OpenTunnel<'_>>, Vec<u8>)> {
        let (CheckedTunnel { host, origin, address, hello }, lease) =
            self.admit(client, speaks).await?;
        let reason = match speaks {
            _ if self.interceptor.intercepts(&host) => Reason::Intercepted,
            ClientProtocol::Http => Reason::Listed,
            ClientProtocol::Tls => Reason::Transparent,
        };
        let record =
            match Tunnel::open(&self.audit, host.as_str(), HTTPS_PORT, reason, Some(address)).await
            {
                Ok(record) => record,
                Err(refusal) => {
                    Box::pin(refusal.send(client, ClientProtocol::Tls)).await;
                    return None;
                }
            };
        let open = Box::new(OpenTunnel { record, origin, lease });
        if reason == Reason::Intercepted {
            Box::pin(self.intercept(&host, hello, client, *open)).await;
            return None;
        }
        Some((open, hello))
    }

    async fn admit(
        &self,
        client: &Socket,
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
        mut client: &Socket,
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
        client: &Socket,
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
    async fn await_answer(&self, target: &Target, client: &Socket) -> Result<(), Refusal> {
        let Target { host, port } = target;
        if *port != HTTPS_PORT || self.hosts.contains(host) {
            return Ok(());
        }
        let Some(mut question) = self.questions.ask(host) else { return Ok(()) };
        self.audit.decision(Subject::new(host.as_str(), *port, Reason::Held), None);
        let has_left = async {
            if client.sends_more().await {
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
        let (listed, lease) = self.hosts.check(target)?;
        let host = listed.host().clone();
        let cleared = lease.covering(pin!(checks(listed))).await;
        Ok((cleared.ok_or(Denial::NotListed(host))??, lease))
    }

    async fn reach(&self, listed: Listed) -> Result<(Permit, Socket, Ipv4Addr), Refusal> {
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
        client: &Socket,
        open: OpenTunnel<'_>,
    ) {
        let end = {
            let stream = join(Cursor::new(hello).chain(client), client);
            let client = Metered { stream, traffic: &open.record.traffic };
            let note = |subject| self.audit.decision(subject, None);
            let work = pin!(self.interceptor.serve(host, client, &open.origin, &note));
            open.lease.covering(open.record.carry(work, &self.limits)).await
        };
        open.close(client, end);
    }
}

impl OpenTunnel<'_> {
    /// `end` is `None` after a revocation.
    fn close(self, client: &Socket, end: Option<TunnelEnd>) {
        if end.is_none() {
            // A reset, or the kernel would go on sending what it has queued.
            self.origin.reset_on_close().ok();
            client.reset_on_close().ok();
        }
        self.record.close(end.unwrap_or(TunnelEnd::Revoked));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_tunnels_task_has_no_room_for_its_set_up() {
        fn size<Serving>(_: fn(Arc<Proxy>, Socket, ClientProtocol) -> Serving) -> usize {
            size_of::<Serving>()
        }
        // With its slot and tokio's own part, the task then fits 384 bytes.
        assert!(size(Proxy::serve) <= 256, "{}", size(Proxy::serve));
    }
}
