//! A spec under the keys of `sandbox.yaml`, for `manage config`. The stored form can then change
//! without changing what scripts read.

use std::collections::BTreeMap;

use model::spec::{BuildNetwork, Image, Part, Service, Spec, Text};
use serde_json::{Value, json};

/// A single app's keys stand at the top, and a stack's under `services`.
pub fn of(spec: &Spec) -> Value {
    let forwards = spec
        .forwards
        .iter()
        .map(|(name, forward)| (name, json!({"to": forward.to_string(), "token": forward.token})));
    let secrets = spec.secrets.iter().map(|(name, hosts)| match spec.secret_headers.get(name) {
        Some(headers) => (name, json!({"hosts": hosts, "headers": headers})),
        None => (name, json!({"hosts": hosts})),
    });
    let limits = spec.limits;
    let mut all = json!({
        "agent": spec.agent.as_ref().map(|agent| &agent.preset),
        "ttl": spec.ttl,
        "egress": spec.egress,
        "pass_env": spec.pass_env,
        "limits": {"memory": limits.memory, "cpus": limits.cpus.count(), "pids": limits.pids, "tmp": limits.tmp, "disk": limits.disk},
        "runtime": spec.runtime,
        "mounts": spec.mounts,
        "forwards": forwards.collect::<BTreeMap<_, _>>(),
        "secrets": secrets.collect::<BTreeMap<_, _>>(),
        "rules": spec.rules,
        "ask": spec.ask,
        "transparent": spec.transparent,
        "upstream_proxy": spec.upstream_proxy.as_ref().map(|proxy| format!("http://{}:{}", proxy.host, proxy.port)),
        "extra_ca": spec.extra_ca,
        "host_port": spec.host_port,
        "dns": spec.dns,
        "workspace": spec.workspace,
        "include": spec.include,
        "port_hosts": spec.port_hosts,
    });
    match &spec.services[..] {
        [only] => service(only).into_iter().for_each(|(key, value)| all[key] = value),
        several => {
            let services = several.iter().map(|each| (&each.name, service(each)));
            all["services"] = json!(services.collect::<BTreeMap<_, _>>());
        }
    }
    build_network(spec).into_iter().for_each(|(key, value)| all["build"][key] = value);
    all
}

/// The key of `build` that says what it reaches, unless that is the default.
pub(super) fn build_network(spec: &Spec) -> Option<(&'static str, Value)> {
    match &spec.build_network {
        BuildNetwork::Public => None,
        BuildNetwork::Listed(hosts) => Some(("egress", json!(hosts))),
        BuildNetwork::Open => Some(("network", json!("open"))),
    }
}

pub(super) fn service(service: &Service) -> BTreeMap<&'static str, Value> {
    let source = match &service.image {
        Image::Demo => ("image", Value::Null),
        Image::Build(build) => ("build", json!(build)),
        named => ("image", json!(named.to_string())),
    };
    let env: BTreeMap<_, _> = service.env.iter().map(|(name, value)| (name, text(value))).collect();
    let words = |words: &Option<Vec<Text>>| {
        json!(words.as_ref().map(|words| words.iter().map(text).collect::<Vec<_>>()))
    };
    let mut keys = BTreeMap::from([
        source,
        ("command", words(&service.command)),
        ("port", json!(service.ports.iter().flatten().next().map(|port| port.app))),
        ("user", json!(service.user)),
        ("env", json!(env)),
        ("persist", json!(service.persist)),
        ("writable", json!(Vec::from_iter(service.writable_paths()))),
    ]);
    // Only a Compose file sets these.
    let volumes = service.volumes.iter().map(|it| {
        (&it.path, json!({"volume": it.name, "from": it.seed, "read_only": it.read_only}))
    });
    let files =
        service.files.iter().map(|it| (&it.to, json!({"from": it.from, "read_only": true})));
    let tmpfs = service.tmpfs.iter().map(|path| (path, json!({"tmpfs": true})));
    let check = service.healthcheck.as_ref().map(|check| {
        let mut shown = json!(check);
        shown["argv"] = words(&check.argv);
        shown
    });
    let of_a_stack = [
        ("entrypoint", words(&service.entrypoint)),
        ("working_dir", json!(service.working_dir)),
        ("volumes", json!(volumes.chain(files).chain(tmpfs).collect::<BTreeMap<_, _>>())),
        ("depends_on", json!(service.depends_on)),
        ("healthcheck", json!(check)),
        ("running", json!(Some(&service.running).filter(|it| !it.is_default()))),
    ];
    keys.extend(of_a_stack.into_iter().filter(|(_, it)| !it.is_null() && *it != json!({})));
    keys
}

fn text(text: &Text) -> String {
    let part = |part: &Part| match part {
        Part::Literal(text) => text.clone(),
        Part::Variable { variable } => format!("${{{variable}}}"),
        Part::Dotenv(it) => format!("${{{}}}", it.name),
    };
    text.literal().map_or_else(|| text.parts().iter().map(part).collect(), str::to_owned)
}
