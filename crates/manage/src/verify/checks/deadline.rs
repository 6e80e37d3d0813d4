//! Everything that keeps the deadline agrees on it, and the app can change none of them.

use report::text;

use crate::verify::evidence::{AppEvidence, Evidence};
use crate::verify::findings::Findings;

pub(super) fn deadline(
    evidence: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    findings.fail_for(&app.inspected.restart);
    let inside = findings.need(&app.inside)?;
    findings.require(!inside.deadline_writable, "the app can write the deadline file");
    findings.require(!inside.init_memory_writable, "the app can write the supervisor's memory");
    let is_stoppable = inside.gvisor().is_some_and(|guards| !guards.refuses_to_stop_init);
    findings.require(!is_stoppable, "the app can stop the supervisor");

    let has_egress = evidence.launch.plan.has_egress();
    let mut keepers = vec![("the supervisor", Some(*findings.need(&app.deadline)?))];
    if has_egress {
        keepers.push(("the file", inside.deadline));
        keepers.push(("egress", Some(findings.need(&evidence.egress)?.deadline)));
    }
    let differing = keepers.into_iter().filter(|(_, kept)| *kept != Some(evidence.deadline));
    findings.forbid("not the deadline that was granted", differing.map(|(keeper, _)| keeper));
    findings.require(inside.now <= evidence.deadline, "it has passed");
    let left = text::duration(evidence.deadline.saturating_sub(inside.now));
    Some(if has_egress {
        format!("in {left}; the app can write neither its file nor PID 1")
    } else {
        format!("in {left}; PID 1 alone keeps it, and the app cannot write its memory")
    })
}
