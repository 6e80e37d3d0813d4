//! No answer gives the app a key.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use egress_intercept::InterceptError;
use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};

use crate::rig::{API, OK, Rig, Tunnel, get};

const KEY: &str = "sk-live-0123456789";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/// A tunnel whose origin has read a request with these headers, and that request.
async fn asked(headers: &str) -> (Tunnel, String) {
    let rig = Rig::new();
    rig.provision(KEY);
    let mut tunnel = rig.open(API).await;
    tunnel.client.send(&get(API, headers)).await;
    let request = tunnel.origin.until("\r\n\r\n").await;
    (tunnel, request)
}

/// What the client makes of an answer.
async fn relayed(tunnel: &mut Tunnel, head: &str, content: &[u8]) -> (String, String) {
    let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", content.len());
    let answer = [head.as_bytes(), content].concat();
    tokio::join!(tunnel.origin.send(&answer), tunnel.client.answer()).1
}

fn packed(mut encoder: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).unwrap();
    bytes
}

#[tokio::test]
async fn every_part_of_an_answer_shows_the_placeholder() {
    let answer = |key: &str| {
        format!(
            "HTTP/1.1 103 {key}\r\nLink: {key}\r\n\r\n\
             HTTP/1.1 401 Bad {key}\r\nX-{key}: a{key}b\r\nTransfer-Encoding: chunked\r\n\r\n\
             {:x}\r\n{key}\r\n0\r\nX-Seen: {key}\r\n\r\n",
            key.len()
        )
    };
    let (mut tunnel, _) = asked("").await;
    tunnel.origin.send(&answer(KEY).replace("\r\n0\r\n", &format!("\r\n0;{KEY}\r\n"))).await;
    tunnel.client.expect(&answer("$api")).await;
}

#[tokio::test]
async fn an_earlier_key_and_the_key_of_another_host_are_masked_too() {
    let (mut tunnel, _) = asked("").await;
    let (head, content) = relayed(&mut tunnel, "200 OK", b"sk-1 and ghp").await;
    assert!(head.contains("Content-Length: 13\r\n"), "{head}");
    assert_eq!(content, "$api and $git");
}

#[tokio::test]
async fn basic_credentials_come_back_as_they_were_sent() {
    for login in ["$api:", "u:$api", "me:$api"] {
        let sent = get(API, &format!("Authorization: Basic {}\r\n", STANDARD.encode(login)));
        let (mut tunnel, request) = asked(&format!("{}\r\n", sent.lines().nth(2).unwrap())).await;
        let filled = STANDARD.encode(login.replace("$api", KEY));
        assert!(request.contains(&filled), "{request}");
        assert_eq!(relayed(&mut tunnel, "200 OK", request.as_bytes()).await.1, sent);

        // From the origin's log, later.
        tunnel.up(&get(API, "")).await;
        let later = relayed(&mut tunnel, "200 OK", request.as_bytes()).await.1;
        assert!(!later.contains(&filled[8..16]), "{later}");
    }
}

#[tokio::test]
async fn a_key_is_masked_wherever_a_stream_splits_it_and_no_event_waits() {
    let (mut tunnel, _) = asked("").await;
    tunnel.down(CHUNKED).await;
    for (start, end) in (1..KEY.len()).map(|at| KEY.split_at(at)) {
        tunnel.origin.send(&format!("{:x}\r\ndata: {start}\r\n", 6 + start.len())).await;
        tunnel.client.expect("6\r\ndata: \r\n").await;
        tunnel.origin.send(&format!("{:x}\r\n{end}\n\n\r\n", end.len() + 2)).await;
        tunnel.client.expect("6\r\n$api\n\n\r\n").await;
    }
    tunnel.down("b\r\ndata: sk-\n\n\r\n").await;
    tunnel.origin.send("3\r\nsk-\r\n0\r\n\r\n").await;
    tunnel.client.expect("3\r\nsk-\r\n0\r\n\r\n").await;
}

#[tokio::test]
async fn a_long_text_gets_the_whole_placeholder_and_a_file_keeps_its_length() {
    let content = format!("{KEY} and so on, ").repeat(5000);
    let (mut tunnel, _) = asked("").await;
    let json = "200 OK\r\nContent-Type: application/json; charset=utf-8";
    let (_, text) = relayed(&mut tunnel, json, content.as_bytes()).await;
    assert!(text == content.replace(KEY, "$api"));

    tunnel.up(&get(API, "")).await;
    let tar = "200 OK\r\nContent-Type: application/x-tar";
    let (head, file) = relayed(&mut tunnel, tar, content.as_bytes()).await;
    assert!(head.contains(&format!("Content-Length: {}\r\n", content.len())), "{head}");
    assert!(file == content.replace(KEY, "$api**************"));
}

#[tokio::test]
async fn a_short_body_that_trickles_is_passed_on_before_it_ends() {
    let (mut tunnel, _) = asked("").await;
    tunnel.origin.send("HTTP/1.1 200 OK\r\nContent-Length: 22\r\n\r\none sk-live").await;
    tunnel.client.expect(&format!("{CHUNKED}4\r\none \r\n")).await;
    tunnel.origin.send("-0123456789").await;
    tunnel.client.expect("4\r\n$api\r\n0\r\n\r\n").await;
}

#[tokio::test]
async fn a_client_of_http_1_0_gets_no_chunks() {
    let mut tunnel = Rig::new().open(API).await;
    tunnel.up(&get(API, "").replace("1.1", "1.0")).await;
    tunnel.origin.send(&format!("{CHUNKED}4\r\nsk-1\r\n0\r\n\r\n")).await;
    assert_eq!(tunnel.client.rest().await, "HTTP/1.1 200 OK\r\n\r\n$api");
}

