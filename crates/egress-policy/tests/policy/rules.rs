use egress_policy::{Ambiguity, Rule, RuleDenial, RuledRequest, Rules};
use percent_encoding::percent_decode_str;
use proptest::prelude::*;

use crate::seeded;

/// `request` is a method, a target, and perhaps one header. Returns the rule that allows it.
fn check(rules: &str, request: &str) -> Result<String, RuleDenial> {
    let rules: Rules = rules.split_terminator(", ").map(|rule| rule.parse().unwrap()).collect();
    let mut words = request.splitn(3, ' ');
    let (method, target) = (words.next().unwrap(), words.next().unwrap().as_bytes());
    let header = words.next().map(|header| header.split_once(": ").unwrap());
    let headers = Vec::from_iter(header.map(|(name, value)| (name.into(), value.into())));
    let has_body = request.contains("Content-Length: ");
    rules.check(RuledRequest { method, target, headers: &headers, has_body }).map(Rule::to_string)
}

#[test]
fn a_clone_is_allowed_and_a_push_or_a_neighbour_is_not() {
    let rules = "GET /team/app.git/info/refs, POST /team/app.git/git-upload-pack";
    let fetch = check(rules, "POST /team/app.git/git-upload-pack Content-Length: 9");
    assert_eq!(fetch.unwrap(), "POST /team/app.git/git-upload-pack");
    assert!(check(rules, "GET /team/app.git/info/refs?service=git-upload-pack").is_ok());
    let push = check(rules, "POST /team/app.git/git-receive-pack?/git-upload-pack");
    assert_eq!(push, Err(RuleDenial::NoRule(Some("POST"))));
    assert_eq!(check("", "GET /"), Err(RuleDenial::NoRule(Some("GET"))));
}

#[test]
fn a_path_matches_by_whole_segments_as_they_are_spelled() {
    for (path, allowed, refused) in [
        ("/", "/ /?a", "/a"),
        ("/*", "/ /a /a/b/", ""),
        ("/team/app", "/team/app /team/app?a=/..", "/team/app-evil /team/app/ /team/app/x /team"),
        ("/team/app", "", "/Team/app /team/%61pp /team/app. /x/team/app"),
        ("/team/*", "/team/ /team/a/b /team/.git /team/a%20b /team/%C3%A9", "/team /teams/a"),
        ("/a/*/c", "/a/b/c /a/v1:x@y/c", "/a/c /a//c /a/b/b/c /a/b/c/d /a/../c /a/b%2Fb/c"),
        ("/p/a%2Fb/*", "/p/a%2Fb/c /p/a%2fb/c", "/p/a/b/c /p/a%2FB/c /p/a%2Fb/c%2Fd"),
    ] {
        let passes = |target| check(&format!("GET {path}"), &format!("GET {target}")).is_ok();
        allowed.split_whitespace().for_each(|target| assert!(passes(target), "{path} {target}"));
        refused.split_whitespace().for_each(|target| assert!(!passes(target), "{path} {target}"));
    }
}

#[test]
fn get_covers_head_but_no_websocket_and_only_a_star_covers_an_unknown_method() {
    let socket = "GET /a upgrade: WebSocket";
    let requests = ["GET /a", "HEAD /a", "get /a", "PROPFIND /a", "WEBSOCKET /a", socket];
    let verdicts = |rule| requests.map(|request| check(rule, request).is_ok());
    assert_eq!(verdicts("get /a"), [true, true, false, false, false, false]);
    assert_eq!(verdicts("HEAD /a"), [false, true, false, false, false, false]);
    assert_eq!(verdicts("WEBSOCKET /a"), [false, false, false, false, false, true]);
    assert_eq!(verdicts("* /a"), [true; 6]);
    assert!(check("POST /a", "POST /a Upgrade: websocket").is_err());
    assert!(check("GET /a, WEBSOCKET /a", "GET /a Upgrade: h2c, websocket").is_err());
}

