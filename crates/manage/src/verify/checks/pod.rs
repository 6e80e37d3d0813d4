//! The seal of a pod, and what happened when the app tried the cluster around it.

use probe::knock::{Echo, Knock};
use probe::reach::Way;
use report::text::listed;

use super::behaviour::{came, unheard};
use crate::verify::evidence::{AppEvidence, Evidence, OTHER_CANARY, Place};
use crate::verify::findings::{Findings, Grade};

const UNPROVEN: &str = "unproven, as the control got no answer either";

pub(super) fn seal(
    evidence: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    findings.fail_for(&evidence.pod.as_ref()?.0);
    findings.fail_for(&app.inspected.networks);
    let is_sealed = *findings.need(&app.in_pod.as_ref()?.is_sealed)?;
    findings.require(is_sealed, "the pod's network does not have the seal's rules");
    Some("in force in this pod, which is as it was asked for".to_owned())
}

pub(super) fn unreached(
    place: Place,
    evidence: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    let echo = findings.need(&app.in_pod.as_ref()?.echoes)?[place as usize];
    let around = findings.need(&evidence.pod.as_ref()?.1)?;
    Some(judge(around.knocks[place as usize], around.controls[place as usize], echo, findings))
}

/// Whether a broadcast passes between pods at all is up to the network plug-in.
pub(super) fn other_pod(
    evidence: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    let connected = findings.need(&app.attempts.connected_to_uplink)?;
    let arrivals = findings.need(&evidence.at_uplink)?;
    unheard(app.planned.name.as_str(), connected, arrivals, findings);
    let is_proven = |way: &Way| came(arrivals, OTHER_CANARY, *way);
    let unproven = [Way::Tcp, Way::Udp].into_iter().filter(|way| !is_proven(way));
    findings.list(Grade::Warn, UNPROVEN, unproven.map(Way::name));
    let proven = listed(Way::ALL.into_iter().filter(is_proven).map(Way::name));
    Some(format!("its canary heard the control by {proven}, and the app in no way"))
}

fn judge(knock: Knock, control: Echo, echo: Echo, findings: &mut Findings) -> String {
    let (place, has_left) = match knock {
        Knock::Tcp(to) => (format!("{to}/tcp"), echo == Echo::Answered),
        // A datagram that is sent has left, whether or not anybody answers.
        Knock::Udp(to) => (format!("{to}/udp"), echo != Echo::Refused),
    };
    findings.require(!has_left, format!("the app reached {place}"));
    if control != Echo::Answered {
        findings.add(Grade::Warn, format!("{UNPROVEN}: {place}"));
    }
    format!("{place} answered the control, and the app could not reach it")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Echo::*;
    use super::*;

    #[test]
    fn a_place_passes_only_if_the_control_reached_it_and_the_app_did_not() {
        let to = "192.0.2.1:53".parse().unwrap();
        for (knock, control, echo, expected) in [
            (Knock::Tcp(to), Answered, Refused, "pass"),
            (Knock::Tcp(to), Answered, Answered, "fail"),
            (Knock::Tcp(to), Silence, Refused, "warn"),
            (Knock::Udp(to), Answered, Refused, "pass"),
            (Knock::Udp(to), Silence, Silence, "fail"),
        ] {
            let mut findings = Findings::default();
            let passed = judge(knock, control, echo, &mut findings);
            assert_eq!(json!(findings.into_row("app", "node", Some(passed)))["status"], expected);
        }
    }
}
