//! Messages keep their lengths, and none brings a key.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use flate2::Compression;
use flate2::read::GzEncoder;

use crate::multiplexed::{KEY, PADDED, answer, head, map, take};
use crate::rig::{API, GIT, Rig, get, soon};

const GRPC: (&str, &str) = ("content-type", "application/grpc");

fn message(flags: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    [&[flags][..], &(payload.len() as u32).to_be_bytes(), payload].concat()
}

fn packed(payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzEncoder::new(payload, Compression::fast()).read_to_end(&mut bytes).unwrap();
    message(1, bytes)
}

#[tokio::test]
async fn a_message_keeps_its_length_wherever_it_is_split_and_waits_for_no_other() {
    let mut link = Rig::for_http2().multiplexed().await;
    let (response, mut origin) = link.begun(&[], &[GRPC]).await;
    let mut body = soon(response).await.unwrap().into_body();
    let (sent, expected) = (message(0, format!("[{KEY}]s")), message(0, format!("[{PADDED}]s")));
    for (start, end) in (1..sent.len()).map(|at| sent.split_at(at)) {
        origin.send_data(start.to_vec().into(), false).unwrap();
        for _ in 0..20 {
            tokio::task::yield_now().await;
        }
        origin.send_data(end.to_vec().into(), false).unwrap();
        assert_eq!(take(&mut body, sent.len()).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_key_is_masked_between_two_messages_and_where_it_poses_as_a_length() {
    let mut link = Rig::for_http2().multiplexed().await;
    let halves = [message(0, &KEY[..5]), message(0, ""), message(0, &KEY[5..])].concat();
    let content = link.relayed(&[GRPC], &[&halves]).await.unwrap().content;
    assert_eq!(content, [message(0, "sk-li"), message(0, ""), message(0, &PADDED[..13])].concat());

    let posing = [&[0; 4], KEY.as_bytes(), &[b'.'; b's' as usize + 1 - KEY.len()]].concat();
    let content = link.relayed(&[GRPC], &[&posing]).await.unwrap().content;
    assert!(content[4..].starts_with(PADDED.as_bytes()));
}

#[tokio::test]
async fn a_compressed_message_is_unpacked_or_ends_the_call_with_the_reason() {
    let mut link = Rig::for_http2().multiplexed().await;
    let gzip = [GRPC, ("grpc-encoding", "gzip")];
    let long = KEY.repeat(6000);
    let sent = [packed(long.as_bytes()), packed(b""), message(1, ""), message(0, "plain")].concat();
    let content = link.relayed(&gzip, &[&sent[..9], &sent[9..]]).await.unwrap().content;
    assert!(content == [&*PADDED.repeat(6000), "", "", "plain"].map(|it| message(0, it)).concat());

    for (coding, sent, words) in [
        ("snappy", message(1, KEY), "not by gzip"),
        ("gzip", message(1, KEY), "damaged"),
        ("gzip", packed(&vec![0; (4 << 20) + 1]), "compression off"),
        ("gzip", packed(b"cut")[..9].to_vec(), "cut short"),
        ("gzip", KEY.into(), "malformed"),
    ] {
        let (response, _) = link.send("GET /", &[GRPC, ("grpc-accept-encoding", coding)]).await;
        let (request, mut respond) = link.next().await;
        assert_eq!(request.headers()["grpc-accept-encoding"], "identity");
        let body = respond.send_response(head(200, &[GRPC, ("grpc-encoding", coding)]), false);
        body.unwrap().send_data(sent.into(), true).unwrap();
        let answer = answer(response).await.unwrap();
        assert!(answer.content.is_empty() && answer.trailers["grpc-status"] == "13", "{answer:?}");
        assert!(answer.trailers["grpc-message"].to_str().unwrap().contains(words), "{answer:?}");
    }
}

#[tokio::test]
async fn compressed_messages_in_base64_are_refused() {
    let mut link = Rig::for_http2().multiplexed().await;
    let text = ("content-type", "application/grpc-web-text+proto");
    for (coding, sent, status) in
        [("gzip", packed(KEY.as_bytes()), 502), ("identity", message(0, "plain"), 200)]
    {
        let (headers, sent) = ([text, ("grpc-encoding", coding)], STANDARD_NO_PAD.encode(sent));
        assert_eq!(link.relayed(&headers, &[sent.as_bytes()]).await.unwrap().status, status);
    }
}

#[tokio::test]
async fn a_status_alone_stays_one_frame_and_a_refusal_is_one_too() {
    let mut link = Rig::for_http2().multiplexed().await;
    let status = |text: &str, details: &str| {
        let details = STANDARD_NO_PAD.encode(format!("\x12\x12{details}\x1a"));
        map(&[GRPC, ("grpc-message", text), ("grpc-status-details-bin", &details)])
    };
    let (response, _upload) = link.send("POST /", &[GRPC]).await;
    let mut alone = head(200, &[]);
    *alone.headers_mut() = status(KEY, KEY);
    link.next().await.1.send_response(alone, true).unwrap();
    let response = soon(response).await.unwrap();
    assert!(response.body().is_end_stream());
    assert_eq!(*response.headers(), status("$api", PADDED));

    let refusal = soon(link.send(&format!("POST https://{GIT}/"), &[GRPC]).await.0).await.unwrap();
    assert!(refusal.body().is_end_stream() && refusal.headers()["grpc-status"] == "7");
}

#[tokio::test]
async fn grpc_web_gets_the_same_over_http_1_1() {
    let rig = Rig::new();
    rig.provision(KEY);
    let mut tunnel = rig.open(API).await;
    tunnel.up(&get(API, "")).await;
    let sent = packed(KEY.as_bytes());
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/grpc-web+proto\r\nGrpc-Encoding: gzip";
    tunnel.origin.send(&format!("{head}\r\nContent-Length: {}\r\n\r\n", sent.len())).await;
    tunnel.origin.send(&sent).await;
    assert_eq!(tunnel.client.answer().await.1.as_bytes(), message(0, PADDED));
}
