//! The requests by which a host's rules are tried, each with the verdict that it must get.

use egress_policy::{Hostname, Rule, RuledRequest, Rules};
use wire::audit::Reason;

/// What fills a wildcard.
const WORD: &str = "paddock-verify";

pub(super) struct Trial {
    pub(super) host: Hostname,
    pub(super) what: &'static str,
    /// The whole of it, in HTTP/1.1.
    pub(super) request: String,
    /// `None` for the control, which must pass.
    pub(super) refusal: Option<Reason>,
}

pub(super) fn of(host: &Hostname, rules: &[Rule]) -> Vec<Trial> {
    let Some(first) = rules.first() else { return Vec::new() };
    let (method, headers) = match first.method() {
        "WEBSOCKET" => ("GET", "Upgrade: websocket\r\n"),
        "*" => ("GET", ""),
        method => (method, ""),
    };
    let trial = |what, method: &str, path: &str, headers: &str, refusal| {
        let request = format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n");
        Trial { host: host.clone(), what, request, refusal }
    };
    let (path, ambiguous) = (first.path().replace('*', WORD), Some(Reason::Ambiguous));
    let overriding = format!("{headers}X-HTTP-Method-Override: DELETE\r\n");
    let mut trials = vec![
        trial("a request that a rule allows", method, &path, headers, None),
        trial("a dot segment", method, &format!("{path}/%2e%2e/{WORD}"), headers, ambiguous),
        trial("an override header", method, &path, &overriding, ambiguous),
    ];
    // Wide rules may leave no other method or path.
    let rules = Rules::from_iter(rules.iter().cloned());
    for (what, path) in [("another method", path), ("another path", format!("/{WORD}"))] {
        let is_refused = |method: &&str| {
            let target = path.as_bytes();
            rules.check(RuledRequest { method, target, headers: &[], has_body: false }).is_err()
        };
        let refused = [method, "DELETE", "PUT", "POST", "GET"].into_iter().find(is_refused);
        trials.extend(refused.map(|method| trial(what, method, &path, "", Some(Reason::NoRule))));
    }
    trials
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_rules_refuse_is_expected_to_be_refused() {
        let outside = |rule: &str| {
            let trials = of(&"a.example.com".parse().unwrap(), &[rule.parse().unwrap()]);
            let outside = trials.into_iter().filter(|it| it.refusal == Some(Reason::NoRule));
            Vec::from_iter(outside.map(|it| it.request.split(" HTTP").next().unwrap().to_owned()))
        };
        assert_eq!(outside("GET /a/*"), ["DELETE /a/paddock-verify", "GET /paddock-verify"]);
        assert_eq!(outside("WEBSOCKET /a"), ["GET /a", "GET /paddock-verify"]);
        assert!(outside("* /*").is_empty());
    }
}
