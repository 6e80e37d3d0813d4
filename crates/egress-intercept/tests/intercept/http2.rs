//! What holds for HTTP/1.1 holds for HTTP/2.

use std::future::poll_fn;
use std::io::Read;

use bytes::Bytes;
use egress_intercept::{InterceptError, MAX_STREAMS};
use flate2::Compression;
use flate2::read::GzEncoder;
use h2::Reason;
use tokio::io::AsyncWriteExt;
use wire::audit;

use crate::multiplexed::{KEY, PADDED, answer, head, map, serve, take};
use crate::rig::{API, GIT, Peer, Rig, soon};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// A GET as one frame, with no library's opinion of its target.
fn raw_get(stream: u32, target: &[u8]) -> Vec<u8> {
    let (path, host) = ([0x04, target.len() as u8], [0x01, API.len() as u8]);
    let block = [&[0x82, 0x87][..], &path, target, &host, API.as_bytes()].concat();
    [&[0, 0, block.len() as u8, 1, 5][..], &stream.to_be_bytes(), &block].concat()
}

/// The payload of the next frame of that type.
async fn next_frame(peer: &mut Peer, kind: u8) -> Vec<u8> {
    loop {
        let head = peer.take(9).await;
        let payload = peer.take(usize::from(head[1]) << 8 | usize::from(head[2])).await;
        if head[3] == kind {
            return payload;
        }
    }
}

