//! Connections to unlisted hosts that wait for an answer.

use std::net::Ipv4Addr;

use egress_proxy::ProxyLimits;
use hickory_resolver::proto::op::ResponseCode;
use hickory_resolver::proto::rr::{RData, RecordType};
use tokio::net::TcpStream;
use wire::audit::Reason;

use crate::host_changes::{ask, serve_dns};
use crate::rig::{
    ALIVE, HOST, Rig, SHORT, assert_refusal, connect, eventually, expect, loopback, rest, send,
};
use crate::tls::hello;

const NEW: &str = "new.example.com";
const REVOKED: &str = "revoked.example.com";

async fn asking(limits: ProxyLimits) -> Rig {
    let rig = Rig::with(HOST, limits).await;
    rig.zone.point(NEW, &[ALIVE]);
    rig.proxy.questions.configure(true, [REVOKED.parse().unwrap()].into());
    rig
}

async fn until_waiting(rig: &Rig, connections: usize) {
    let count = || rig.proxy.questions.waiting().iter().map(|it| it.connections).sum::<usize>();
    eventually(|| (count() == connections).then_some(())).await;
}

async fn text(client: &mut TcpStream) -> String {
    String::from_utf8(rest(client).await).unwrap()
}

#[tokio::test]
async fn an_answer_ends_the_wait_of_its_own_host_alone_with_or_without_connect() {
    let mut rig = asking(ProxyLimits::default()).await;
    let (listener, transparent) = loopback();
    rig.server.serve_transparent(listener, &rig.proxy);
    let mut proxied = rig.send(connect(NEW)).await;
    let _direct = send(transparent, &hello(NEW)).await;
    let mut other = rig.send(connect("other.example.com")).await;
    until_waiting(&rig, 3).await;
    rig.log.host_with(Reason::Held).await;
    rig.assert_nothing_left_the_proxy();

    rig.proxy.hosts.replace(NEW.parse().unwrap()).await;
    rig.proxy.questions.release(&rig.proxy.hosts.list());
    expect(&mut proxied, b"HTTP/1.1 200").await;
    assert_eq!(rig.log.host_with(Reason::Transparent).await, NEW);
    assert_eq!(rig.proxy.questions.waiting()[0].host, "other.example.com");

    rig.proxy.questions.refuse(&"other.example.com".parse().unwrap());
    assert_refusal(&text(&mut other).await, 403, "not on the allowlist");
    assert_refusal(&rig.refusal(connect("other.example.com")).await, 403, "not on the allowlist");
    assert!(rig.zone.questions().iter().all(|question| question.contains(NEW)));
}

#[tokio::test]
async fn the_end_of_a_wait_grants_nothing_by_itself() {
    let rig = asking(ProxyLimits::default()).await;
    let mut client = rig.send(connect(NEW)).await;
    until_waiting(&rig, 1).await;
    rig.proxy.questions.release(&NEW.parse().unwrap());
    assert_refusal(&text(&mut client).await, 403, "not on the allowlist");
    rig.assert_nothing_left_the_proxy();
}

#[tokio::test]
async fn what_no_answer_could_mend_or_was_answered_is_refused_at_once() {
    let rig = asking(ProxyLimits::default()).await;
    for host in [REVOKED, "verify-1.invalid", "db", "printer.local", "100.128.0.10"] {
        assert_refusal(&rig.refusal(connect(host)).await, 403, "");
    }
    assert_refusal(&rig.refusal(connect(NEW).replace("443", "80")).await, 403, "port 80");
    rig.tunnel(HOST).await;
}

#[tokio::test]
async fn a_wait_ends_with_its_time_or_its_client() {
    let rig = asking(ProxyLimits { answer: SHORT, ..ProxyLimits::default() }).await;
    assert_refusal(&rig.refusal(connect(NEW)).await, 403, "nobody answered");

    let rig = asking(ProxyLimits::default()).await;
    let client = rig.send(connect(NEW)).await;
    until_waiting(&rig, 1).await;
    drop(client);
    assert_eq!(rig.log.host_with(Reason::Unanswered).await, NEW);
    assert_eq!(rig.proxy.questions.waiting(), []);
    rig.assert_nothing_left_the_proxy();
}

#[tokio::test]
async fn only_so_many_hosts_and_connections_wait_and_listed_hosts_are_served_meanwhile() {
    let (rig, mut held) = (asking(ProxyLimits::default()).await, Vec::new());
    for (count, one_more) in [(32, NEW), (256, "h0.example.com")] {
        while held.len() < count {
            held.push(rig.send(connect(&format!("h{}.example.com", held.len() % 32))).await);
        }
        until_waiting(&rig, count).await;
        assert_refusal(&rig.refusal(connect(one_more)).await, 403, "not on the allowlist");
    }
    rig.tunnel(HOST).await;
}

#[tokio::test]
async fn a_name_that_would_be_asked_about_leads_to_egress_with_no_look_up() {
    let mut rig = asking(ProxyLimits::default()).await;
    let (sink, plain) = (serve_dns(&mut rig, true).await, serve_dns(&mut rig, false).await);
    let answer = ask(sink, NEW, RecordType::A).await;
    assert_eq!(answer.answers[0].data, RData::A(Ipv4Addr::LOCALHOST.into()));
    assert_eq!(rig.log.host_with(Reason::Resolved).await, NEW);
    for (sink, name) in [(sink, REVOKED), (sink, "a.invalid"), (plain, NEW)] {
        assert_eq!(ask(sink, name, RecordType::A).await.response_code, ResponseCode::NXDomain);
    }
    rig.assert_nothing_left_the_proxy();
}
