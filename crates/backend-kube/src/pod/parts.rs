//! The hardened base of every pod and container. It states each field that the server would
//! otherwise fill in, so that what is admitted can be compared with it.

use model::Owner;
use model::spec::InstanceName;
use oci::Image;
use serde::Serialize;
use serde_json::{Value, json};
use wire::layout::GRACE_SECONDS;
use wire::pod::CLOSED_DIR;

use crate::marks;

pub(crate) const SEAL: &str = "paddock-seal";
pub(crate) const DOOR: &str = "paddock-door";
/// The pod's volume that holds the instance's, each as a folder.
pub(crate) const DATA: &str = "data";
/// The scheduler leaves a pod alone while it has this.
pub(super) const GATE: &str = "paddock.example.com/judged";
/// A sandbox mostly idles, so it reserves this part of its memory limit.
const RESERVED_SHARE: u64 = 16;
const RESERVED_MILLICPUS: u64 = 10;

#[derive(Clone, Copy)]
pub(crate) struct Resources {
    pub(crate) memory: u64,
    pub(crate) millicpus: u64,
}

impl Resources {
    pub(crate) const SMALL: Self = Self { memory: 128 << 20, millicpus: 1000 };
    /// The kernel charges `egress` for the socket queues of stalled tunnels too.
    pub(crate) const MEDIUM: Self = Self { memory: 512 << 20, millicpus: 1000 };
    /// Room for git to pack a large repository, or for the listings of a million files.
    pub(crate) const LARGE: Self = Self { memory: 2 << 30, millicpus: 1000 };
}

/// A pod that is yet to be asked for.
pub(crate) struct Draft(pub(crate) Value);

impl Draft {
    /// The instance's own if there is no `job`.
    pub(crate) fn new(instance: &InstanceName, job: Option<&str>) -> Self {
        let suffix =
            job.map(|job| format!(".{job}-{}", host::random::suffix())).unwrap_or_default();
        let mut labels = marks::labels(instance);
        labels[marks::ROLE] = if job.is_some() { marks::HELPER } else { marks::MAIN }.into();
        // A mesh's proxy would be a second way out, for which the pod is refused.
        labels["sidecar.istio.io/inject"] = "false".into();
        labels["istio.io/dataplane-mode"] = "none".into();
        Self(json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {
                "name": instance.project() + &suffix,
                "labels": labels,
                "annotations": {"linkerd.io/inject": "disabled"},
            },
            "spec": {
                "restartPolicy": "Never",
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "hostname": "paddock",
                "terminationGracePeriodSeconds": GRACE_SECONDS,
                "schedulingGates": [{"name": GATE}],
                "nodeSelector": {"kubernetes.io/os": "linux", "kubernetes.io/arch": Image::ARCHITECTURE},
                "securityContext": {
                    "seccompProfile": {"type": "RuntimeDefault"},
                    "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
                },
            },
        }))
    }

    /// `list` is `containers`, `initContainers` or `volumes`.
    pub(crate) fn add(&mut self, list: &str, item: Value) {
        push(&mut self.0["spec"][list], item);
    }

    pub(crate) fn add_claim(&mut self, instance: &InstanceName) {
        self.add(
            "volumes",
            json!({"name": DATA, "persistentVolumeClaim": {"claimName": instance.project()}}),
        );
    }

    /// On the node's disk, or else in so much memory.
    pub(crate) fn add_scratch(&mut self, name: &str, memory: Option<u64>) {
        let source = memory
            .map_or(json!({}), |bytes| json!({"medium": "Memory", "sizeLimit": bytes.to_string()}));
        self.add("volumes", json!({"name": name, "emptyDir": source}));
    }

    /// A claim can be mounted on one node at a time.
    pub(crate) fn keep_to(&mut self, node: &str) {
        self.0["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!({"nodeSelectorTerms": [named(node)]});
    }

    pub(crate) fn prefer(&mut self, node: &str) {
        self.0["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
            json!([{"weight": 100, "preference": named(node)}]);
    }
}

fn named(node: &str) -> Value {
    json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]})
}

pub(crate) fn container(
    name: &str,
    image: &str,
    user: Owner,
    resources: Resources,
    argv: &[&str],
) -> Value {
    let Resources { memory, millicpus } = resources;
    let amounts = |memory: u64, millicpus: u64| json!({"memory": memory.to_string(), "cpu": format!("{millicpus}m")});
    json!({
        "name": name,
        "image": image,
        "command": Vec::from_iter(argv.iter().map(|word| literal(word))),
        "workingDir": "/",
        "resources": {
            "limits": amounts(memory, millicpus),
            "requests": amounts(memory / RESERVED_SHARE, millicpus.min(RESERVED_MILLICPUS)),
        },
        "securityContext": {
            "runAsUser": user.uid,
            "runAsGroup": user.gid,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        // kubelet mounts a file of the node's there, which anyone may write without a limit.
        "terminationMessagePath": format!("{CLOSED_DIR}/message"),
        "terminationMessagePolicy": "File",
    })
}

pub(crate) fn with_capabilities(mut container: Value, capabilities: &[&str]) -> Value {
    container["securityContext"]["capabilities"]["add"] = json!(capabilities);
    container
}

/// `part` is a path in the volume, or empty.
pub(crate) fn mount(
    container: &mut Value,
    (volume, part): (&str, &str),
    path: &str,
    is_writable: bool,
) {
    let mut mount = json!({"name": volume, "mountPath": path});
    if !part.is_empty() {
        mount["subPath"] = part.into();
    }
    if !is_writable {
        mount["readOnly"] = true.into();
    }
    push(&mut container["volumeMounts"], mount);
}

pub(super) fn give_json(container: &mut Value, variable: &str, value: &impl Serialize) {
    push(
        &mut container["env"],
        json!({"name": variable, "value": literal(&json!(value).to_string())}),
    );
}

pub(super) fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

/// kubelet would expand `$(NAME)`.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
