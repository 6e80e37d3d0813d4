mod answers;
mod grpc;
mod http2;
mod multiplexed;
mod rig;
mod rules;
mod websocket;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use egress_intercept::{InterceptError, MAX_CONNECTIONS};
use rig::{API, GIT, OK, Rig, get, soon};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

#[tokio::test]
async fn only_credentials_are_filled_and_the_rest_passes_byte_for_byte() {
    let request = |key: &str| {
        format!(
            "POST /$api?k=$api HTTP/1.1\r\nHost: {API}\r\nX-API-key: {key}\r\n\
             Cookie: a={key}; b={key}\r\nUser-Agent: $api\r\nContent-Length: 5\r\n\r\n$api"
        )
    };
    let mut tunnel = Rig::new().open(API).await;
    for _ in 0..3 {
        tunnel.client.send(&request("$api")).await;
        tunnel.origin.expect(&request("sk-1")).await;
        tunnel.down(OK).await;
    }
    drop(tunnel.client);
    assert_eq!(tunnel.origin.rest().await, "");
    soon(tunnel.served).await.unwrap().unwrap();
}

#[tokio::test]
async fn any_url_passes_byte_for_byte() {
    let every_byte: Vec<u8> = (b'!'..=u8::MAX).filter(|&byte| byte != 0x7f).collect();
    let mut tunnel = Rig::new().open(API).await;
    for target in [
        b"/search?q=stars:>100".to_vec(),
        br#"/?f={"a":1}"#.to_vec(),
        b"/<a>/`b`/%zz/../#c".to_vec(),
        [b"/", &every_byte[..], b"?", &every_byte].concat(),
        format!("/?q={}", "long".repeat(15_000)).into_bytes(),
    ] {
        let host = format!(" HTTP/1.1\r\nHost: {API}\r\n\r\n");
        let request = [b"GET ", &target[..], host.as_bytes()].concat();
        tokio::join!(tunnel.client.send(&request), tunnel.origin.expect(&request));
        tunnel.down(OK).await;
    }
}

#[tokio::test]
async fn requests_that_are_sent_together_are_each_checked_and_filled() {
    let mut tunnel = Rig::new().open(API).await;
    let head = get(API, "").replace("GET", "HEAD");
    tunnel.client.send(&format!("{head}{}{}", get(API, "A: $api\r\n"), get(GIT, ""))).await;
    tunnel.origin.expect(&head).await;
    tunnel.down("HTTP/1.1 200 OK\r\nContent-Length: 900\r\n\r\n").await;
    tunnel.origin.expect(&get(API, "A: sk-1\r\n")).await;
    tunnel.down(OK).await;
    assert!(tunnel.client.rest().await.starts_with("HTTP/1.1 421"));
    assert_eq!(tunnel.origin.rest().await, "");
}

#[tokio::test]
async fn an_answer_that_comes_before_the_whole_request_leaves_the_connection_in_step() {
    let mut tunnel = Rig::new().open(API).await;
    let looks_like_a_request = get(API, "A: $api\r\n");
    tunnel.up(&get(API, &format!("Content-Length: {}\r\n", looks_like_a_request.len()))).await;
    tunnel.down(OK).await;
    tunnel.up(&looks_like_a_request).await;
    tunnel.up(&get(API, "")).await;
    tunnel.down(OK).await;
}

#[tokio::test]
async fn a_key_goes_only_to_its_own_hosts() {
    let rig = Rig::new();
    let mut tunnel = rig.open(GIT).await;
    tunnel.client.send(&get(GIT, "A: $api\r\nB: $git\r\n")).await;
    tunnel.origin.expect(&get(GIT, "A: $api\r\nB: ghp\r\n")).await;
    for other in ["example.com", "x.api.example.com"] {
        assert!(!rig.interceptor.intercepts(&other.parse().unwrap()));
    }
}