#[tokio::test]
async fn what_is_compressed_unasked_is_unpacked_and_masked() {
    let content = format!("{KEY} and so on, ").repeat(20_000);
    let (plain, level) = (content.as_bytes(), Compression::fast());
    let (start, end) = plain.split_at(5);
    for (coding, bytes) in [
        ("gzip", packed(GzEncoder::new(plain, level))),
        ("GZIP", packed(GzEncoder::new(start, level).chain(GzEncoder::new(end, level)))),
        ("deflate", packed(ZlibEncoder::new(plain, level))),
        ("identity, deflate", packed(DeflateEncoder::new(plain, level))),
    ] {
        let (mut tunnel, request) = asked("Accept-Encoding: gzip, br, zstd\r\n").await;
        assert_eq!(request, get(API, "Accept-Encoding: identity\r\n"));
        let head = format!("200 OK\r\nContent-Encoding: {coding}");
        let (head, text) = relayed(&mut tunnel, &head, &bytes).await;
        assert!(head == CHUNKED && text == content.replace(KEY, "$api"), "{coding}: {head}");
        tunnel.up(&get(API, "")).await;
        tunnel.down(OK).await;
    }
}

#[tokio::test]
async fn what_cannot_be_searched_is_refused() {
    let socket = "Upgrade: websocket\r\n";
    for (headers, head) in [
        ("", "200 OK\r\nContent-Encoding: br"),
        ("", "200 OK\r\nContent-Encoding: gzip\r\nContent-Encoding: gzip"),
        ("", "200 OK\r\nContent-Encoding: gzip"),
        ("", "200 OK\r\nTransfer-Encoding: gzip, chunked"),
        ("", "200 OK\r\nX: a\r\n folded"),
        ("", "101 OK\r\nUpgrade: websocket"),
        ("Upgrade: h2c\r\n", "101 OK\r\nUpgrade: h2c"),
        (socket, "101 OK\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate"),
        ("Range: bytes=0-5\r\n", "206 OK\r\nContent-Type: multipart/byteranges"),
        ("X-Part: 0-5\r\n", "206 OK\r\nContent-Range: bytes 0-5/9"),
        ("Range: x=0-5\r\n", "206 OK\r\nContent-Range: bytes 0-5/9"),
        ("Range: bytes=0-5\r\n", "206 OK\r\nContent-Range: bytes 0-5/9\r\nContent-Encoding: gzip"),
    ] {
        let (mut tunnel, request) = asked(headers).await;
        assert!(!request.contains("h2c"));
        let (answer, text) = relayed(&mut tunnel, head, KEY.as_bytes()).await;
        assert!(answer.starts_with("HTTP/1.1 502") && !text.contains(KEY), "{head}: {answer}");
        let failure = tunnel.failure().await;
        assert!(matches!(failure, InterceptError::Unreadable(_) | InterceptError::BadResponse(_)));
    }
}

#[tokio::test]
async fn a_compressed_body_that_is_cut_short_does_not_pass_for_whole() {
    let bytes = packed(GzEncoder::new(&b"all of it"[..], Compression::fast()));
    let (mut tunnel, _) = asked("").await;
    tunnel.origin.send("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n").await;
    tunnel.origin.send(&format!("Content-Length: {}\r\n\r\n", bytes.len() - 4)).await;
    tunnel.client.expect(CHUNKED).await;
    tunnel.origin.send(&bytes[..bytes.len() - 4]).await;
    assert!(!tunnel.client.rest().await.ends_with("0\r\n\r\n"));
}

#[tokio::test]
async fn ranges_are_those_of_the_masked_file() {
    let file = format!("{}{KEY}{}", "a".repeat(100), "z".repeat(100));
    let (masked, total) = (file.replace(KEY, "$api**************"), file.len());
    let mut ranges: Vec<_> = (90..130).map(|at| (format!("{at}-{}", at + 2), at..at + 3)).collect();
    ranges.extend([("105-".into(), 105..total), ("-110".into(), total - 110..total)]);
    ranges.extend([("0-999".into(), 0..total), (format!("{total}-"), 0..0)]);

    let (mut tunnel, _) = asked("").await;
    tunnel.down(OK).await;
    for ((range, expected), name) in ranges.into_iter().zip(["Range", "x-ms-range"].iter().cycle())
    {
        tunnel.client.send(&get(API, &format!("{name}: bytes={range}\r\n"))).await;
        let request = tunnel.origin.until("\r\n\r\n").await;
        let (first, last) = request.trim().split_once('=').unwrap().1.split_once('-').unwrap();
        let (first, last) = match (first.parse::<usize>(), last.parse::<usize>()) {
            (Ok(first), last) => (first, last.unwrap_or(total).min(total - 1)),
            (Err(_), length) => (total.saturating_sub(length.unwrap()), total - 1),
        };
        let head = format!("206 Part\r\nContent-Range: bytes {first}-{last}/{total}");
        let (head, part) = relayed(&mut tunnel, &head, &file.as_bytes()[first..=last]).await;
        let named = match expected.end {
            0 => "416 Range Not Satisfiable\r\nContent-Range: bytes *".to_owned(),
            end => format!("206 Part\r\nContent-Range: bytes {}-{}", expected.start, end - 1),
        };
        assert!(head.starts_with(&format!("HTTP/1.1 {named}/{total}\r\n")), "{range}: {head}");
        assert_eq!(part, masked[expected], "{range}");
    }

    assert_eq!(asked("Range: bytes=0-5,6-11\r\n").await.1, get(API, ""));
    let (mut rows, request) = asked("Range: 0-9\r\n").await;
    assert_eq!(request, get(API, "Range: 0-9\r\n"));
    rows.down("HTTP/1.1 206 Part\r\nContent-Range: 0-9/*\r\nContent-Length: 2\r\n\r\n[]").await;
}
