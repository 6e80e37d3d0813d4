use std::time::Duration;

use egress_proxy::ProxyLimits;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::sleep;
use wire::audit::Reason;

use crate::rig::{HOST, Rig, SHORT, assert_refusal, connect, pass, rest, soon};
use crate::tls::{extension, hello, message, records, server_names};

/// Sends a byte now and then, until the proxy hangs up.
async fn drip(client: &mut TcpStream, bytes: &[u8]) {
    for byte in bytes {
        sleep(SHORT / 10).await;
        if client.write_u8(*byte).await.is_err() {
            return;
        }
    }
    panic!("the proxy waited for all of it");
}

#[tokio::test]
async fn a_tunnel_too_many_is_refused_until_another_closes() {
    let rig = Rig::with(HOST, ProxyLimits { tunnels: 2, ..ProxyLimits::default() }).await;
    let (first, _second) = (rig.tunnel(HOST).await, rig.tunnel(HOST).await);
    assert_refusal(&rig.refusal(connect(HOST)).await, 503, "too many");
    rig.log.host_with(Reason::TooMany).await;
    assert_eq!(rig.dialled().len(), 2);
    drop(first);
    rig.log.closing().await;
    rig.tunnel(HOST).await;
}

#[tokio::test]
async fn a_head_past_its_limit_is_refused_without_waiting_for_its_end() {
    let rig = Rig::new().await;
    let start = |size| format!("CONNECT {HOST}:443 HTTP/1.1\r\nX: {}", "x".repeat(size));
    assert_refusal(&rig.refusal(start(17_000)).await, 431, "too large");
    rig.assert_nothing_left_the_proxy();
    rig.granted(start(16_000) + "\r\n\r\n").await;
}

#[tokio::test]
async fn a_header_too_many_is_refused() {
    let rig = Rig::new().await;
    let head = |count| format!("CONNECT {HOST}:443 HTTP/1.1\r\n{}\r\n", "X: x\r\n".repeat(count));
    assert_refusal(&rig.refusal(head(101)).await, 431, "too large");
    rig.assert_nothing_left_the_proxy();
    rig.granted(head(100)).await;
}

#[tokio::test]
async fn a_hello_past_its_limit_is_refused() {
    let rig = Rig::new().await;
    let (mut client, mut origin) = rig.granted(connect(HOST)).await;
    let padded = message(&[server_names(&[HOST]), extension(21, &[0; 17_000])]);
    client.write_all(&records(&padded, 1000)).await.unwrap();
    assert_eq!(rest(&mut origin).await, b"");
    rig.log.host_with(Reason::TooLarge).await;
}

#[tokio::test]
async fn dripping_a_head_or_a_hello_gains_no_time() {
    let rig = Rig::with(HOST, ProxyLimits { handshake: SHORT, ..ProxyLimits::default() }).await;
    assert_refusal(&rig.refusal("").await, 408, "in time");
    drip(&mut rig.send("CONNECT ").await, &[b'a'; 1000]).await;

    let (mut client, mut origin) = rig.granted(connect(HOST)).await;
    drip(&mut client, &hello(HOST)[..1000]).await;
    assert_eq!(rest(&mut origin).await, b"");
}

#[tokio::test]
async fn draining_refuses_new_clients_and_waits_for_open_tunnels() {
    let drain = Duration::from_secs(3600);
    let mut rig = Rig::with(HOST, ProxyLimits { drain, ..ProxyLimits::default() }).await;
    let (mut client, mut origin) = rig.tunnel(HOST).await;
    let mut draining = Box::pin(rig.server.drain());
    assert!(tokio::time::timeout(SHORT, &mut draining).await.is_err());
    assert!(TcpStream::connect(rig.address).await.is_err());
    pass(&mut origin, &mut client, b"the rest").await;
    drop((client, origin));
    soon(draining).await;
}

#[tokio::test]
async fn draining_does_not_wait_for_ever() {
    let mut rig = Rig::with(HOST, ProxyLimits { drain: SHORT, ..ProxyLimits::default() }).await;
    let _open = rig.tunnel(HOST).await;
    soon(rig.server.drain()).await;
}

#[test]
fn a_tunnel_may_idle_for_half_an_hour_at_least() {
    assert!(egress_proxy::ProxyLimits::default().idle.as_secs() >= 30 * 60);
}
