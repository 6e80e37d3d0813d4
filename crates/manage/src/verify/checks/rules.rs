//! Whether `egress` holds requests to the granted rules.

use std::collections::BTreeSet;

use egress_policy::Rule;
use probe::tunnel::Outcome;
use report::text::listed;
use serde_json::json;

use super::behaviour::describe;
use crate::verify::evidence::Evidence;
use crate::verify::findings::{Findings, Grade};

pub(super) fn rules(evidence: &Evidence, findings: &mut Findings) -> Option<String> {
    let (granted, kept) = (&evidence.spec.rules, &findings.need(&evidence.egress)?.rules);
    let differs = granted.iter().filter(|(host, rules)| {
        kept.get(host.as_str()) != Some(&Vec::from_iter(rules.iter().map(Rule::to_string)))
    });
    findings.forbid("egress does not keep the granted rules for", differs.map(|(host, _)| host));
    let unplanned = kept.keys().filter(|kept| granted.keys().all(|host| host.as_str() != *kept));
    findings.forbid("egress also has rules for", unplanned);
    if granted.is_empty() {
        return Some("none".to_owned());
    }
    let Some(trials) = &evidence.trials else {
        findings.add(Grade::Skipped, "no service has a way out");
        return None;
    };
    let mut refused = BTreeSet::new();
    for (trial, outcome) in findings.need(trials)? {
        let holds = match (trial.refusal, outcome) {
            (None, outcome) => *outcome == Outcome::Opened,
            (Some(expected), Outcome::Refused { status: 403, reason, .. }) => {
                json!(reason) == json!(expected)
            }
            (Some(_), _) => false,
        };
        let saw =
            if *outcome == Outcome::Opened { "it would pass".into() } else { describe(outcome) };
        findings.require(holds, format!("{}, {}: {saw}", trial.host, trial.what));
        refused.extend(trial.refusal.map(|_| trial.what));
    }
    Some(format!("{}: refused {}", listed(granted.keys()), listed(refused)))
}
