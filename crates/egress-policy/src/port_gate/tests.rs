use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Gate, MAX_HEAD_BYTES};
use crate::Filter;

const FOREIGN: &str = "GET /secret HTTP/1.1\r\nHost: rebound.example.com\r\n\r\n";

/// What reaches the app, and whether the gate refused.
fn through(text: &str, lengths: &[usize]) -> (String, bool) {
    let served = ["app.example.com".to_owned()];
    let (mut gate, mut rest, mut out) = (Gate::new(&served), text.as_bytes(), Vec::new());
    let mut lengths = lengths.iter().copied();
    while !rest.is_empty() && !gate.has_refused() {
        let piece = rest.split_off(..lengths.next().unwrap_or(8192).min(rest.len())).unwrap();
        out.extend_from_slice(&gate.pass(piece).unwrap_or_default());
    }
    (String::from_utf8(out).unwrap(), gate.has_refused())
}

fn passes(text: &str) -> bool {
    let (out, is_refused) = through(text, &[]);
    assert!(is_refused || out == text, "it held some of {text:.80}");
    assert!(!is_refused || !out.contains('\n'), "it passed a line of {text:.80}");
    !is_refused
}

#[test]
fn a_host_is_served_if_it_is_loopbacks_or_listed() {
    let served = "localhost LOCALHOST:80 localhost.:1 app.localhost:3000 127.0.0.1 127.9.9.9:15173 \
        [::1] [::1]:80 [::ffff:127.0.0.1]:80 app.example.com App.Example.com.:8443";
    let foreign = "example.com x.app.example.com localhost.example.com 127.0.0.1.example.com \
        notlocalhost 0.0.0.0 192.0.2.1:80 [::2] localhost@example.com example.com/.localhost \
        example.com#.localhost localhost:80:x localhost,example.com ";
    for (hosts, expected) in [(served, true), (foreign, false)] {
        for host in hosts.split(' ') {
            assert_eq!(
                passes(&format!("GET / HTTP/1.1\r\nhOsT: {host}\r\n\r\n")),
                expected,
                "{host}"
            );
        }
    }
}

#[test]
fn every_host_that_a_request_names_counts() {
    assert!(passes(
        "GET http://localhost:1/?to=http://example.com HTTP/1.1\r\nHost: [::1]\r\n\r\n"
    ));
    assert!(passes("GET / HTTP/1.0\r\n\r\n"));
    for request in [
        "GET http://example.com/ HTTP/1.1\r\nHost: localhost\r\n\r\n",
        "GET http://localhost/ HTTP/1.1\r\nHost: example.com\r\n\r\n",
        "GET http://example.com HTTP/1.0\r\n\r\n",
        "GET / HTTP/1.0\r\nHost: example.com\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: localhost\r\nHost : example.com\r\n\r\n",
        "GET / HTTP/1.1\r\nX-Host: localhost\r\n\r\n",
    ] {
        assert!(!passes(request), "{request}");
    }
}

#[test]
fn no_oddity_makes_a_request_pass_for_another_protocol() {
    let long = "a".repeat(2 * MAX_HEAD_BYTES);
    for start in [
        "get  /\té  http/1.1\n".to_owned(),
        "~ * HTTP/2.0\r\n".to_owned(),
        format!("{long} /{long} HTTP/1.1\r\n"),
        format!("GET /{long} HTTP/1.1\r\n"),
        format!("GET / HTTP/1.1\r\nCookie: {long}\r\n"),
        format!("GET / HTTP/1.1\r\n{}", "X: \x01\r\n".repeat(1000)),
    ] {
        assert!(!passes(&format!("{start}Host: example.com\r\n\r\n")), "{start:.80}");
    }
    assert!(through(&format!("\r\n{FOREIGN}"), &[]).1);
}

#[test]
fn other_protocols_are_not_kept_waiting() {
    let long = "a".repeat(2 * MAX_HEAD_BYTES);
    for opening in [
        "\x16\x03\x01",
        "\0\0\0\x08",
        "*1\r\n$4\r\nPING\r\n",
        "GET /key\r\n",
        "PING",
        "GET key",
        "{\"id\": 1}",
        "SSH-2.0-OpenSSH_9.2\r\n",
        "OPTIONS rtsp://example.com/ RTSP/1.0\r\nCSeq: 1",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n\r\n\x01GET / HTTP/1.1\r\n",
        &long,
    ] {
        assert!(passes(opening), "{opening:.80}");
    }
}

#[test]
fn a_head_that_the_client_never_ends_stays_out() {
    for (sent, rest) in [("GET / HTTP/1.1\r\nHost: example.com\r\n", ""), ("GET /key", "GET /key")]
    {
        let mut gate = Gate::new(&[]);
        assert!(gate.pass(sent.as_bytes()).unwrap().is_empty());
        assert_eq!(gate.finish(), rest.as_bytes());
    }
}

fn request() -> impl Strategy<Value = String> {
    let content = prop_oneof!["[ -~\r\n]{1,40}", Just(FOREIGN.to_owned())];
    (vec(content, 0..3), any::<bool>()).prop_map(|(pieces, is_chunked)| {
        let head = "POST / HTTP/1.1\r\nHost: localhost\r\n";
        if !is_chunked {
            return format!(
                "{head}Content-Length: {}\r\n\r\n{}",
                pieces.concat().len(),
                pieces.concat()
            );
        }
        let chunks: String =
            pieces.iter().map(|it| format!("{:X};a\r\n{it}\r\n", it.len())).collect();
        format!("{head}Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\nSum: 1\r\n\r\n")
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

    #[test]
    fn good_requests_pass_and_a_foreign_one_after_them_does_not_however_they_are_split(
        requests in vec(request(), 0..4),
        lengths in vec(1..30usize, 0..80),
    ) {
        let good = requests.concat();
        prop_assert_eq!(through(&good, &lengths), (good.clone(), false));
        let (out, is_refused) = through(&format!("{good}{FOREIGN}{good}"), &lengths);
        prop_assert!(is_refused && "GET ".starts_with(out.strip_prefix(&good).unwrap()));
    }
}
