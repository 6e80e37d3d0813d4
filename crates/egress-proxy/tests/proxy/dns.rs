//! From a listed name to the address that is dialled.

use std::net::Ipv4Addr;
use std::time::Duration;

use egress_proxy::ProxyLimits;
use tokio::time::sleep;
use wire::audit::Reason;

use crate::rig::{
    ALIVE, HOST, PRIVATE, REFUSING, Rig, SHORT, SILENT, assert_refusal, connect, expect,
};
use crate::zone::Answer;

#[tokio::test]
async fn private_and_mixed_answers_are_never_dialled() {
    let rig = Rig::with("api.example.com,alias.example.com", ProxyLimits::default()).await;
    rig.zone.set("alias.example.com", Answer::Alias(HOST));
    for answer in [&[PRIVATE][..], &[ALIVE, PRIVATE], &[PRIVATE, ALIVE]] {
        rig.zone.point(HOST, answer);
        for host in [HOST, "alias.example.com"] {
            assert_refusal(&rig.refusal(connect(host)).await, 403, "127.0.0.0/8 (loopback)");
        }
    }
    assert!(rig.dialled().is_empty());

    rig.zone.point(HOST, &[ALIVE]);
    rig.tunnel("alias.example.com").await;
}

#[tokio::test]
async fn a_vpns_stand_in_address_is_refused_with_its_range() {
    let rig = Rig::new().await;
    rig.zone.point(HOST, &[Ipv4Addr::new(198, 19, 0, 7)]);
    assert_refusal(&rig.refusal(connect(HOST)).await, 403, "198.18.0.0/15");
    assert!(rig.dialled().is_empty());
}

#[tokio::test]
async fn a_failed_look_up_is_a_502_and_is_not_remembered() {
    let rig = Rig::new().await;
    rig.zone.set(HOST, Answer::Failure);
    assert_refusal(&rig.refusal(connect(HOST)).await, 502, "DNS look-up failed");
    rig.zone.point(HOST, &[]);
    assert_refusal(&rig.refusal(connect(HOST)).await, 502, "no IPv4 address");
    rig.zone.point(HOST, &[ALIVE]);
    rig.tunnel(HOST).await;
}

#[tokio::test]
async fn a_silent_dns_server_is_given_up_on() {
    let rig = Rig::with(HOST, ProxyLimits { dns: SHORT, ..ProxyLimits::default() }).await;
    rig.zone.set(HOST, Answer::Silence);
    assert_refusal(&rig.refusal(connect(HOST)).await, 502, "DNS look-up failed");
}

#[tokio::test]
async fn dead_addresses_do_not_use_up_the_time_of_a_live_one() {
    let rig = Rig::with(
        HOST,
        ProxyLimits { connect: Duration::from_secs(3600), ..ProxyLimits::default() },
    )
    .await;
    rig.zone.point(HOST, &[SILENT, REFUSING, ALIVE]);
    rig.tunnel(HOST).await;
    assert_eq!(rig.dialled(), [SILENT, REFUSING, ALIVE]);
}

#[tokio::test]
async fn a_host_that_cannot_be_reached_is_not_called_denied() {
    let rig = Rig::with(HOST, ProxyLimits { connect: SHORT, ..ProxyLimits::default() }).await;
    rig.zone.point(HOST, &[REFUSING]);
    assert_refusal(&rig.refusal(connect("API.example.com.")).await, 502, "refused");
    assert_eq!(rig.log.host_with(Reason::Unreachable).await, HOST, "in its one spelling");
    rig.zone.point(HOST, &[SILENT]);
    assert_refusal(&rig.refusal(connect(HOST)).await, 504, "timed out");
}

#[tokio::test]
async fn an_answer_is_kept_within_its_ttl_and_checked_at_every_use() {
    let rig = Rig::with("api.example.com,private.example.com", ProxyLimits::default()).await;
    rig.zone.set(HOST, Answer::Addresses { ttl: 300, addresses: vec![ALIVE] });
    rig.zone.set("private.example.com", Answer::Addresses { ttl: 300, addresses: vec![PRIVATE] });
    for _ in 0..3 {
        rig.tunnel(HOST).await;
        assert_refusal(&rig.refusal(connect("private.example.com")).await, 403, "loopback");
    }
    assert_eq!(rig.zone.questions(), ["A api.example.com.", "A private.example.com."]);
}

#[tokio::test]
async fn a_name_that_turns_private_is_refused_once_its_ttl_is_over() {
    let rig = Rig::new().await;
    rig.zone.set(HOST, Answer::Addresses { ttl: 1, addresses: vec![ALIVE] });
    rig.tunnel(HOST).await;
    rig.zone.point(HOST, &[PRIVATE]);
    sleep(Duration::from_millis(1050)).await;
    assert_refusal(&rig.refusal(connect(HOST)).await, 403, "loopback");
    assert_eq!(rig.dialled(), [ALIVE]);
}

#[tokio::test]
async fn concurrent_look_ups_share_a_query() {
    let rig = Rig::new().await;
    // Blocking writes, so that all are waiting when the proxy first gets to run. The TTL is zero.
    let clients = [(); 20].map(|()| {
        let mut client = std::net::TcpStream::connect(rig.address).unwrap();
        std::io::Write::write_all(&mut client, connect(HOST).as_bytes()).unwrap();
        client.set_nonblocking(true).unwrap();
        tokio::net::TcpStream::from_std(client).unwrap()
    });
    for mut client in clients {
        expect(&mut client, b"HTTP/1.1 200").await;
    }
    assert_eq!(rig.zone.questions().len(), 1);
}
