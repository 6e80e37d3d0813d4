//! The request and the ClientHello. Each test is a mistake that some proxy has made.

use std::time::Duration;

use egress_proxy::ProxyLimits;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use wire::audit::Reason;

use crate::rig::{ALIVE, HOST, Rig, assert_refusal, connect, expect, pass, rest};
use crate::tls::{browser_message, hello, message, records};

#[tokio::test]
async fn a_listed_host_gets_a_tunnel_whose_200_has_no_headers() {
    let rig = Rig::new().await;
    let (mut client, mut origin) = rig.tunnel(HOST).await;
    pass(&mut origin, &mut client, b"the very next byte").await;
    assert_eq!(rig.zone.questions(), ["A api.example.com."]);
    assert_eq!(rig.dialled(), [ALIVE]);
}

#[tokio::test]
async fn case_and_a_final_dot_change_no_verdict() {
    let rig = Rig::new().await;
    assert_refusal(&rig.refusal(connect("Other.Example.COM.")).await, 403, " other.example.com is");
    assert_eq!(rig.log.host_with(Reason::NotListed).await, "other.example.com");
    let (mut client, mut origin) = rig.granted(connect("API.Example.COM.")).await;
    pass(&mut client, &mut origin, &hello("Api.example.com")).await;
}

#[tokio::test]
async fn a_disguised_name_is_a_bad_request() {
    let rig = Rig::new().await;
    for host in [
        "[api.example.com]",
        "api.example.com\0",
        "api.example.com\0.other.example",
        "api.exam\x01ple.com",
        "api.example.com\x7f",
        "api.example.com\t",
        "api%2eexample.com",
        "api.example.com%00",
        "user@api.example.com",
        "other.example:443@api.example.com",
        "https://api.example.com",
        "api.example.com:443/",
        "api.example.com:443#",
        "api.example.com:443?",
        "api.example.com:443",
        "api.example.com..",
        "",
    ] {
        let answer = rig.refusal(format!("CONNECT {host}:443 HTTP/1.1\r\n\r\n")).await;
        assert_refusal(&answer, 400, "not a host name and a port");
    }
    rig.assert_nothing_left_the_proxy();
}

#[tokio::test]
async fn a_listed_name_may_start_with_a_digit() {
    Rig::with("1st.example.com", ProxyLimits::default()).await.tunnel("1st.example.com").await;
}

#[tokio::test]
async fn an_address_is_refused_in_any_spelling() {
    let rig = Rig::new().await;
    for host in ["127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1", "[::1]"] {
        assert_refusal(&rig.refusal(connect(host)).await, 403, "Paddock-Reason: ip_address\r\n");
    }
    rig.assert_nothing_left_the_proxy();
}

#[tokio::test]
async fn an_empty_list_denies_everything() {
    let rig = Rig::with("", ProxyLimits::default()).await;
    assert_refusal(&rig.refusal(connect(HOST)).await, 403, "not on the allowlist");
    rig.assert_nothing_left_the_proxy();
}

#[tokio::test]
async fn an_unlisted_name_is_never_looked_up() {
    let rig = Rig::new().await;
    let answer = rig.refusal(connect("x.api.example.com")).await;
    assert_refusal(&answer, 403, "manage allow NAME x.api.example.com");
    rig.assert_nothing_left_the_proxy();
}

#[tokio::test]
async fn another_port_is_refused_by_number() {
    let rig = Rig::new().await;
    let answer = rig.refusal("CONNECT api.example.com:80 HTTP/1.1\r\n\r\n").await;
    assert_refusal(&answer, 403, "port 80 ");
    rig.assert_nothing_left_the_proxy();
}

#[tokio::test]
async fn http_1_0_needs_no_host_header() {
    let rig = Rig::new().await;
    let (mut client, mut origin) =
        rig.granted("CONNECT api.example.com:443 HTTP/1.0\r\n\r\n").await;
    pass(&mut client, &mut origin, &hello(HOST)).await;
}

#[tokio::test]
async fn a_head_may_arrive_byte_by_byte() {
    let rig = Rig::new().await;
    let mut client = rig.send("").await;
    for byte in connect(HOST).bytes() {
        client.write_u8(byte).await.unwrap();
        sleep(Duration::from_millis(1)).await;
    }
    expect(&mut client, b"HTTP/1.1 200 OK\r\n\r\n").await;
}

#[tokio::test]
async fn what_is_not_http_1_is_a_bad_request() {
    let rig = Rig::new().await;
    let folded = format!("CONNECT {HOST}:443 HTTP/1.1\r\nX: a\r\n b\r\n\r\n");
    for request in [&hello(HOST)[..5], b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", folded.as_bytes()] {
        assert_refusal(&rig.refusal(request).await, 400, "bad_request");
    }
    rig.assert_nothing_left_the_proxy();
}

