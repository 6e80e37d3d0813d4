//! The namespace and the least Role that this back end needs.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use http::Method;
use report::{Hint, text};
use serde_json::json;

use crate::Target;
use crate::api::{Api, DOCTOR, Kind, is_dns_label};

const MANIFEST: &str = include_str!("namespace.yaml");
const OBJECTS: &[&str] = &["create", "delete", "get", "list", "patch", "watch"];
/// A WebSocket needs `get`, and since Kubernetes 1.35 `create` too.
const NEEDED: [(Kind, &str, &[&str]); 6] = [
    (Kind::Pods, "", OBJECTS),
    (Kind::Pods, "exec", &["create", "get"]),
    (Kind::Pods, "log", &["get"]),
    (Kind::Claims, "", OBJECTS),
    (Kind::Leases, "", OBJECTS),
    (Kind::Events, "", &["list"]),
];

/// YAML for an administrator to apply. It asks the cluster nothing.
pub async fn manifest(target: &Target) -> Result<String> {
    let api = Api::shared(target.context.as_deref(), target.namespace.as_deref()).await;
    let namespace = api.map(|api| api.namespace.clone()).ok().or(target.namespace.clone());
    // The policy would refuse whatever else runs in `default`.
    let namespace = namespace.filter(|it| it != "default").unwrap_or("paddock".to_owned());
    anyhow::ensure!(is_dns_label(&namespace), "{namespace:?} is not a namespace's name");
    let rules = NEEDED.map(|(kind, part, verbs)| {
        let (group, verbs) = (kind.names().0, verbs.join(", "));
        format!(
            "  - {{apiGroups: [\"{group}\"], resources: [{}], verbs: [{verbs}]}}",
            resource(kind, part)
        )
    });
    Ok(MANIFEST.replace("NAMESPACE", &namespace).replace("RULES", &rules.join("\n")))
}

pub(crate) async fn check(api: &Arc<Api>) -> Result<String> {
    let all = NEEDED
        .into_iter()
        .flat_map(|(kind, part, verbs)| verbs.iter().map(move |verb| (kind, part, verb)));
    let answers = all.map(async |(kind, part, verb)| {
        let (group, name) = kind.names();
        let wanted = json!({"namespace": api.namespace, "group": group, "resource": name, "subresource": part, "verb": verb});
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": wanted}});
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews".to_owned();
        let is_allowed = api.call(Method::POST, path, review).await?["status"]["allowed"] == true;
        anyhow::Ok((!is_allowed).then(|| format!("{verb} {}", resource(kind, part))))
    });
    let lacking =
        Vec::from_iter(try_join_all(Vec::from_iter(answers)).await?.into_iter().flatten());
    if lacking.is_empty() {
        return Ok("this login has all of the Role".to_owned());
    }
    Err(anyhow!("this login may not {}", text::listed(lacking)).hint(DOCTOR))
}

fn resource(kind: Kind, part: &str) -> String {
    format!("{}/{part}", kind.names().1).trim_end_matches('/').to_owned()
}
