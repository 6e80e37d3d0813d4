//! What the app may use up.

use model::spec::Size;

use crate::verify::evidence::{AppEvidence, Evidence};
use crate::verify::findings::{Findings, Grade};

/// The kernel rounds the size of a tmpfs up to whole pages, and no page is larger.
const LARGEST_PAGE: u64 = 64 << 10;

pub(super) fn limits(
    evidence: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    let planned = app.planned.running.limits(evidence.launch.plan.limits);
    findings.fail_for(&app.inspected.limits);

    let inside = findings.need(&app.inside)?;
    let enforced = inside.limits;
    // gVisor shows neither CPU nor swap. Its memory shows that it is in the cgroup that has them.
    let shows_all = inside.gvisor().is_none();
    let millicpus = (planned.cpus.count() * 1000.0).ceil() as u64;
    let processes = enforced.pids.into_iter().chain(app.pids_limit).min();
    let limits = [
        Some(("bytes of memory", enforced.memory, planned.memory.bytes())),
        shows_all.then_some(("thousandths of a CPU", enforced.millicpus, millicpus)),
        Some(("processes", processes, planned.pids.into())),
    ];
    for (unit, enforced, planned) in limits.into_iter().flatten() {
        let allowed = enforced.map_or("unlimited".to_owned(), |limit| limit.to_string());
        let holds = enforced.is_some_and(|limit| limit <= planned);
        findings.require(holds, format!("the kernel allows {allowed} {unit}, not {planned}"));
    }
    match enforced.swap {
        Some(swap) => {
            findings.require(swap == 0, format!("the kernel allows {swap} bytes of swap"))
        }
        None if shows_all => findings.add(Grade::Warn, "the kernel shows no limit on swap"),
        None => {}
    }

    let scratch: Vec<_> = super::storage::tmpfs_paths(app, inside).collect();
    let planned_size = |path: &str| match path {
        _ if scratch.contains(&path) => Some(planned.tmp),
        "/dev/shm" => app.planned.running.shared_memory(planned),
        _ => None,
    };
    let oversized = inside.mounts.iter().filter(|mount| {
        let is_above = |most: Size| mount.size.is_none_or(|it| it > most.bytes() + LARGEST_PAGE);
        planned_size(&mount.path).is_some_and(is_above)
    });
    findings.forbid("larger than planned", oversized.map(|mount| &mount.path));
    let hearsay = if shows_all { "" } else { "; CPUs and swap by the engine's word" };
    Some(format!(
        "memory {} and no swap, {} CPUs, {} processes, tmpfs {}, bounded logs{hearsay}",
        planned.memory, planned.cpus, planned.pids, planned.tmp
    ))
}
