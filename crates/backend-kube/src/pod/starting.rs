//! From a draft to a pod whose containers have all started, or to the reason why not.

use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use backend::LogQuery;
use futures_util::TryStreamExt;
use report::{Hint, text};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::parts::GATE;
use super::{Draft, container_names, differences, has_ended, node_of, state_of, statuses};
use crate::Cluster;
use crate::api::{Kind, is_being_deleted, is_same, items_of, name_of, text_of};
use crate::disposable::Disposable;

/// Events are looked at only once a pod has stood still for so long.
const LOOK: Duration = Duration::from_secs(4);
/// An autoscaler has said by then that it adds a node.
const UNPLACED: Duration = Duration::from_secs(11);
const STALLED: Duration = Duration::from_secs(60);
/// While an image is pulled, a node is added, storage is made or a volume is filled.
const AT_WORK: Duration = Duration::from_secs(20 * 60);
/// The cluster takes a volume from a node that does not let go after six minutes.
const MOVING: Duration = Duration::from_secs(7 * 60);
const WORK_EVENTS: [&str; 4] = ["Pulling", "TriggeredScaleUp", "Nominated", "Provisioning"];

impl Cluster {
    /// Nothing of it runs before it has been judged.
    pub(crate) async fn start_pod(&self, draft: Draft) -> Result<Value> {
        let admitted = self.api.create(Kind::Pods, draft.0.clone(), false).await;
        self.let_run(&draft, admitted.context("the cluster refused the pod")?).await
    }

    pub(crate) async fn start_disposable(&self, draft: Draft) -> Result<Disposable> {
        let admitted = self.api.create(Kind::Pods, draft.0.clone(), false).await;
        let mut guard = Disposable {
            api: self.api.clone(),
            pod: admitted.context("the cluster refused the pod")?,
        };
        guard.pod = self.let_run(&draft, guard.pod.clone()).await?;
        Ok(guard)
    }

    async fn let_run(&self, draft: &Draft, admitted: Value) -> Result<Value> {
        if let Err(error) = draft.judge(&admitted) {
            self.api.delete(Kind::Pods, &admitted, Some(0)).await?;
            return Err(error);
        }
        // A queue of the cluster's may have a gate of its own.
        let gates = Vec::from_iter(
            items_of(&admitted["spec"]["schedulingGates"]).iter().filter(|it| it["name"] != GATE),
        );
        let opened = self
            .api
            .patch(Kind::Pods, &admitted, json!({"spec": {"schedulingGates": gates}}))
            .await?;
        let started = self.await_start(opened.ok_or_else(was_deleted)?).await?;
        draft.judge(&started).map(|()| started)
    }

    async fn await_start(&self, mut pod: Value) -> Result<Value> {
        let mut watch = self.api.watch(Kind::Pods, name_of(&pod), Some(pod.clone()));
        let (mut changed, mut looks) = (Instant::now(), 0);
        loop {
            let Ok(next) = timeout(LOOK * 2_u32.pow(looks.min(2) / 2), watch.next()).await else {
                self.refuse_a_standstill(&pod, changed.elapsed()).await?;
                looks += 1;
                continue;
            };
            let next = next?.filter(|next| is_same(next, &pod) && !is_being_deleted(next));
            let next = next.ok_or_else(was_deleted)?;
            if next["status"] != pod["status"] {
                (changed, looks) = (Instant::now(), 0);
            }
            pod = next;
            self.refuse_a_failure(&pod).await?;
            let has_started = |name| {
                ["running", "terminated"].iter().any(|it| !state_of(&pod, name)[it].is_null())
            };
            if container_names(&pod).all(has_started) {
                return Ok(pod);
            }
        }
    }

    async fn refuse_a_failure(&self, pod: &Value) -> Result<()> {
        for status in statuses(pod) {
            let (name, state) = (text_of(&status["name"]), &status["state"]);
            let (reason, words) =
                (text_of(&state["waiting"]["reason"]), printable(&state["waiting"]["message"]));
            if reason.contains("Image") {
                return Err(anyhow!("the node {} cannot pull the image: {words}", node_of(pod)).hint(
                    "nodes must reach the registry by the same name, and have its login as an imagePullSecret of the namespace's `default` account",
                ));
            }
            anyhow::ensure!(!reason.ends_with("Error"), "the node cannot make {name}: {words}");
            let ended = &state["terminated"];
            anyhow::ensure!(
                ended["reason"] != "StartError",
                "the node cannot start {name}: {}",
                printable(&ended["message"])
            );
            let is_init = container_names(pod).all(|other| other != name);
            if is_init && ended["exitCode"].as_i64().is_some_and(|code| code != 0) {
                return Err(self.last_words(pod, name).await.unwrap_or_else(|| {
                    anyhow!("{name} failed ({})", printable(&ended["reason"]))
                }));
            }
        }
        let status = &pod["status"];
        if has_ended(pod) && !status["reason"].is_null() {
            bail!(
                "its node did not run the pod: {}: {}",
                printable(&status["reason"]),
                printable(&status["message"])
            );
        }
        Ok(())
    }

