//! What state an instance is in.

mod excess;

use std::fmt;

use anyhow::Result;
use futures_util::future::join_all;
use serde::Serialize;
use wire::layout::EXIT_EXPIRED;

use crate::engine::labels;
use super::{Instance, Member, open_session};

const KILLED: i64 = 128 + 9;



impl Instance {
    /// Judged from the list of containers alone. `now` is the engine's time.
    pub(crate) fn state(&self, now: u64) -> State {
        let members: Vec<_> = self.members().collect();
        judge(&members, self.deadline().is_some_and(|deadline| deadline <= now))
    }

    /// Unix seconds, as the labels have it.
    pub(crate) fn deadline(&self) -> Option<u64> {
        self.members().next()?;
        self.all_labels().filter_map(|labels| labels.get(labels::DEADLINE)?.parse().ok()).max()
    }

    pub(crate) fn urls(&self) -> Vec<String> {
        let ports = self.egress().into_iter().flat_map(|egress| &egress.host_ports);
        ports.map(|port| format!("http://127.0.0.1:{port}")).collect()
    }

    /// What is wrong with each container. It asks inside, so it sees one that was restarted by hand.
    pub(crate) async fn problems(&self) -> Result<Vec<String>> {
        let findings = join_all(self.members().map(|member| self.problem(member))).await;
        let mut problems =
            findings.into_iter().filter_map(Result::transpose).collect::<Result<Vec<_>>>()?;
        problems.extend(lacks_egress(self.members()).then(|| "egress is missing".to_owned()));
        problems.sort();
        Ok(problems)
    }

    async fn problem(&self, member: &Member) -> Result<Option<String>> {
        let service = member.service();
        if member.has_completed() {
            return Ok(None);
        }
        if !member.running {
            return Ok(Some(format!("{service} {}", self.ending(member).await?)));
        }
        let waits = if member.role() == labels::APP {
            let status = async { open_session(&self.engine, &member.id).await?.status().await };
            status.await.ok().map(|status| !status.released)
        } else if service == labels::EGRESS {
            self.describe().await.map(|description| !description.provisioned)
        } else {
            Some(false)
        };
        Ok(match waits {
            None => Some(format!("{service} does not answer")),
            Some(true) => Some(format!("{service} has not been released, and does nothing")),
            Some(false) => None,
        })
    }

    /// How a container that is not running came to that, to follow its name in a sentence.
    pub(crate) async fn ending(&self, member: &Member) -> Result<String> {
        let Some(state) = self.engine.state_of(&member.id).await? else {
            return Ok("was removed".to_owned());
        };
        if let Some(excess) = self.excess_of(member).await {
            return Ok(format!("was ended: {excess}"));
        }
        Ok(match (state.oom_killed, member.exit_code) {
            (_, None) => "was never started".to_owned(),
            (Some(true), Some(KILLED)) => {
                format!("ran out of memory and exited with code {KILLED}")
            }
            // The engine's flag stays set after any process of the container was killed.
            (Some(true), Some(code)) if code != 0 => {
                format!("exited with code {code}, after a process in it had run out of memory")
            }
            (_, Some(code)) => format!("exited with code {code}"),
        })
    }
}

impl Member {
    /// An app that did its work and ended, such as a migration.
    pub(crate) fn has_completed(&self) -> bool {
        self.role() == labels::APP && self.exit_code == Some(0)
    }
}


fn judge(members: &[&Member], is_overdue: bool) -> State {
    let is_app = |member: &Member| member.role() == labels::APP;
    // An app can exit with that code of its own accord, but `egress` cannot.
    let expired = |member: &&Member| {
        member.exit_code == Some(EXIT_EXPIRED.into()) && (is_overdue || !is_app(member))
    };
    let is_whole = !lacks_egress(members.iter().copied());
    if members.is_empty() {
        State::Stopped
    } else if members.iter().any(expired) {
        State::Expired
    } else if !members.iter().any(|member| is_app(member) && member.running) {
        State::Exited
    } else if is_whole && members.iter().all(|member| member.running || member.has_completed()) {
        State::Running
    } else {
        State::Degraded
    }
}

/// A one-off that may reach nothing has none.
fn lacks_egress<'a>(mut members: impl Iterator<Item = &'a Member>) -> bool {
    !members.any(|member| member.service() == labels::EGRESS || labels::is_one_off(&member.labels))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(app: Option<i64>, egress: Option<i64>, is_overdue: bool) -> State {
        let member = |role: &str, exit_code: Option<i64>| Member {
            id: String::new(),
            labels: [labels::ROLE, labels::SERVICE].map(|key| (key.into(), role.into())).into(),
            running: exit_code.is_none(),
            exit_code,
            host_ports: Vec::new(),
        };
        judge(&[&member(labels::APP, app), &member(labels::EGRESS, egress)], is_overdue)
    }

    #[test]
    fn an_apps_own_exit_code_is_not_taken_for_expiry() {
        assert_eq!(state(Some(124), None, false), State::Exited);
        assert_eq!(state(Some(124), Some(137), true), State::Expired);
        assert_eq!(state(Some(0), Some(124), true), State::Expired);
        assert_eq!(state(None, Some(137), false), State::Degraded);
        assert_eq!(state(None, None, false), State::Running);
    }
}
