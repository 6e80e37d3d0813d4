//! Holds an admitted pod against the one that was asked for, since any webhook may change it.
//!
//! The rule is equality. So a field that this version has never heard of is a difference too.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::api::{items_of, text_of};

/// They choose where and when the pod runs, whose account it is, and which DNS `egress` asks.
const FREE_IN_A_POD: [&str; 16] = [
    "activeDeadlineSeconds",
    "affinity",
    "dnsConfig",
    "dnsPolicy",
    "imagePullSecrets",
    "nodeName",
    "nodeSelector",
    "preemptionPolicy",
    "priority",
    "priorityClassName",
    "schedulerName",
    "schedulingGates",
    "serviceAccount",
    "serviceAccountName",
    "tolerations",
    "topologySpreadConstraints",
];
const FREE_IN_A_CONTAINER: [&str; 2] = ["imagePullPolicy", "resizePolicy"];
const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Difference {
    /// `None` for the pod as a whole.
    pub(crate) container: Option<String>,
    /// It names the field, and no value, which might be somebody's secret.
    pub(crate) words: String,
}

pub(crate) fn differences(wanted: &Value, admitted: &Value) -> Vec<Difference> {
    let (wanted, admitted, mut all) = (&wanted["spec"], &admitted["spec"], Vec::new());
    let mut of_the_pod = Vec::new();
    for key in keys(wanted, admitted).into_iter().filter(|key| !FREE_IN_A_POD.contains(key)) {
        if !CONTAINER_LISTS.contains(&key) {
            compare(key, &wanted[key], &admitted[key], &mut of_the_pod);
            continue;
        }
        let (ours, theirs) = (names(&wanted[key]), names(&admitted[key]));
        if ours != theirs {
            of_the_pod.push(format!(
                "{key} are {}, and not {}",
                theirs.join(", "),
                ours.join(", ")
            ));
        }
        for container in items_of(&wanted[key]) {
            let name = text_of(&container["name"]);
            let Some(found) = items_of(&admitted[key]).iter().find(|it| it["name"] == name) else {
                continue;
            };
            let differing = of_a_container(container, found).into_iter();
            all.extend(differing.map(|words| Difference {
                container: Some(name.to_owned()),
                words: format!("{name}'s {words}"),
            }));
        }
    }
    of_the_pod.into_iter().map(|words| Difference { container: None, words }).chain(all).collect()
}

/// In thousandths. The server rewrites a quantity in its shortest form.
pub(crate) fn quantity(value: &Value) -> Option<u128> {
    let text = value.as_str()?;
    let (digits, unit) =
        text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let power =
        |units: [&str; 6]| units.iter().position(|it| *it == unit).map(|index| index as u32 + 1);
    let factor = match (
        unit,
        power(["k", "M", "G", "T", "P", "E"]),
        power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]),
    ) {
        ("m", ..) => 1,
        ("", ..) => 1000,
        (_, Some(power), _) => 1000 * 1000_u128.pow(power),
        (_, _, power) => 1000 * 1024_u128.pow(power?),
    };
    digits.parse::<u128>().ok()?.checked_mul(factor)
}

fn of_a_container(wanted: &Value, admitted: &Value) -> Vec<String> {
    let mut all = Vec::new();
    for key in keys(wanted, admitted).into_iter().filter(|key| !FREE_IN_A_CONTAINER.contains(key)) {
        let (ours, theirs) = (&wanted[key], &admitted[key]);
        match key {
            // A mirror serves the same content.
            "image" if digest(ours).is_some() && digest(ours) == digest(theirs) => {}
            // More of either changes nothing: no app inherits a variable, and a limit only restricts.
            "resources" => ["memory", "cpu"].into_iter().for_each(|it| {
                compare(
                    &format!("resources.limits.{it}"),
                    &ours["limits"][it],
                    &theirs["limits"][it],
                    &mut all,
                )
            }),
            "env" => {
                let is_ours = |it: &&Value| text_of(&it["name"]).starts_with("PADDOCK_");
                let [ours, theirs] = [ours, theirs]
                    .map(|all| items_of(all).iter().filter(is_ours).cloned().collect());
                compare(key, &ours, &theirs, &mut all);
            }
            _ => compare(key, ours, theirs, &mut all),
        }
    }
    all
}

fn compare(path: &str, wanted: &Value, admitted: &Value, all: &mut Vec<String>) {
    let is_amount = path.contains("resources.limits") || path.ends_with("sizeLimit");
    match (wanted, admitted) {
        _ if wanted == admitted => {}
        _ if is_amount && quantity(wanted).is_some() && quantity(wanted) == quantity(admitted) => {}
        (Value::Object(_), Value::Object(_)) => {
            for key in keys(wanted, admitted) {
                compare(&format!("{path}.{key}"), &wanted[key], &admitted[key], all);
            }
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).for_each(|(ours, theirs)| compare(path, ours, theirs, all))
        }
        (Value::Null, _) => all.push(format!("{path} was added")),
        (_, Value::Null) => all.push(format!("{path} was removed")),
        _ => all.push(format!("{path} was changed")),
    }
}

fn keys<'a>(one: &'a Value, other: &'a Value) -> BTreeSet<&'a str> {
    [one, other]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|it| it.keys())
        .map(String::as_str)
        .collect()
}

fn names(list: &Value) -> Vec<&str> {
    items_of(list).iter().map(|item| text_of(&item["name"])).collect()
}

fn digest(image: &Value) -> Option<&str> {
    text_of(image).split_once('@').map(|(_, digest)| digest)
}
