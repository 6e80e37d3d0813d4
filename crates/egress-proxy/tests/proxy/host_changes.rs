//! Changing the list, and clients that ignore the proxy.

use std::net::{Ipv4Addr, SocketAddr};

use egress_proxy::ProxyLimits;
use hickory_resolver::proto::op::{Message, Query, ResponseCode};
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use tokio::io::{AsyncWriteExt, copy, repeat, sink};
use tokio::net::UdpSocket;
use wire::audit::{Reason, TunnelEnd};

use crate::rig::{
    HOST, PRIVATE, Rig, SILENT, assert_refusal, connect, eventually, expect, loopback, pass, rest,
    send, soon,
};
use crate::tls::hello;

pub async fn serve_dns(rig: &mut Rig, transparent: bool) -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    rig.server.serve_dns(socket, &rig.proxy, transparent);
    address
}

pub async fn ask(sink: SocketAddr, name: &str, kind: RecordType) -> Message {
    let mut query = Message::query();
    let name = Name::from_labels(name.split('.').map(str::as_bytes)).unwrap();
    query.add_query(Query::query(name, kind));
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    socket.send_to(&query.to_vec().unwrap(), sink).await.unwrap();
    let mut packet = [0; 512];
    let length = soon(socket.recv(&mut packet)).await.unwrap();
    let answer = Message::from_vec(&packet[..length]).unwrap();
    assert_eq!((answer.id, &answer.queries), (query.id, &query.queries));
    answer
}

#[tokio::test]
async fn revoking_closes_that_hosts_tunnels_and_no_others() {
    let rig = Rig::with("api.example.com,kept.example.com", ProxyLimits::default()).await;
    let (mut client, mut origin) = rig.tunnel(HOST).await;
    let mut kept = rig.tunnel("kept.example.com").await;
    soon(rig.proxy.hosts.replace("kept.example.com".parse().unwrap())).await;

    client.write_all(b"too late").await.ok();
    assert_eq!(rest(&mut origin).await, b"");
    assert_eq!(rig.log.closing().await.0, TunnelEnd::Revoked);
    assert_refusal(&rig.refusal(connect(HOST)).await, 403, "not on the allowlist");
    pass(&mut kept.0, &mut kept.1, b"still open").await;

    rig.proxy.hosts.replace(HOST.parse().unwrap()).await;
    rig.tunnel(HOST).await;
}

#[tokio::test]
async fn an_interrupted_host_loses_its_tunnels_and_stays_listed() {
    let rig = Rig::new().await;
    let (_client, mut origin) = rig.tunnel(HOST).await;
    soon(rig.proxy.hosts.replace_and_interrupt(HOST.parse().unwrap(), &[HOST.parse().unwrap()]))
        .await;
    assert_eq!(rest(&mut origin).await, b"");
    rig.tunnel(HOST).await;
}

#[tokio::test]
async fn a_busy_tunnel_is_revoked_too() {
    let rig = Rig::new().await;
    let (mut client, mut origin) = rig.tunnel(HOST).await;
    tokio::spawn(async move { copy(&mut repeat(0), &mut client).await });
    expect(&mut origin, &[0; 1 << 20]).await;
    let reading = tokio::spawn(async move { copy(&mut origin, &mut sink()).await });
    soon(rig.proxy.hosts.replace("".parse().unwrap())).await;
    assert!(soon(reading).await.unwrap().is_err(), "it is reset");
}

#[tokio::test]
async fn a_tunnel_held_back_half_open_cannot_be_finished_after_a_revocation() {
    let rig = Rig::new().await;
    let (mut before_hello, mut origin) = rig.granted(connect(HOST)).await;
    rig.zone.point(HOST, &[SILENT]);
    let mut dialling = rig.send(connect(HOST)).await;
    eventually(|| rig.dialled().contains(&SILENT).then_some(())).await;

    soon(rig.proxy.hosts.replace("".parse().unwrap())).await;
    before_hello.write_all(&hello(HOST)).await.unwrap();
    assert_eq!(rest(&mut origin).await, b"");
    expect(&mut dialling, b"HTTP/1.1 403").await;
}

#[tokio::test]
async fn without_transparent_mode_no_name_exists_and_no_query_is_passed_on() {
    let mut rig = Rig::new().await;
    let sink = serve_dns(&mut rig, false).await;
    let answer = ask(sink, HOST, RecordType::A).await;
    assert_eq!((answer.response_code, answer.answers.len()), (ResponseCode::NXDomain, 0));
    assert!(answer.authorities[0].data.to_string().starts_with("sink.paddock.invalid. "));
    assert_eq!(rig.log.host_with(Reason::DirectDns).await, HOST);
    rig.assert_nothing_left_the_proxy();
}

#[tokio::test]
async fn a_name_cannot_forge_a_record_or_reach_a_terminal() {
    let mut rig = Rig::new().await;
    let sink = serve_dns(&mut rig, false).await;
    ask(sink, "\x1b[2J\"}\n{\"v\":1\u{9b}.example", RecordType::TXT).await;
    assert_eq!(rig.log.host_with(Reason::DirectDns).await, "?[2j?????v?:1??.example");
    assert_eq!(rig.log.records().len(), 1);
}

#[tokio::test]
async fn in_transparent_mode_only_listed_names_resolve_and_to_egress_itself() {
    let mut rig = Rig::new().await;
    let sink = serve_dns(&mut rig, true).await;
    let listed = ask(sink, "API.example.com", RecordType::A).await;
    assert_eq!(listed.answers[0].data, RData::A(Ipv4Addr::LOCALHOST.into()));
    // NXDOMAIN here would make some clients discard the A record.
    let v6 = ask(sink, HOST, RecordType::AAAA).await;
    assert_eq!((v6.response_code, v6.answers.len()), (ResponseCode::NoError, 0));
    let unlisted = ask(sink, "other.example.com", RecordType::A).await;
    assert_eq!(unlisted.response_code, ResponseCode::NXDomain);
    rig.assert_nothing_left_the_proxy();
}

#[tokio::test]
async fn transparent_tls_gets_the_same_checks_by_its_server_name() {
    let mut rig = Rig::new().await;
    let (listener, address) = loopback();
    rig.server.serve_transparent(listener, &rig.proxy);
    let refused = async |first: &[u8], reason| {
        assert_eq!(rest(&mut send(address, first).await).await[0], 21, "a TLS alert");
        rig.log.host_with(reason).await
    };
    assert_eq!(refused(&hello("other.example.com"), Reason::NotListed).await, "other.example.com");
    refused(connect(HOST).as_bytes(), Reason::NotTls).await;
    rig.assert_nothing_left_the_proxy();

    let mut client = send(address, &hello(HOST)).await;
    let mut origin = rig.accept().await;
    expect(&mut origin, &hello(HOST)).await;
    pass(&mut origin, &mut client, b"reply").await;
    assert_eq!(rig.log.host_with(Reason::Transparent).await, HOST);

    rig.zone.point(HOST, &[PRIVATE]);
    refused(&hello(HOST), Reason::NotPublic).await;
    assert_eq!(rig.dialled().len(), 1);
}