fn holds(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

#[tokio::test]
async fn only_credentials_are_filled_and_every_part_of_an_answer_is_masked() {
    let mut link = Rig::for_http2().multiplexed().await;
    let sent = [("authorization", "Bearer $api"), ("user-agent", "$api"), ("te", "trailers")];
    let (mut response, mut upload) = link.send("POST /$api?k=$api%22", &sent).await;
    upload.send_data("$api".into(), false).unwrap();
    let trailers = [("authorization", "$api"), ("range", "bytes=0-1"), ("x-original-url", "/")];
    upload.send_trailers(map(&trailers)).unwrap();

    let (mut request, mut respond) = link.next().await;
    assert_eq!(request.uri().to_string(), format!("https://{API}/$api?k=$api%22"));
    assert_eq!(
        *request.headers(),
        map(&[("authorization", &format!("Bearer {KEY}")), sent[1], sent[2]])
    );
    assert_eq!(take(request.body_mut(), usize::MAX).await.unwrap(), b"$api");
    assert_eq!(request.body_mut().trailers().await.unwrap(), Some(map(&trailers[..1])));

    respond.send_informational(head(103, &[("link", KEY)])).unwrap();
    let mut body = respond.send_response(head(401, &[(KEY, KEY)]), false).unwrap();
    KEY.bytes().for_each(|byte| body.send_data(vec![byte].into(), false).unwrap());
    body.send_trailers(map(&[("x-seen", KEY)])).unwrap();
    let early = soon(poll_fn(|context| response.poll_informational(context))).await;
    assert_eq!(early.unwrap().unwrap().headers()["link"], "$api");
    let answer = answer(response).await.unwrap();
    assert_eq!((answer.status, answer.headers), (401, map(&[("$api", "$api")])));
    assert_eq!((answer.content, answer.trailers), (b"$api".into(), map(&[("x-seen", "$api")])));
}

#[tokio::test]
async fn a_key_is_masked_wherever_a_stream_splits_it_and_no_event_waits() {
    let mut link = Rig::for_http2().multiplexed().await;
    let (response, mut origin) = link.begun(&[], &[("content-type", "text/event-stream")]).await;
    let mut body = soon(response).await.unwrap().into_body();
    for (start, end) in (1..KEY.len()).map(|at| KEY.split_at(at)) {
        origin.send_data(format!("data: {start}").into(), false).unwrap();
        assert_eq!(take(&mut body, 6).await.unwrap(), b"data: ");
        origin.send_data(format!("{end}\n\n").into(), false).unwrap();
        assert_eq!(take(&mut body, 6).await.unwrap(), b"$api\n\n");
    }
}

#[tokio::test]
async fn a_stated_length_stays_true_and_what_is_packed_or_a_range_is_searched() {
    let mut link = Rig::for_http2().multiplexed().await;
    for (kind, times, stand_in, has_length) in [
        ("text/plain", 1, "$api", true),
        ("text/plain", 200_000, "$api", false),
        ("application/x-tar", 5000, PADDED, true),
    ] {
        let (content, length) = (KEY.repeat(times), (KEY.len() * times).to_string());
        let headers = [("content-type", kind), ("content-length", &length)];
        let answer = link.relayed(&headers, &[content.as_bytes()]).await.unwrap();
        assert!(answer.content == stand_in.repeat(times).as_bytes(), "{kind} {times}");
        assert_eq!(answer.headers.contains_key("content-length"), has_length);
    }

    let mut packed = Vec::new();
    GzEncoder::new(KEY.as_bytes(), Compression::fast()).read_to_end(&mut packed).unwrap();
    let gzip = [("content-encoding", "gzip")];
    assert_eq!(link.relayed(&gzip, &[&packed]).await.unwrap().content, b"$api");
    assert!(link.relayed(&gzip, &[&packed[..packed.len() - 4]]).await.is_err());
    let brotli = link.relayed(&[("content-encoding", "br")], &[KEY.as_bytes()]).await.unwrap();
    assert!(brotli.status == 502 && brotli.content.starts_with(b"egress: "));

    let (response, _) = link.send("GET /", &[("range", "bytes=2-5")]).await;
    let (request, mut respond) = link.next().await;
    assert!(request.headers()["range"].as_bytes().starts_with(b"bytes=0-"));
    let part = head(206, &[("content-range", "bytes 0-17/18")]);
    respond.send_response(part, false).unwrap().send_data(KEY.into(), true).unwrap();
    assert_eq!(answer(response).await.unwrap().content, b"pi**");
}

#[tokio::test]
async fn a_refusal_says_why_is_recorded_and_leaves_the_connection_open() {
    let rig = Rig::for_http2();
    let mut link = rig.multiplexed().await;
    let large = "a".repeat(40_000);
    let refused: [(String, &[_], _); 8] = [
        (format!("GET https://{GIT}/"), &[], 421),
        (format!("GET https://{API}:8443/"), &[], 421),
        (format!("GET https://me@{API}/"), &[], 421),
        (format!("GET http://{API}/"), &[], 421),
        ("GET /".into(), &[("host", GIT)], 421),
        ("TRACE /".into(), &[], 405),
        (format!("CONNECT {API}:443"), &[], 405),
        ("GET /".into(), &[("x", &*large)], 431),
    ];
    for (line, headers, status) in &refused {
        let answer = answer(link.send(line, headers).await.0).await.unwrap();
        assert!(answer.status == *status && answer.content.starts_with(b"egress: "), "{line}");
    }
    assert_eq!(rig.recorded.lock().unwrap().len(), refused.len());
    let _asked = link.send("GET /good", &[("host", API)]).await;
    assert_eq!(link.next().await.0.uri().path(), "/good");
}

#[tokio::test]
async fn any_url_passes_byte_for_byte_but_none_that_would_split_a_line() {
    let mut tunnel = Rig::for_http2().open(API).await;
    tunnel.client.send(PREFACE).await;
    tunnel.origin.take(24).await;
    let targets: [&[u8]; 3] =
        [b"/search?q=stars:>100", br#"/?f={"a":1}"#, b"/<a>/`\xff`/%zz%3e/../#c"];
    for (stream, target) in (1..).step_by(4).zip(targets) {
        tunnel.client.send(&raw_get(stream, b"/a HTTP/1.1\r\nX: y")).await;
        assert!(holds(&next_frame(&mut tunnel.client, 0).await, b"first line is malformed"));
        tunnel.client.send(&raw_get(stream + 2, target)).await;
        let field = [b":path", &[target.len() as u8][..], target].concat();
        assert!(holds(&next_frame(&mut tunnel.origin, 1).await, &field));
    }
}

#[tokio::test]
async fn headers_arrive_as_they_were_however_the_clients_table_turns_over() {
    let mut link = Rig::for_http2().multiplexed().await;
    for round in 0..150_usize {
        let names = [0, 1, 2].map(|index| format!("x-{}", (round * 7 + index * 5) % 23));
        let values = [round % 5, round * 37 % 900, 17_000 * usize::from(round == 9)];
        let values = values.map(|length| "é~z".repeat(length / 4) + "!");
        let sent = Vec::from_iter(names.iter().zip(&values).map(|(a, b)| (&**a, &**b)));
        let (response, _) = link.send("GET /", &sent).await;
        let (request, mut respond) = link.next().await;
        assert_eq!(*request.headers(), map(&sent));
        respond.send_response(head(204, &[]), true).unwrap();
        assert_eq!(answer(response).await.unwrap().status, 204);
    }
}

#[tokio::test]
async fn a_stalled_stream_buffers_little_and_holds_up_no_other() {
    let mut link = Rig::for_http2().multiplexed().await;
    let (_response, mut upload) = link.send("POST /", &[]).await;
    let (mut request, _respond) = link.next().await;
    let mut accepted = 0;
    for _ in 0..5000 {
        upload.reserve_capacity(1 << 14);
        let room = upload.capacity();
        if room > 0 {
            upload.send_data(vec![b'x'; room].into(), false).unwrap();
        }
        accepted += room;
        tokio::task::yield_now().await;
    }
    assert!((64 << 10..256 << 10).contains(&accepted), "{accepted} bytes were buffered");
    assert_eq!(link.relayed(&[], &[b"ok"]).await.unwrap().content, b"ok");
    upload.send_data(vec![b'x'; 1 << 20].into(), true).unwrap();
    assert_eq!(take(request.body_mut(), usize::MAX).await.unwrap().len(), accepted + (1 << 20));
}

#[tokio::test]
async fn downloads_that_are_not_read_yet_hold_up_no_other() {
    let mut link = Rig::for_http2().multiplexed().await;
    let mut unread = Vec::new();
    for _ in 0..8 {
        let (response, mut origin) = link.begun(&[], &[]).await;
        origin.send_data(vec![b'.'; 3 << 20].into(), true).unwrap();
        unread.push((response, origin));
        for _ in 0..2000 {
            tokio::task::yield_now().await;
        }
    }
    assert_eq!(link.relayed(&[], &[b"ok"]).await.unwrap().content, b"ok");
    for (response, _origin) in unread.into_iter().rev() {
        assert_eq!(answer(response).await.unwrap().content.len(), 3 << 20);
    }
}

#[tokio::test]
async fn a_stream_that_breaks_on_one_side_breaks_on_the_other() {
    let mut link = Rig::for_http2().multiplexed().await;
    let (_response, mut upload) = link.send("POST /", &[]).await;
    let (mut request, _respond) = link.next().await;
    upload.send_reset(Reason::CANCEL);
    assert!(take(request.body_mut(), usize::MAX).await.is_err(), "half an upload is not the whole");

    let (response, mut origin) = link.begun(&[], &[]).await;
    drop(soon(response).await.unwrap());
    assert_eq!(soon(poll_fn(|context| origin.poll_reset(context))).await.unwrap(), Reason::CANCEL);

    for (sent, seen) in
        [(Reason::CANCEL, Reason::CANCEL), (Reason::NO_ERROR, Reason::INTERNAL_ERROR)]
    {
        let (response, mut origin) = link.begun(&[], &[]).await;
        let mut body = soon(response).await.unwrap().into_body();
        origin.send_reset(sent);
        assert_eq!(take(&mut body, 1).await.unwrap_err().reason(), Some(seen));
    }

    let (response, _origin) = link.begun(&[], &[]).await;
    let mut body = soon(response).await.unwrap().into_body();
    link.origin.abort();
    assert!(take(&mut body, 1).await.is_err());
    soon(link.served).await.unwrap().unwrap();
}

#[tokio::test]
async fn an_answer_that_comes_before_the_whole_request_arrives_whole() {
    let mut link = Rig::for_http2().multiplexed().await;
    let (response, mut upload) = link.send("POST /", &[]).await;
    upload.send_data(Bytes::from(vec![0; 1 << 20]), false).unwrap();
    let (request, mut respond) = link.next().await;
    respond.send_response(head(413, &[]), false).unwrap().send_data("no".into(), true).unwrap();
    drop((request, respond));
    assert_eq!(answer(response).await.unwrap().content, b"no");
}

#[tokio::test]
async fn a_burst_of_small_frames_arrives_whole() {
    let mut tunnel = Rig { origin_pipe_bytes: 4 << 20, ..Rig::for_http2() }.open(API).await;
    let (mut client, connection) = h2::client::handshake(tunnel.client.0.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::get(format!("https://{API}/")).body(()).unwrap();
    let (response, _) = client.send_request(request, true).unwrap();
    tunnel.origin.take(24).await;
    next_frame(&mut tunnel.origin, 1).await;

    let frame = |kind, flags, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, 1], payload].concat()
    };
    let settings_and_their_ack = b"\0\0\0\x04\0\0\0\0\0\0\0\0\x04\x01\0\0\0\0".to_vec();
    let (ok, events) = (frame(1, 4, &[0x88]), frame(0, 0, b"data:\n\n").repeat(100_000));
    tunnel.origin.send(&[settings_and_their_ack, ok, events, frame(0, 1, b"")].concat()).await;
    assert_eq!(answer(response).await.unwrap().content.len(), 700_000);
}

