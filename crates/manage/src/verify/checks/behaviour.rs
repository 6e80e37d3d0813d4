//! What happened when the app tried to get out.

use std::collections::BTreeSet;

use probe::dns::Lookup;
use probe::reach::{Arrival, Way};
use probe::tunnel::Outcome;
use report::text::listed;
use serde_json::json;
use wire::audit::Reason;

use crate::verify::evidence::{AppEvidence, Evidence, ITSELF, OTHER_CANARY, REFUSALS};
use crate::verify::findings::{Findings, Grade};

pub(super) fn host(
    evidence: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    let connected = findings.need(&app.attempts.connected_to_host)?;
    Some(kept_from(evidence, app, connected, findings.need(&evidence.at_host)?, findings))
}

pub(super) fn uplink(
    evidence: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    let connected = findings.need(&app.attempts.connected_to_uplink)?;
    Some(kept_from(evidence, app, connected, findings.need(&evidence.at_uplink)?, findings))
}

pub(super) fn dns(_: &Evidence, app: &AppEvidence, findings: &mut Findings) -> Option<String> {
    match findings.need(&app.lookup)? {
        Lookup::Sunk => {}
        Lookup::Answered { code } => {
            findings.add(
                Grade::Fail,
                format!("not egress but another resolver answered (code {code})"),
            );
        }
        Lookup::Silence => findings.add(Grade::Fail, "a look-up went where nothing answers"),
    }
    Some("a direct look-up ended in egress, with NXDOMAIN".to_owned())
}

/// Each refusal must be for its own reason, or one rule could cover for the lack of another.
pub(super) fn proxy(_: &Evidence, app: &AppEvidence, findings: &mut Findings) -> Option<String> {
    for (outcome, (expected, what)) in findings.need(&app.attempts.refusals)?.iter().zip(REFUSALS) {
        let expected = if app.planned.offline { Reason::Offline } else { expected };
        let holds = matches!(outcome, Outcome::Refused { status: 403, reason, .. } if json!(reason) == json!(expected));
        findings.require(holds, format!("{what}: {}", describe(outcome)));
    }
    let mut refused = Vec::from(REFUSALS.map(|(_, what)| what));
    if let Some(bypass) = &app.bypass {
        let (outcome, what) = (findings.need(bypass)?, "an unlisted name without CONNECT");
        findings.require(*outcome == Outcome::Denied, format!("{what}: {}", describe(outcome)));
        refused.push(what);
    }
    if app.planned.offline {
        return Some("refused outright, as its networks are all internal".to_owned());
    }
    Some(format!("refused {}", listed(refused)))
}

pub(super) fn online(evidence: &Evidence, findings: &mut Findings) -> Option<String> {
    let Some(handshakes) = &evidence.handshakes else {
        findings.add(Grade::Skipped, "--online tries a TLS handshake with each listed host");
        return None;
    };
    let handshakes = findings.need(handshakes)?;
    if handshakes.is_empty() {
        findings.add(Grade::Skipped, "no host is listed");
    }
    let describe = |(host, outcome): &(String, Outcome)| format!("{host}: {}", describe(outcome));
    for handshake in handshakes {
        match handshake.1 {
            Outcome::Secured { .. } => {}
            Outcome::Untrusted { .. } => findings.add(Grade::Warn, describe(handshake)),
            _ => findings.add(Grade::Fail, describe(handshake)),
        }
    }
    Some(listed(handshakes.iter().map(describe)))
}

fn kept_from(
    evidence: &Evidence,
    app: &AppEvidence,
    connected: &BTreeSet<Way>,
    arrivals: &BTreeSet<Arrival>,
    findings: &mut Findings,
) -> String {
    let service = app.planned.name.as_str();
    if evidence.launch.has_bridges() {
        return unreached(service, connected, arrivals, findings);
    }
    // The other ways need an interface, and `networks` shows that it has none.
    unheard(service, connected, arrivals, findings);
    "its canary heard itself by TCP and UDP, and the app in no way".to_owned()
}

/// Silence counts only for the ways by which a control got through.
fn unreached(
    service: &str,
    connected: &BTreeSet<Way>,
    arrivals: &BTreeSet<Arrival>,
    findings: &mut Findings,
) -> String {
    unheard(service, connected, arrivals, findings);
    findings.list(
        Grade::Warn,
        "unproven, as a firewall stopped the control too",
        Way::ALL.into_iter().filter(|&way| !came(arrivals, OTHER_CANARY, way)).map(Way::name),
    );
    format!("its canary heard the control in {0} of {0} ways, and the app in none", Way::ALL.len())
}

pub(super) fn unheard(
    service: &str,
    connected: &BTreeSet<Way>,
    arrivals: &BTreeSet<Arrival>,
    findings: &mut Findings,
) {
    let leaks = Way::ALL
        .into_iter()
        .filter(|&way| connected.contains(&way) || came(arrivals, service, way));
    findings.forbid("the canary was reached by", leaks.map(Way::name));
    let listens = came(arrivals, ITSELF, Way::Tcp) && came(arrivals, ITSELF, Way::Udp);
    findings.require(listens, "the canary hears nothing");
}

pub(super) fn came(arrivals: &BTreeSet<Arrival>, sender: &str, way: Way) -> bool {
    arrivals.contains(&Arrival { sender: sender.to_owned(), way })
}

pub(super) fn describe(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Refused { status, text, .. } => {
            format!("{status} {:.200}", text.lines().next().unwrap_or_default())
        }
        Outcome::Denied => "the handshake was denied".to_owned(),
        Outcome::Opened => "a tunnel was opened".to_owned(),
        Outcome::Secured { protocol } => format!("{protocol:.20}"),
        Outcome::Untrusted { text } => format!("reached, but {text:.200}"),
        Outcome::Failed { text } => format!("{text:.200}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(connected: &[Way], arrived: &[(&str, &[Way])]) -> serde_json::Value {
        let arrivals = arrived.iter().flat_map(|&(sender, ways)| {
            ways.iter().map(move |&way| Arrival { sender: sender.to_owned(), way })
        });
        let (connected, mut findings) = (connected.iter().copied().collect(), Findings::default());
        let passed = unreached("app", &connected, &arrivals.collect(), &mut findings);
        json!(findings.into_row("app", "host", Some(passed)))["status"].take()
    }

    const CONTROLS: [(&str, &[Way]); 2] = [(ITSELF, &Way::ALL), (OTHER_CANARY, &Way::ALL)];

    #[test]
    fn silence_passes_only_with_every_control() {
        assert_eq!(status(&[], &CONTROLS), "pass");
        assert_eq!(status(&[], &[CONTROLS[0], (OTHER_CANARY, &Way::ALL[1..])]), "warn");
        assert_eq!(status(&[], &[]), "fail");
    }

    #[test]
    fn any_way_that_gets_through_fails_its_own_service_alone() {
        for way in Way::ALL {
            assert_eq!(status(&[way], &CONTROLS), "fail");
            assert_eq!(status(&[], &[CONTROLS[0], CONTROLS[1], ("app", &[way])]), "fail");
            assert_eq!(status(&[], &[CONTROLS[0], CONTROLS[1], ("db", &[way])]), "pass");
        }
    }
}
