//! What a pod cannot keep of a sandbox's settings. Each is refused by name, before anything is made.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Error, Result, anyhow};
use model::plan::{ImageFacts, Plan};
use model::spec::Spec;
use report::Hint;
use wire::layout::PROXY_PORT;

use crate::api::is_dns_label;

const HTTPS_PORT: u16 = 443;

pub(crate) fn no_host_folders() -> Error {
    refusal("`mounts`", "a pod does not run on this machine")
        .hint("copy the files in with --workspace")
}

pub(crate) fn refuse_spec(spec: &Spec) -> Result<()> {
    if let Some((name, _)) = spec.forwards.iter().find(|(_, forward)| forward.host.is_none()) {
        return Err(refusal(&format!("`forwards.{name}`"), "a pod does not run on this machine")
            .hint("forward to an address that the cluster can reach"));
    }
    if spec.runtime.is_some() {
        return Err(refusal("`runtime`", "another kernel's packets could pass by the pod's seal")
            .hint("use the Docker back end for this sandbox"));
    }
    for (index, service) in spec.services.iter().enumerate() {
        let name = &service.name;
        if service.writable_root {
            return Err(refusal(
                &format!("`writable: [/]` for {name}"),
                "only root could make files in its `/`",
            )
            .hint("name the folders that it writes"));
        }
        let stranger =
            spec.services[..index].iter().find(|it| it.networks.is_disjoint(&service.networks));
        let apart = stranger
            .map(|other| format!("the `networks` that keep {name} and {} apart", other.name));
        let offline =
            service.offline.then(|| format!("the `internal` networks that keep {name} offline"));
        if let Some(what) = apart.or(offline) {
            return Err(refusal(&what, "a pod's services share one network")
                .hint("if they may all meet and go out, put them on one ordinary network"));
        }
    }
    Ok(())
}

/// As far as the settings and the images say which ports are listened on.
pub(crate) fn refuse_shared_ports(spec: &Spec, images: &[ImageFacts]) -> Result<()> {
    let forwards = spec.forwards.iter().map(|(name, to)| (to.port, format!("the forward {name}")));
    let mut taken = BTreeMap::from_iter(forwards.chain([(PROXY_PORT, "the proxy".to_owned())]));
    taken.extend(spec.transparent.then(|| (HTTPS_PORT, "the transparent proxy".to_owned())));
    for (service, image) in spec.services.iter().zip(images) {
        let stated = service.ports.iter().flatten().map(|port| port.app);
        // Under another command, such as a worker's, the image's server may well not run.
        let runs_its_own = service.command.is_none() && service.entrypoint.is_none();
        let exposed = image.defaults.exposed.iter().copied().filter(|_| runs_its_own);
        for port in BTreeSet::from_iter(stated.chain(exposed)) {
            if let Some(other) = taken.insert(port, service.name.to_string()) {
                let what = format!("port {port} for both {} and {other}", service.name);
                return Err(refusal(&what, "a pod's containers share one network")
                    .hint("let one of them listen on another port"));
            }
        }
    }
    Ok(())
}

pub(crate) fn refuse_plan(plan: &Plan) -> Result<()> {
    let hostnames = BTreeSet::from_iter(plan.own_hostnames());
    if hostnames.len() > 1 || hostnames.iter().any(|it| !is_dns_label(it.as_str())) {
        let what = format!("the `hostname` {}", report::text::listed(hostnames));
        return Err(refusal(&what, "a pod has one, of lower-case letters, digits and hyphens")
            .hint("keep at most one; a network alias gives a service more names"));
    }
    match plan.services.iter().flat_map(|service| &service.files).next().filter(|_| plan.one_off) {
        Some(file) => {
            Err(refusal(&format!("the file at {}", file.to), "a one-off has no claim to hold it")
                .hint("use `manage start`, or copy the file in with --workspace"))
        }
        None => Ok(()),
    }
}

fn refusal(what: &str, why: &str) -> Error {
    anyhow!("Kubernetes cannot keep {what}, since {why}")
}

#[cfg(test)]
mod tests {
    use model::Owner;
    use model::plan::{ImageDefaults, ImageLayout};
    use model::spec::{Image, Service};

    use super::*;

    fn stack(networks: [&[&str]; 3]) -> Spec {
        let service = |(name, networks): (&str, &[&str])| Service {
            networks: networks.iter().map(|it| it.parse().unwrap()).collect(),
            ..Service::new(name.parse().unwrap(), Image::Demo)
        };
        Spec::instance(["web", "api", "db"].into_iter().zip(networks).map(service).collect())
    }

    #[test]
    fn networks_are_kept_only_if_they_keep_nobody_apart() {
        refuse_spec(&stack([&["a", "b"], &["b", "c"], &["c", "a"]])).unwrap();
        let error = refuse_spec(&stack([&["front"], &["front", "back"], &["back"]])).unwrap_err();
        assert!(error.to_string().contains("keep db and web apart"), "{error}");
    }

    #[test]
    fn a_port_is_taken_only_by_a_service_that_runs_its_images_server() {
        let image = |port| ImageFacts {
            prepared: String::new(),
            content: String::new(),
            defaults: ImageDefaults { exposed: vec![port], ..ImageDefaults::default() },
            layout: ImageLayout::new(String::new(), Owner::PADDOCK),
        };
        let mut spec = stack([&["a"]; 3]);
        let said = |spec: &Spec, ports: [u16; 3]| {
            refuse_shared_ports(spec, &ports.map(image)).map_err(|it| it.to_string())
        };
        assert!(said(&spec, [80, 80, 5432]).unwrap_err().contains("port 80 for both api and web"));
        assert!(said(&spec, [80, 81, 3128]).unwrap_err().contains("db and the proxy"));
        spec.services[1].command = Some(vec!["work".into()]);
        said(&spec, [80, 80, 5432]).unwrap();
    }
}
