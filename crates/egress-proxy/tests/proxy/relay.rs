//! An open tunnel.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use egress_proxy::{ProxyLimits, Socket};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;
use wire::audit::{AuditEvent, AuditRecord, TunnelEnd};

use crate::rig::{HOST, Rig, SHORT, eventually, expect, pass, rest, soon};
use crate::tls::hello;

/// Repeats at no length that a buffer could have, and differs by seed.
fn pattern(seed: u8, length: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|byte| byte ^ seed).collect();
    period.repeat(length / 251 + 1)[..length].into()
}

/// Writes until every buffer on the way is full, and returns how much that took.
async fn write_until_stalled(stream: &mut TcpStream, bytes: &[u8]) -> usize {
    let mut written = 0;
    while let Ok(more) = tokio::time::timeout(SHORT, stream.write(&bytes[written..])).await {
        written += more.unwrap();
        assert!(written < bytes.len(), "the proxy reads without bound");
    }
    written
}

#[tokio::test]
async fn messages_of_every_size_pass_and_are_counted() {
    let rig = Rig::new().await;
    let (mut client, mut origin) = rig.tunnel(HOST).await;
    let sizes = [1, 8191, 8192, 1, 8193, 3 << 20, 64, 16384, 8192, 8192, 1];
    for size in sizes {
        pass(&mut client, &mut origin, &pattern(1, size)).await;
        pass(&mut origin, &mut client, &pattern(2, size)).await;
    }
    drop((client, origin));
    let total = sizes.iter().sum::<usize>() as u64;
    assert_eq!(
        rig.log.closing().await,
        (TunnelEnd::Closed, total + hello(HOST).len() as u64, total)
    );
}

#[tokio::test]
async fn many_stalled_tunnels_lose_and_mix_up_nothing() {
    let rig = Rig::new().await;
    let mut tunnels = JoinSet::new();
    let shared: &[u8] = pattern(0, 48 << 20).leak();
    for offset in 0..80 {
        let (mut client, mut origin) = rig.tunnel(HOST).await;
        rustix::net::sockopt::set_socket_send_buffer_size(&origin, 1 << 16).unwrap();
        tunnels.spawn(async move {
            let bytes = &shared[offset..];
            let written = write_until_stalled(&mut origin, bytes).await;
            // Some leave with bytes under way, which no other tunnel may get.
            if offset % 4 > 0 {
                expect(&mut client, &bytes[..written]).await;
                pass(&mut origin, &mut client, &bytes[..100_000]).await;
            }
        });
    }
    tunnels.join_all().await;
}

#[tokio::test]
async fn after_either_side_half_closes_the_other_direction_runs_on() {
    let rig = Rig::new().await;
    let (first, (client, origin)) = (rig.tunnel(HOST).await, rig.tunnel(HOST).await);
    for (mut closing, mut other) in [first, (origin, client)] {
        closing.write_all(b"last").await.unwrap();
        closing.shutdown().await.unwrap();
        assert_eq!(rest(&mut other).await, b"last");
        pass(&mut other, &mut closing, &pattern(3, 1 << 20)).await;
        other.write_all(b"end").await.unwrap();
        other.shutdown().await.unwrap();
        let mut end = Vec::new();
        soon(closing.read_to_end(&mut end)).await.expect("a close, and no reset");
        assert_eq!(end, b"end");
    }
}

#[tokio::test]
async fn a_reset_in_the_middle_of_a_stalled_download_breaks_the_tunnel() {
    let rig = Rig::new().await;
    let (mut client, mut origin) = rig.tunnel(HOST).await;
    let bytes = pattern(4, 96 << 20);
    write_until_stalled(&mut origin, &bytes).await;
    origin.set_zero_linger().unwrap();
    drop(origin);
    assert!(bytes.starts_with(&rest(&mut client).await));
    let is_broken = |record: &AuditRecord| {
        matches!(record.event, AuditEvent::Close { end: TunnelEnd::Broken, .. })
    };
    eventually(|| rig.log.records().into_iter().find(is_broken)).await;
}

#[tokio::test]
async fn a_revocation_reaches_a_stalled_tunnel() {
    let rig = Rig::new().await;
    let (_client, mut origin) = rig.tunnel(HOST).await;
    write_until_stalled(&mut origin, &vec![0; 96 << 20]).await;
    soon(rig.proxy.hosts.replace(Default::default())).await;
    assert!(soon(origin.read(&mut [0])).await.is_err(), "a reset");
}

#[tokio::test]
async fn a_dial_that_is_refused_says_so() {
    // Bound, so that no other test takes the port, but not listening.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, closed.local_addr().unwrap().port());
    let error = soon(Socket::connect(address)).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
}

#[tokio::test]
async fn a_silent_origin_does_not_hold_a_closed_clients_tunnel() {
    let rig =
        Rig::with(HOST, ProxyLimits { tunnels: 1, half_closed: SHORT, ..ProxyLimits::default() })
            .await;
    let (client, _origin) = rig.tunnel(HOST).await;
    drop(client);
    assert_eq!(rig.log.closing().await.0, TunnelEnd::Idle);
    rig.tunnel(HOST).await;
}

#[tokio::test]
async fn a_one_way_trickle_outlasts_the_idle_limit_and_silence_does_not() {
    let idle = Duration::from_secs(1);
    let rig =
        Rig::with(HOST, ProxyLimits { idle, half_closed: idle, ..ProxyLimits::default() }).await;
    let (mut client, mut origin) = rig.tunnel(HOST).await;
    for round in 0..60 {
        if round == 30 {
            client.shutdown().await.unwrap();
        }
        sleep(idle / 20).await;
        pass(&mut origin, &mut client, b"token").await;
    }
    assert_eq!(rest(&mut client).await, b"");
    assert_eq!(rig.log.closing().await.0, TunnelEnd::Idle);
}

#[tokio::test]
async fn an_idle_tunnel_is_closed() {
    let rig = Rig::with(HOST, ProxyLimits { idle: SHORT, ..ProxyLimits::default() }).await;
    let (mut client, mut origin) = rig.tunnel(HOST).await;
    assert_eq!((rest(&mut client).await, rest(&mut origin).await), (vec![], vec![]));
    assert_eq!(rig.log.closing().await.0, TunnelEnd::Idle);
}

#[tokio::test]
async fn an_origin_that_answers_and_hangs_up_during_an_upload_is_still_heard() {
    let rig = Rig::new().await;
    let (mut client, mut origin) = rig.tunnel(HOST).await;
    write_until_stalled(&mut client, &vec![0; 64 << 20]).await;
    origin.write_all(b"413").await.unwrap();
    drop(origin);
    let mut answer = [0; 3];
    soon(client.read_exact(&mut answer)).await.unwrap();
    assert_eq!(&answer, b"413");
    rig.log.closing().await;
}
