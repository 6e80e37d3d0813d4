//! What `verify` found, as text and as JSON.

use std::fmt::Display;

use backend::Faults;
use report::text::{self, listed};
use serde::Serialize;

use super::evidence::{Seen, Unseen};

#[derive(Debug, Serialize)]
pub(crate) struct VerifyReport {
    instance: String,
    /// No check failed.
    pub(crate) ok: bool,
    checks: Vec<CheckResult>,
}

#[derive(Debug, Serialize)]
pub(super) struct CheckResult {
    service: String,
    check: &'static str,
    status: Grade,
    saw: String,
}

/// In rising order of concern.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Grade {
    Pass,
    Skipped,
    Warn,
    Fail,
}

/// Whatever keeps one check from passing.
#[derive(Debug, Default)]
pub(super) struct Findings(Vec<(Grade, String)>);

impl VerifyReport {
    pub(super) fn new(instance: impl Display, checks: Vec<CheckResult>) -> Self {
        let ok = checks.iter().all(|row| row.status != Grade::Fail);
        Self { instance: instance.to_string(), ok, checks }
    }

    pub(crate) fn text(&self) -> String {
        let header = ["SERVICE", "CHECK", "RESULT", "SAW"].map(String::from);
        let rows = self.checks.iter().map(|row| {
            [&row.service, row.check, row.status.name(), &row.saw].map(ToString::to_string)
        });
        let totals = [Grade::Pass, Grade::Fail, Grade::Warn, Grade::Skipped].map(|status| {
            let count = self.checks.iter().filter(|row| row.status == status).count();
            format!("{count} {}", status.name())
        });
        let table = text::table([header].into_iter().chain(rows));
        format!("{table}\n\n{}: {}", self.instance, totals.join(", "))
    }
}

impl Grade {
    fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Skipped => "skipped",
            Self::Warn => "warn",
            Self::Fail => "fail",
        }
    }
}

impl Findings {
    pub(super) fn add(&mut self, status: Grade, text: impl Display) {
        let finding = (status, text.to_string());
        if !self.0.contains(&finding) {
            self.0.push(finding);
        }
    }

    pub(super) fn require(&mut self, holds: bool, otherwise: impl Display) {
        if !holds {
            self.add(Grade::Fail, otherwise);
        }
    }

    /// Adds `status` if there are any `items`, and names them after `label`.
    pub(super) fn list(
        &mut self,
        status: Grade,
        label: &str,
        items: impl IntoIterator<Item = impl Display>,
    ) {
        let items: Vec<_> = items.into_iter().collect();
        if !items.is_empty() {
            self.add(status, format!("{label}: {}", listed(items)));
        }
    }

    pub(super) fn forbid(&mut self, label: &str, items: impl IntoIterator<Item = impl Display>) {
        self.list(Grade::Fail, label, items);
    }

    pub(super) fn fail_for(&mut self, faults: &Faults) {
        faults.0.iter().for_each(|fault| self.add(Grade::Fail, fault));
    }

    /// The only way to a piece of evidence that may be missing, so that its absence is a finding.
    pub(super) fn need<'a, T>(&mut self, evidence: &'a Seen<T>) -> Option<&'a T> {
        match evidence {
            Ok(seen) => return Some(seen),
            Err(Unseen::Finished) => self.add(Grade::Skipped, "the service has finished"),
            Err(Unseen::NoNetwork) => self.add(Grade::Skipped, "it has no network, and no egress"),
            Err(Unseen::Broken(why)) => self.add(Grade::Fail, format!("could not look: {why}")),
        }
        None
    }

    /// `passed` says what was seen if nothing is amiss. A check that says nothing cannot pass.
    pub(super) fn into_row(
        mut self,
        service: &str,
        check: &'static str,
        passed: Option<String>,
    ) -> CheckResult {
        let is_explained = self.0.iter().any(|(status, _)| *status != Grade::Warn);
        self.require(passed.is_some() || is_explained, "the check did not reach its end");
        let status = self.0.iter().map(|(status, _)| *status).max().unwrap_or(Grade::Pass);
        let texts: Vec<_> = self.0.into_iter().map(|(_, text)| text).collect();
        let saw = passed.filter(|_| texts.is_empty()).unwrap_or_else(|| texts.join("; "));
        CheckResult { service: service.to_owned(), check, status, saw }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(judge: impl FnOnce(&mut Findings) -> Option<String>) -> Grade {
        let mut findings = Findings::default();
        let passed = judge(&mut findings);
        findings.into_row("app", "check", passed).status
    }

    #[test]
    fn missing_evidence_is_never_a_pass() {
        let lacking = |unseen| status(|findings| findings.need::<String>(&Err(unseen)).cloned());
        assert_eq!(lacking(Unseen::Broken("no probe".into())), Grade::Fail);
        assert_eq!(lacking(Unseen::Finished), Grade::Skipped);
        assert_eq!(lacking(Unseen::NoNetwork), Grade::Skipped);
        assert_eq!(status(|_| None), Grade::Fail);
    }

    #[test]
    fn the_worst_finding_decides() {
        let judge = |findings: &mut Findings| {
            findings.require(false, "weak");
            findings.add(Grade::Warn, "odd");
            findings.need::<String>(&Err(Unseen::Finished)).cloned()
        };
        assert_eq!(status(judge), Grade::Fail);
    }

    #[test]
    fn only_a_failure_spoils_the_report_and_no_row_can_be_forged() {
        let report = |status| {
            let row =
                CheckResult { service: "app".into(), check: "user", status, saw: "a\nb".into() };
            VerifyReport::new("box", vec![row])
        };
        assert!(report(Grade::Warn).ok && !report(Grade::Fail).ok);
        assert_eq!(
            report(Grade::Fail).text(),
            "SERVICE  CHECK  RESULT  SAW\napp      user   fail    a\\nb\n\n\
             box: 0 pass, 1 fail, 0 warn, 0 skipped"
        );
    }
}