#[tokio::test]
async fn the_client_gets_the_version_that_the_origin_chooses_from_its_offer() {
    let (both, old, new): (&[_], &[_], &[_]) = (&["h2", "http/1.1"], &["http/1.1"], &["h2"]);
    for (client, origin, agreed) in [
        (both, both, Some("h2")),
        (both, new, Some("h2")),
        (new, both, Some("h2")),
        (both, old, Some("http/1.1")),
        (both, &[], Some("http/1.1")),
        (old, both, Some("http/1.1")),
        (&[], both, None),
    ] {
        let rig = Rig { client_offers: client, origin_offers: origin, ..Rig::new() };
        let mut tunnel = rig.open(API).await;
        assert_eq!(tunnel.client.stream().get_ref().1.alpn_protocol(), agreed.map(str::as_bytes));
        if agreed == Some("h2") {
            tunnel.up("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await;
        } else {
            tunnel.up(&get(API, "")).await;
        }
    }
}

#[test]
fn the_instances_ca_comes_first_in_a_bundle_and_other_files_stay_as_they_are() {
    let rig = Rig::new();
    let mut files = ["a.pem", "wgetrc"].map(|name| (name.to_owned(), "OTHER\n".to_owned())).into();
    rig.keyring("sk-1", &mut files);
    assert!(files["a.pem"].starts_with("-----BEGIN") && files["a.pem"].ends_with("-\nOTHER\n"));
    assert_eq!(files["wgetrc"], "OTHER\n");
}

#[tokio::test]
async fn a_refused_request_sends_nothing_to_the_origin_even_after_a_good_one() {
    let rig = Rig::new();
    let host = format!("Host: {API}\r\n");
    for (request, status) in [
        (get(GIT, "A: $api\r\n"), "421"),
        (get(API, &format!("Host: {GIT}\r\n")), "421"),
        (get(&format!("{API}:8443"), ""), "421"),
        (format!("GET https://{GIT}/ HTTP/1.1\r\n{host}\r\n"), "421"),
        ("GET / HTTP/1.1\r\nA: $api\r\n\r\n".to_owned(), "421"),
        (format!("TRACE / HTTP/1.1\r\n{host}A: $api\r\n\r\n"), "405"),
        (format!("CONNECT {API}:443 HTTP/1.1\r\n{host}\r\n"), "405"),
        (get(API, "Transfer-Encoding: gzip, chunked\r\n"), "400"),
        (get(API, "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n"), "400"),
        (get(API, "Content-Length: 1\r\nContent-Length: 2\r\n"), "400"),
        (get(API, "A: b\r\n Host: folded\r\n"), "400"),
        (get(API, &format!("A: {}\r\n", "a".repeat(200_000))), "431"),
        (format!("GET /{} HTTP/1.1\r\n{host}\r\n", "a".repeat(200_000)), "414"),
        (format!("GET /a\rb HTTP/1.1\r\n{host}\r\n"), "400"),
        (format!("GET /a b HTTP/1.1\r\n{host}\r\n"), "400"),
        (get(API, "Content-Length: +1\r\n"), "400"),
        (get(API, "Transfer-Encoding: chunked\r\n") + "1\r\nab\r\n", "400"),
    ] {
        let mut tunnel = rig.open(API).await;
        tunnel.up(&get(API, "")).await;
        tunnel.down(OK).await;
        let _ = soon(tunnel.client.stream().write_all(request.as_bytes())).await;
        let answer = tunnel.client.rest().await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{request:.80}: {answer}");
        assert!(answer.contains("\r\n\r\negress: "), "{answer}");
        assert_eq!(tunnel.origin.rest().await, "");
        assert!(tunnel.failure().await.is_refusal());
    }
}

#[tokio::test]
async fn a_body_reaches_the_origin_with_one_framing() {
    let rig = Rig::new();
    let (length, chunked) = ("Content-Length: 90\r\n", "Transfer-Encoding: chunked\r\n");
    for both in [format!("{length}{chunked}"), format!("{chunked}{length}")] {
        let mut tunnel = rig.open(API).await;
        tunnel.client.send(&(get(API, &both) + "1;x=y\r\na\r\n0\r\n\r\n")).await;
        tunnel.origin.expect(&(get(API, chunked) + "1\r\na\r\n0\r\n\r\n")).await;
    }
}

#[tokio::test]
async fn an_origin_that_cannot_prove_its_name_gets_no_key() {
    let mut unknown_root = Rig::new();
    unknown_root.extra_ca = None;
    let mut other_name = Rig::new();
    other_name.origin = rcgen::generate_simple_self_signed([GIT.into()]).unwrap();
    other_name.extra_ca = Some(other_name.origin.cert.pem());

    for rig in [unknown_root, other_name] {
        rig.provision("sk-1");
        let mut tunnel = rig.open(API).await;
        assert!(tunnel.origin.0.is_none());
        tunnel.client.send(&get(API, "A: $api\r\n")).await;
        let answer = tunnel.client.rest().await;
        assert!(answer.starts_with("HTTP/1.1 502") && answer.contains("certificate"), "{answer}");
        assert!(matches!(tunnel.failure().await, InterceptError::OriginTls(_)));
    }
}

#[tokio::test]
async fn every_piece_of_a_stream_arrives_before_the_next_is_sent() {
    let mut tunnel = Rig::new().open(API).await;
    tunnel
        .up(&format!("PUT / HTTP/1.1\r\nHost: {API}\r\nTransfer-Encoding: chunked\r\n\r\n"))
        .await;
    tunnel.down("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").await;
    for piece in ["1\r\na\r\n", "2\r\nbc\r\n", "0\r\n\r\n"] {
        tunnel.up(piece).await;
        tunnel.down(piece).await;
    }
}

#[tokio::test]
async fn an_upload_moves_only_as_fast_as_the_origin_reads() {
    let mut tunnel = Rig::new().open(API).await;
    let body = "x".repeat(4 << 20);
    tunnel.up(&get(API, &format!("Content-Length: {}\r\n", body.len()))).await;

    let mut accepted = 0;
    for _ in 0..10_000 {
        tokio::select! {
            biased;
            count = tunnel.client.stream().write(&body.as_bytes()[accepted..]) => {
                accepted += count.unwrap();
            }
            () = tokio::task::yield_now() => {}
        }
    }
    assert!(accepted < 512 << 10, "{accepted} bytes were buffered");
    tokio::join!(tunnel.client.send(&body[accepted..]), tunnel.origin.expect(&body));
    tunnel.down(OK).await;
}

#[tokio::test]
async fn a_client_that_waits_for_leave_to_send_its_body_gets_it() {
    let mut tunnel = Rig::new().open(API).await;
    tunnel.up(&get(API, "Expect: 100-continue\r\nContent-Length: 1\r\n")).await;
    tunnel.down("HTTP/1.1 100 Continue\r\n\r\n").await;
    tunnel.up("a").await;
    tunnel.down(OK).await;
}

#[tokio::test]
async fn the_client_sees_the_origin_hang_up_as_it_would_directly() {
    let rig = Rig::new();
    for last_words in [
        "",
        OK,
        "HTTP/1.0 200 OK\r\n\r\nuntil the end",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ncut\r\n",
        "HTTP/1.1 200 OK\r\nContent-Type: image/png\r\nContent-Length: 900000\r\n\r\ncut",
    ] {
        let mut tunnel = rig.open(API).await;
        tunnel.up(&get(API, "")).await;
        tunnel.down(last_words).await;
        drop(tunnel.origin);
        assert_eq!(tunnel.client.rest().await, "", "{last_words}");
        soon(tunnel.served).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn what_the_origin_says_as_it_hangs_up_still_arrives() {
    let rig = Rig::new();
    for (last_words, ending) in [
        (OK, "\r\n\r\nok"),
        ("HTTP/1.0 200 OK\r\n\r\nall of it", "\r\n\r\nall of it"),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ncut\r\n", "cut\r\n"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", "cut\r\n"),
        ("HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\ncut", "Content-Length: 9\r\n\r\ncut"),
    ] {
        let mut tunnel = rig.open(API).await;
        tunnel.up(&get(API, "")).await;
        tunnel.origin.send(last_words).await;
        drop(tunnel.origin);
        let answer = tunnel.client.rest().await;
        assert!(answer.ends_with(ending), "{answer:?}");
    }
}

#[tokio::test]
async fn a_client_that_leaves_a_silent_stream_frees_the_origin() {
    let mut tunnel = Rig::new().open(API).await;
    tunnel.up(&get(API, "")).await;
    tunnel.down("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").await;
    drop(tunnel.client);
    assert_eq!(tunnel.origin.rest().await, "");
}

#[tokio::test]
async fn an_open_connection_uses_a_changed_key() {
    let rig = Rig::new();
    let mut tunnel = rig.open(API).await;
    for key in ["sk-2", "sk-3"] {
        rig.provision(key);
        tunnel.client.send(&get(API, "A: $api\r\n")).await;
        tunnel.origin.expect(&get(API, &format!("A: {key}\r\n"))).await;
        tunnel.down(OK).await;
    }
}

#[tokio::test]
async fn the_ca_outlives_a_restart_of_egress_but_not_a_stop() {
    let mut rig = Rig::new();
    let key_file = rig.state.path().join("authority.key");
    assert_eq!(fs::metadata(key_file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!rig.bundle.contains("PRIVATE"));

    rig.interceptor = Arc::default();
    assert!(matches!(rig.open(API).await.failure().await, InterceptError::NoKeys));
    rig.provision("sk-1");
    rig.open(API).await.up(&get(API, "")).await;

    rig.control = TempDir::new().unwrap();
    rig.provision("sk-1");
    assert!(matches!(rig.open(API).await.failure().await, InterceptError::ClientTls(_)));
}

#[tokio::test]
async fn connections_past_the_limit_are_refused_until_one_ends() {
    let rig = Rig::new();
    let mut held = Vec::new();
    for _ in 0..MAX_CONNECTIONS {
        held.push(rig.open(API).await);
    }
    assert!(matches!(rig.open(API).await.failure().await, InterceptError::Busy));

    let mut cancelled = held.pop().unwrap();
    cancelled.served.abort();
    assert_eq!(cancelled.origin.rest().await, "");
    rig.open(API).await.up(&get(API, "")).await;
}