    async fn refuse_a_standstill(&self, pod: &Value, so_far: Duration) -> Result<()> {
        // The claim has the same name, and its events say why storage is not made.
        let instance = name_of(pod).split('.').next().unwrap_or_default();
        let mut events = self
            .api
            .list(
                Kind::Events,
                (
                    "fieldSelector",
                    &format!("involvedObject.uid={}", text_of(&pod["metadata"]["uid"])),
                ),
            )
            .await?;
        if node_of(pod).is_empty() {
            let of_claim =
                format!("involvedObject.kind=PersistentVolumeClaim,involvedObject.name={instance}");
            events.splice(..0, self.api.list(Kind::Events, ("fieldSelector", &of_claim)).await?);
        }
        let count = |reason: &str| events.iter().filter(|event| event["reason"] == reason).count();
        let is_at_work = match node_of(pod) {
            "" => {
                WORK_EVENTS[1..].iter().any(|reason| count(reason) > 0)
                    && count("ProvisioningFailed") == 0
            }
            _ => {
                let pulled = events
                    .iter()
                    .filter(|it| text_of(&it["message"]).starts_with("Successfully pulled"))
                    .count();
                let fills = |it: &Value| {
                    text_of(&it["name"]).starts_with("paddock-fill")
                        && !it["state"]["running"].is_null()
                };
                let is_moving = count("FailedAttachVolume") > 0 && so_far < MOVING;
                count(WORK_EVENTS[0]) > pulled || is_moving || statuses(pod).any(fills)
            }
        };
        let unplaced = items_of(&pod["status"]["conditions"])
            .iter()
            .find(|it| it["reason"] == "Unschedulable");
        let patience = if is_at_work {
            AT_WORK
        } else if unplaced.is_some() {
            UNPLACED
        } else {
            STALLED
        };
        if so_far < patience {
            return Ok(());
        }
        let warnings = events
            .iter()
            .filter(|event| event["type"] == "Warning" || event["reason"] == "FailedBinding");
        let warning = warnings.map(|event| printable(&event["message"])).next_back();
        Err(match (unplaced, node_of(pod)) {
            (Some(condition), _) => anyhow!(
                "the pod cannot be placed: {}",
                printable(&condition["message"])
            )
            .hint(
                "`manage doctor` checks for storage; `manage stop` on another instance makes room",
            ),
            (None, "") => anyhow!(
                "the pod was not placed in time: {}",
                warning.unwrap_or("its storage has not been made".into())
            ),
            (None, node) => anyhow!(
                "the node {node} does not start the pod: {}",
                warning.unwrap_or("it says nothing, and may be down".into())
            ),
        })
    }

    /// A program of ours that refuses its container says why in its log.
    pub(crate) async fn last_words(&self, pod: &Value, container: &str) -> Option<Error> {
        let query = LogQuery { last_lines: Some(1), ..LogQuery::default() };
        let log = self
            .api
            .log(name_of(pod), container, query)
            .try_collect::<Vec<_>>()
            .await
            .ok()?
            .concat();
        let words =
            text::printable(String::from_utf8_lossy(&log).strip_prefix("paddock: ")?.trim_end());
        let error = anyhow!("{container} cannot start: {words}");
        Some(match words.contains(wire::pod::LINKED) {
            true => error.hint("start it without that path and delete the link, or copy the data out with `manage cp`"),
            false => error,
        })
    }
}

impl Draft {
    pub(crate) fn judge(&self, admitted: &Value) -> Result<()> {
        let changes = Vec::from_iter(
            differences(&self.0, admitted).into_iter().map(|it| text::printable(&it.words)),
        );
        if changes.is_empty() {
            return Ok(());
        }
        Err(anyhow!(
            "the cluster changed the pod, so nothing is released in it: {}",
            changes.join("; ")
        )
        .hint("exempt the namespace from the webhook or policy that does this"))
    }
}

fn printable(words: &Value) -> String {
    text::printable(text_of(words))
}

fn was_deleted() -> Error {
    anyhow!("the pod was deleted while it started")
}
