use std::collections::BTreeMap;

use model::plan::Launch;
use model::record::Record;
use serde_json::json;

use super::*;

fn launch() -> Launch {
    let record = Record::parse(include_bytes!("../../../manage/tests/formats/instance-v1.json"));
    let mut launch = record.unwrap().launch.unwrap();
    let secrets =
        launch.plan.services.iter().map(|it| (it.name.clone(), Default::default())).collect();
    let parts = format!("registry.example.com/paddock@sha256:{}", "a".repeat(64));
    launch.placement.backend =
        json!(PodPlacement { parts, secrets, stocked: BTreeMap::new(), has_run: false });
    launch
}

fn wanted(launch: &Launch) -> Value {
    described(launch, Timing { until: 1, fills: true }).unwrap().0
}

/// What is said once the field at `pointer` has been set.
fn said(pointer: &str, value: Value) -> Vec<String> {
    let (wanted, (parent, key)) = (wanted(&launch()), pointer.rsplit_once('/').unwrap());
    let mut admitted = wanted.clone();
    match admitted["spec"].pointer_mut(parent).unwrap() {
        Value::Array(items) => items.insert(key.parse().unwrap(), value),
        object => object[key] = value,
    }
    differences(&wanted, &admitted).into_iter().map(|it| it.words).collect()
}

#[test]
fn any_change_to_what_runs_or_to_what_it_may_do_is_named() {
    let mesh = json!({"name": "mesh"});
    for (pointer, value, words) in [
        ("/hostNetwork", json!(true), "hostNetwork was added"),
        ("/shareProcessNamespace", json!(true), "shareProcessNamespace was added"),
        ("/runtimeClassName", json!("other"), "runtimeClassName was added"),
        ("/ofALaterVersion", json!({}), "ofALaterVersion was added"),
        ("/restartPolicy", json!("Always"), "restartPolicy was changed"),
        ("/automountServiceAccountToken", Value::Null, "automountServiceAccountToken was removed"),
        ("/securityContext/fsGroup", json!(0), "securityContext.fsGroup was added"),
        ("/volumes/0", mesh.clone(), "volumes was changed"),
        ("/ephemeralContainers", json!([mesh]), "ephemeralContainers was added"),
        (
            "/initContainers/0",
            mesh.clone(),
            "initContainers are mesh, paddock-seal, and not paddock-seal",
        ),
        ("/containers/0/image", json!("other:1"), "egress's image was changed"),
        (
            "/containers/2/securityContext/runAsUser",
            json!(64999),
            "db's securityContext.runAsUser was changed",
        ),
        ("/containers/2/lifecycle", json!({}), "db's lifecycle was added"),
        ("/containers/2/env/2", json!({"name": "PADDOCK_POD"}), "db's env was changed"),
        (
            "/containers/2/resources/limits/memory",
            json!("9Ti"),
            "db's resources.limits.memory was changed",
        ),
    ] {
        assert_eq!(said(pointer, value), [words]);
    }
}

#[test]
fn what_any_cluster_fills_in_is_no_difference() {
    for (pointer, value) in [
        ("/tolerations", json!([{"operator": "Exists"}])),
        ("/containers/0/image", json!(format!("mirror.example.com/p@sha256:{}", "a".repeat(64)))),
        ("/containers/0/resources/limits/memory", json!("512Mi")),
        ("/containers/0/resources/limits/cpu", json!("1")),
        ("/containers/0/resources/limits/ephemeral-storage", json!("1G")),
        ("/containers/0/env", json!([{"name": "REGION", "value": "north"}])),
    ] {
        assert_eq!(said(pointer, value), [""; 0], "{pointer}");
    }
}

#[test]
fn only_the_seal_is_root_or_has_a_capability_and_no_app_has_our_folders() {
    let spec = wanted(&launch())["spec"].take();
    assert_eq!(spec["initContainers"][0]["name"], "paddock-seal");
    for container in items_of(&spec["containers"]) {
        let context = &container["securityContext"];
        assert!(context["runAsUser"] != 0 && context["capabilities"] == json!({"drop": ["ALL"]}));
    }
    let mounts = spec["containers"][2]["volumeMounts"].to_string();
    assert!(
        mounts.contains("_home_db") && !mounts.contains("private") && !mounts.contains("_state")
    );
}

#[test]
fn a_path_that_looks_like_a_variable_stays_text() {
    let mut launch = launch();
    launch.plan.services[0].tmpfs.insert("/$(HOME)".parse().unwrap());
    let command = wanted(&launch)["spec"]["containers"][2]["command"].take();
    assert!(items_of(&command).contains(&json!("/$$(HOME)")), "{command}");
}