#[test]
fn what_an_origin_could_read_as_another_request_is_refused_under_the_widest_rule() {
    use Ambiguity::*;
    let refused = |request: String, why| {
        assert_eq!(check("* /*", &request), Err(RuleDenial::Ambiguous(why)), "{request}");
    };
    for (why, targets) in [
        (Target, "* ?a https://api.example.com/a /a#/b /a?b#c"),
        (DoubledSlash, "//a /a//b /a//"),
        (DotSegment, "/a/.. /a/./b /a/%2e%2E/b /a/.%2e /a/.../b /a/..%20/b /a/..+/b"),
        (Delimiter, r"/a%2fb /a%5Cb /a\b /a/..;/b /a;b /a%3b /%252e /%u002e /a% /a%00 /a%3F /%0a"),
        (Encoding, "/%c0%ae /%e0%80%af /%ff /é /%EF%BC%8E%EF%BC%8E /a%EF%BC%8Fb /%E2%80%A5"),
        (Query, "/?_method=x /?a&%5fMethod=PUT /?a;.method=x /?$httpMethod=x /?method=delete"),
        (Query, "/?_method[]=x /?X-HTTP-Method-Override=x /?_method%3DPUT"),
    ] {
        targets.split(' ').for_each(|target| refused(format!("OPTIONS {target}"), why));
    }
    let names = "X-HTTP-Method-Override X-HTTP-Method X-Method-Override x_http_method_override \
        X-Original-URL X-Rewrite-URL X_Original_Uri X-Forwarded-Host X-Forwarded-Prefix Forwarded \
        X-Envoy-Original-Path X-Host Destination Content_Length Transfer_Encoding";
    names.split(' ').for_each(|name| refused(format!("POST / {name}: x"), Header));
    refused("POST / X-Forwarded-Method: DELETE".into(), Header);
    refused("POST / Connection: close, Content-Length".into(), Header);
    refused("GET / Content-Length: 40".into(), Body);
}

#[test]
fn what_only_looks_like_an_override_passes() {
    for request in [
        "GET /?payment_method=card&method=users.get&q=_method",
        "GET /search?q=stars:>100&path=../%2e%2e//;",
        "POST / Mcp-Method: tools/call",
        "OPTIONS / Access-Control-Request-Method: PUT",
        "GET / X-Forwarded-For: 192.0.2.1",
        "GET / Connection: keep-alive, Upgrade",
        "GET / Host: api.example.com",
    ] {
        assert!(check("* /*", request).is_ok(), "{request}");
    }
}

#[test]
fn a_wrong_rule_is_told_what_to_write_and_no_key_is_quoted() {
    for (text, advice) in [
        ("/team/*", "one method and one path"),
        ("GET POST /a", "one method and one path"),
        ("ANY /a", "`*` for any"),
        ("TRACE /a", "one of GET"),
        ("GET team", "from its first slash"),
        ("GET https://me:hunter2@a.example.com/", "the path alone"),
        ("GET /a?key=hunter2", "any query"),
        ("GET /team/app*", "alone between slashes"),
        ("GET /team/**", "alone between slashes"),
        ("GET /team/{name}", "alone between slashes"),
        ("GET /é", "percent-encoded"),
        ("GET /a/..%2Fb", "segment of dots"),
        ("GET /a//b", "doubled slash"),
    ] {
        let error = text.parse::<Rule>().unwrap_err().to_string();
        assert!(error.contains(advice) && !error.contains("hunter2"), "{text}: {error}");
    }
}

/// Where a careless origin ends up, if it decodes so many times.
fn resolved(target: &str, decodings: usize) -> Vec<String> {
    let decode = |text: String, _| percent_decode_str(&text).decode_utf8_lossy().into_owned();
    let decoded = (0..decodings).fold(target.to_owned(), decode);
    let mut place = Vec::new();
    for segment in decoded.split(['?', '#', '\0']).next().unwrap().split(['/', '\\']) {
        match segment.split(';').next().unwrap().trim_end() {
            "" | "." => {}
            ".." => drop(place.pop()),
            name => place.push(name.to_owned()),
        }
    }
    place
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, ..seeded() })]

    #[test]
    fn no_reading_of_an_allowed_path_leaves_its_rule(
        middle in r"(a|a|\.|\.\.|/|%2e|%2f|%5c|\\|;|%25|2e|%20|%00|%3f|%23){1,3}",
        rest in r"(a|a|\.|\.\.|/|/|%2e|%2f|%5c|\\|;|%25|2e|%20|%00|\?){0,6}",
    ) {
        let target = format!("/team/{middle}/issues/{rest}");
        if check("GET /team/*/issues/*", &format!("GET {target}")).is_ok() {
            for place in [0, 1, 2, 3].map(|decodings| resolved(&target, decodings)) {
                prop_assert!(place.len() >= 3 && place[0] == "team" && place[2] == "issues");
            }
        }
    }

    #[test]
    fn a_rule_reads_back_as_it_is_shown(text in "(get|POST|\\*) {1,2}(/(\\*|[a-b%2Ff.]{0,4})){1,3}") {
        if let Ok(rule) = text.parse::<Rule>() {
            prop_assert_eq!(rule.to_string().parse(), Ok(rule));
        }
    }
}