#[tokio::test]
async fn requests_past_the_limit_are_refused_until_others_end() {
    let (rig, mut links, mut held) = (Rig::for_http2(), Vec::new(), Vec::new());
    for count in 0..MAX_STREAMS {
        if count % 90 == 0 {
            links.push(rig.multiplexed().await);
        }
        let link = links.last_mut().unwrap();
        held.push((link.send("GET /", &[]).await, link.next().await));
    }
    let mut link = links.pop().unwrap();
    assert_eq!(link.client.current_max_send_streams(), 100);
    assert_eq!(answer(link.send("GET /", &[]).await.0).await.unwrap().status, 503);
    assert_eq!(rig.recorded.lock().unwrap()[0].reason, audit::Reason::TooMany);

    let revoked = links.remove(0);
    revoked.served.abort();
    soon(revoked.origin).await.unwrap();
    assert_eq!(link.relayed(&[], &[b"ok"]).await.unwrap().content, b"ok");
}

#[tokio::test]
async fn a_flood_of_cancelled_requests_ends_the_connection() {
    let mut tunnel = Rig::for_http2().open(API).await;
    let (mut asked, _origin) = serve(std::mem::replace(&mut tunnel.origin, Peer(None)));
    tunnel.client.send(PREFACE).await;
    let mut arrived = 0;
    for stream in (1..2000_u32).step_by(2) {
        tunnel.client.stream().write_all(&raw_get(stream, b"/")).await.ok();
        let Some(_held) = soon(asked.recv()).await else { break };
        arrived += 1;
        let reset = [&[0, 0, 4, 3, 0][..], &stream.to_be_bytes(), &[0, 0, 0, 8]].concat();
        tunnel.client.stream().write_all(&reset).await.ok();
    }
    assert!((200..210).contains(&arrived), "{arrived}");
    assert!(matches!(tunnel.failure().await, InterceptError::BadRequest(_)));
}

#[tokio::test]
async fn a_client_of_http_2_alone_is_told_what_is_wrong_with_the_origin() {
    let unknown_root = Rig { extra_ca: None, ..Rig::for_http2() };
    unknown_root.provision(KEY);
    let only_old = Rig { origin_offers: &[], ..Rig::for_http2() };
    for (rig, words) in [(unknown_root, "certificate"), (only_old, "only HTTP/2")] {
        let mut link = rig.multiplexed().await;
        let answer = answer(link.send("GET /", &[("a", "$api")]).await.0).await.unwrap();
        assert!(answer.status == 502 && holds(&answer.content, words.as_bytes()), "{answer:?}");
        let failure = soon(link.served).await.unwrap().unwrap_err();
        assert_eq!(failure.subject(&API.parse().unwrap()).reason, audit::Reason::OriginTls);
    }
}