#[tokio::test]
async fn the_target_decides_and_the_host_header_does_not() {
    let rig = Rig::new().await;
    let request =
        |target, host| format!("CONNECT {target}:443 HTTP/1.1\r\nHost: {host}:443\r\n\r\n");
    assert_refusal(&rig.refusal(request("other.example", HOST)).await, 403, "other.example");
    rig.granted(request(HOST, "other.example")).await;
    assert_eq!(rig.zone.questions(), ["A api.example.com."]);
}

#[tokio::test]
async fn a_request_sent_in_the_clear_is_explained_and_its_key_not_logged() {
    let rig = Rig::new().await;
    let head = "POST https://me:hunter2@api.example.com/v1?key=hunter2 HTTP/1.1\r\n\
                Authorization: Bearer hunter2\r\nContent-Length: 70000\r\n\r\n";
    let answer = rig.refusal(head.to_owned() + &"hunter2".repeat(10_000)).await;
    assert_refusal(&answer, 405, "only CONNECT");
    assert_eq!(rig.log.host_with(Reason::Method).await, HOST);
    assert!(!answer.contains("hunter2") && !rig.log.text().contains("hunter2"));
    rig.assert_nothing_left_the_proxy();
}

#[tokio::test]
async fn a_hello_in_the_same_write_as_connect_arrives_whole() {
    let rig = Rig::new().await;
    let zero_length = "CONNECT api.example.com:443 HTTP/1.1\r\nContent-Length: 0\r\n\r\n";
    for request in [&connect(HOST), zero_length] {
        let tls = [hello(HOST), vec![23; 20_000]].concat();
        let (_client, mut origin) = rig.granted([request.as_bytes(), &tls].concat()).await;
        expect(&mut origin, &tls).await;
    }
}

#[tokio::test]
async fn a_large_hello_in_several_records_and_segments_arrives_unchanged() {
    let rig = Rig::new().await;
    let (mut client, mut origin) = rig.granted(connect(HOST)).await;
    let bytes = records(&browser_message(HOST), 700);
    assert!(bytes.len() > 2048);
    for segment in bytes.chunks(301) {
        client.write_all(segment).await.unwrap();
        sleep(Duration::from_millis(5)).await;
    }
    expect(&mut origin, &bytes).await;
}

#[tokio::test]
async fn without_the_targets_own_server_name_the_origin_gets_nothing() {
    for (first, reason) in [
        (hello("also.example.com"), Reason::ServerName),
        (hello("other.example.com"), Reason::ServerName),
        (records(&message(&[]), 512), Reason::ServerName),
        (b"GET / HTTP/1.1\r\n\r\n".into(), Reason::NotTls),
        (hello(HOST)[..100].into(), Reason::NotTls),
    ] {
        let rig = Rig::with("api.example.com,also.example.com", ProxyLimits::default()).await;
        let (mut client, mut origin) = rig.granted(connect(HOST)).await;
        // Nor does the client get anything from an origin that speaks first.
        origin.write_all(b"banner").await.unwrap();
        client.write_all(&first).await.unwrap();
        client.shutdown().await.unwrap();
        assert_eq!(rest(&mut origin).await, b"");
        assert_eq!(rest(&mut client).await, [21, 3, 3, 0, 2, 2, 49], "a TLS alert");
        assert_eq!(rig.log.host_with(reason).await, HOST);
    }
}

#[tokio::test]
async fn damage_to_a_request_never_makes_the_proxy_ask_for_another_name() {
    let rig = Rig::new().await;
    let mut runner = TestRunner::deterministic();
    let byte = prop_oneof![any::<u8>(), prop::sample::select(&b" \r\n:@/.\0"[..])];
    let damage = vec((any::<Index>(), byte), 1..4);
    let mut granted = 0;
    for _ in 0..400 {
        let mut request = connect(HOST).into_bytes();
        for (index, byte) in damage.new_tree(&mut runner).unwrap().current() {
            *index.get_mut(&mut request) = byte;
        }
        let mut client = rig.send(&request).await;
        client.shutdown().await.unwrap();
        if rest(&mut client).await.starts_with(b"HTTP/1.1 200") {
            assert!(request.to_ascii_lowercase().starts_with(b"connect api.example.com:443 "));
            granted += 1;
        }
    }
    assert!(granted > 0, "damage to a header is harmless");
    assert_eq!(rig.zone.questions(), vec!["A api.example.com."; granted]);
}
