//! No request that the rules refuse reaches the origin, by any way of sending it.

use tokio::io::{AsyncReadExt, duplex};
use wire::audit::Reason;

use crate::multiplexed::answer;
use crate::rig::{API, GIT, OK, Peer, Rig, get, soon};

const RULES: &[&str] = &["GET /team/*", "POST /upload", "WEBSOCKET /socket", "* /any/*"];
const SWITCH: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";

fn ruled(rig: Rig) -> Rig {
    let rig = Rig { rules: Some(RULES), ..rig };
    rig.provision("sk-1");
    rig
}

fn request(line: &str, headers: &str) -> String {
    get(API, headers).replacen("GET /", line, 1)
}

#[tokio::test]
async fn a_refused_request_gets_nowhere_though_it_follows_or_hides_in_a_good_one() {
    let rig = ruled(Rig::new());
    let (good, hidden) = (request("GET /team/a?key=1", ""), request("DELETE /team/a", ""));
    let length = format!("Content-Length: {}\r\n", hidden.len());
    for (sent, reason, words) in [
        (
            hidden.clone(),
            Reason::NoRule,
            "DELETE request; the sandbox's `rules` for this host are: GET",
        ),
        (request("GET /team/a", SWITCH), Reason::NoRule, "this WEBSOCKET request"),
        (request("GET /team/%2e%2e/b", ""), Reason::Ambiguous, "dots"),
        (request(&format!("GET https://{API}/team/a"), ""), Reason::Ambiguous, "begin with"),
        (request("OPTIONS *", ""), Reason::Ambiguous, "begin with"),
        (request("POST /upload", "X-HTTP-Method: PUT\r\n"), Reason::Ambiguous, "a header"),
        (request("GET /team/a", &length) + &hidden, Reason::Ambiguous, "a body"),
        (request("get /any/a", &length) + &hidden, Reason::Ambiguous, "a body"),
        (request("GET /team/a", "Transfer-Encoding: chunked\r\n"), Reason::Ambiguous, "a body"),
    ] {
        let mut tunnel = rig.open(API).await;
        tunnel.client.send(&format!("{good}{sent}")).await;
        tunnel.origin.expect(&good).await;
        tunnel.down(OK).await;
        let refusal = tunnel.client.rest().await;
        assert!(refusal.starts_with("HTTP/1.1 403") && refusal.contains(words), "{refusal}");
        assert_eq!(tunnel.origin.rest().await, "");
        drop(tunnel.client.0.take());
        assert_eq!(tunnel.failure().await.subject(&API.parse().unwrap()).reason, reason);
        let allowed = Vec::from_iter(rig.recorded.lock().unwrap().drain(..).map(|it| it.rule));
        assert_eq!(allowed, [Some(RULES[0].to_owned()), None]);
    }
}

#[tokio::test]
async fn no_upgrade_leads_past_the_rules_but_a_websocket_that_one_names() {
    let rig = ruled(Rig::new());
    let mut tunnel = rig.open(API).await;
    tunnel.client.send(&request("GET /team/a", "Upgrade: h2c\r\n")).await;
    tunnel.origin.expect(&request("GET /team/a", "")).await;
    tunnel.down(OK).await;
    tunnel.up(&request("GET /socket", SWITCH)).await;
    tunnel.down("HTTP/1.1 200 No\r\nContent-Length: 0\r\n\r\n").await;
    tunnel.client.send(&request("DELETE /", "")).await;
    assert_eq!(tunnel.origin.rest().await, "");

    let mut tunnel = rig.open(API).await;
    tunnel.up(&request("GET /socket", SWITCH)).await;
    tunnel.down(&format!("HTTP/1.1 101 Yes\r\n{SWITCH}\r\n")).await;
    tunnel.up("frames").await;
}

#[tokio::test]
async fn a_websocket_rule_lets_no_request_through_that_would_lose_its_upgrade() {
    let rig = ruled(Rig::new());
    for offer in ["not-a-websocket", "h2c, websocket", "websocket\r\nUpgrade: websocket"] {
        let mut tunnel = rig.open(API).await;
        tunnel.client.send(&request("GET /socket", &format!("Upgrade: {offer}\r\n"))).await;
        assert!(soon(tunnel.origin.stream().read_u8()).await.is_err(), "{offer}");
        assert!(tunnel.client.rest().await.starts_with("HTTP/1.1 403"));
    }
}

#[tokio::test]
async fn a_refusal_is_recorded_though_the_client_never_takes_it() {
    let long = &*format!("GET /{}", "a".repeat(500)).leak();
    let rig = Rig { rules: Some(vec![long; 20].leak()), ..Rig::new() };
    rig.provision("sk-1");
    let mut tunnel = rig.open(API).await;
    tunnel.client.send(&request("DELETE /", "")).await;
    assert_eq!(tunnel.origin.rest().await, "");
    tunnel.served.abort();
    let reasons = Vec::from_iter(rig.recorded.lock().unwrap().iter().map(|it| it.reason));
    assert_eq!(reasons, [Reason::NoRule]);
}

#[tokio::test]
async fn each_stream_of_http_2_is_judged_and_recorded() {
    let rig = ruled(Rig::for_http2());
    let mut link = rig.multiplexed().await;
    let moved = [("x-rewrite-url", "/")];
    for (line, headers) in
        [("POST /team/a", &[][..]), ("GET /team/../b", &[]), ("GET /team/a", &moved)]
    {
        assert_eq!(answer(link.send(line, headers).await.0).await.unwrap().status, 403);
    }
    let _asked = link.send("POST /upload?key=1", &[]).await;
    assert_eq!(link.next().await.0.uri().path(), "/upload");
    let recorded = rig.recorded.lock().unwrap();
    let recorded = recorded.iter().map(|it| (it.reason, it.method.as_deref(), it.rule.as_deref()));
    let ambiguous = (Reason::Ambiguous, None, None);
    let (refused, allowed) =
        ((Reason::NoRule, Some("POST"), None), (Reason::Rule, None, Some(RULES[1])));
    assert_eq!(Vec::from_iter(recorded), [refused, ambiguous, ambiguous, allowed]);
}

#[tokio::test]
async fn new_rules_hold_at_once_and_name_the_hosts_whose_tunnels_must_end() {
    let mut rig = Rig::new();
    let mut tunnel = rig.open(API).await;
    rig.rules = Some(&[]);
    let install = || {
        rig.interceptor
            .install(rig.keyring("sk-1", &mut [("roots.pem".into(), String::new())].into()))
    };
    assert_eq!((install(), install()), (vec![API.parse().unwrap()], vec![]));
    tunnel.client.send(&get(API, "")).await;
    assert!(tunnel.client.rest().await.starts_with("HTTP/1.1 403"));
    rig.open(GIT).await.up(&get(GIT, "")).await;
}

#[tokio::test]
async fn a_rehearsal_gives_the_verdict_and_needs_no_origin() {
    let (rig, host) = (ruled(Rig::new()), API.parse().unwrap());
    for (line, status) in [("GET /team/a", "204"), ("GET /other", "403")] {
        let (client, end) = duplex(4096);
        let ask = async {
            let tls = rig.connector().connect(API.try_into().unwrap(), client).await.unwrap();
            let mut client = Peer(Some(tls.into()));
            client.send(&request(line, "")).await;
            client.rest().await
        };
        let (rehearsed, answer) = tokio::join!(rig.interceptor.rehearse(&host, end), ask);
        assert!(rehearsed.is_ok() && answer[9..].starts_with(status), "{answer}");
    }
}
