//! What runs the app, and which kernel answers it.

use backend::InspectedRuntime;
use probe::inside::Kernel;

use crate::verify::evidence::{AppEvidence, Evidence};
use crate::verify::findings::Findings;

pub(super) fn runtime(_: &Evidence, app: &AppEvidence, findings: &mut Findings) -> Option<String> {
    findings.fail_for(&app.inspected.runtime.faults);
    let kernel = findings.need(&app.inside)?.kernel.as_ref();
    Some(judge(&app.inspected.runtime, kernel, findings))
}

/// A probe that names no kernel is from a release that could not run under gVisor.
fn judge(runtime: &InspectedRuntime, kernel: Option<&Kernel>, findings: &mut Findings) -> String {
    let answering = match kernel {
        Some(Kernel::Gvisor(_)) => "gVisor".to_owned(),
        Some(Kernel::Linux { release }) => format!("Linux {release:.60}"),
        None => "Linux".to_owned(),
    };
    findings.require(
        runtime.is_gvisor == matches!(kernel, Some(Kernel::Gvisor(_))),
        format!("{answering} answers inside, which is not the kernel that was planned"),
    );
    format!("{}; {answering} answers inside", runtime.name)
}

#[cfg(test)]
mod tests {
    use backend::Faults;
    use probe::gvisor::Guards;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_platforms_word_for_gvisor_is_not_enough() {
        let passes = |is_gvisor, kernel: Option<&Kernel>| {
            let runtime =
                InspectedRuntime { name: "runsc".into(), is_gvisor, faults: Faults::default() };
            let mut findings = Findings::default();
            let passed = judge(&runtime, kernel, &mut findings);
            json!(findings.into_row("app", "runtime", Some(passed)))["status"] == "pass"
        };
        let (gvisor, linux) =
            (Kernel::Gvisor(Guards::default()), Kernel::Linux { release: "6.1".into() });
        let kernels = [Some(&gvisor), Some(&linux), None];
        assert_eq!(kernels.map(|kernel| passes(true, kernel)), [true, false, false]);
        assert_eq!(kernels.map(|kernel| passes(false, kernel)), [false, true, true]);
    }
}
