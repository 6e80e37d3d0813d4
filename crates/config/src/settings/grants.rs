//! What an instance is granted, and where each grant came from.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use egress_policy::Hostname;
use model::record::{FlagValue, Origins, Record, secret_key, variable_key};
use model::spec::{BuildNetwork, DotenvName, Image, Limits, Service, Spec, WritablePath};
use report::text;
use serde::Serialize;

use super::MergedSettings;

const MAX_NAMES: usize = 9;
const UNRECORDED: &str = "not recorded until its next start";

#[derive(Serialize)]
pub struct Grant {
    pub key: String,
    pub value: String,
    pub origin: String,
}

/// `hosts` is the allowlist in force, which `allow` and `revoke` may have moved from the spec's.
pub fn table(settings: &MergedSettings, hosts: &BTreeSet<Hostname>) -> String {
    let all = list(&settings.spec, &settings.origins(), settings.is_stack, hosts).into_iter();
    text::table(all.map(|it| [format!("  {}", it.key), it.value, format!("({})", it.origin)]))
}

/// The same rows, for an instance that has been started.
pub fn of_record(record: &Record, hosts: &BTreeSet<Hostname>) -> Vec<Grant> {
    let origins = record.origins.clone().unwrap_or_else(|| Origins::all_from(UNRECORDED));
    let is_stack = record.launch.as_ref().is_some_and(|launch| launch.plan.is_stack);
    list(&record.spec, &origins, is_stack, hosts)
}

fn list(spec: &Spec, origins: &Origins, is_stack: bool, hosts: &BTreeSet<Hostname>) -> Vec<Grant> {
    let mut grants = Grants { spec, origins, is_stack, rows: Vec::new() };
    for file in spec.compose_files.iter().filter(|_| is_stack) {
        let key = if origins.is_stated("compose") { "compose" } else { "image" };
        grants.add_from("compose", file.display(), origins.of(key));
    }
    if let Some(agent) = &spec.agent {
        grants.add("agent", &agent.preset);
    }
    for service in &spec.services {
        grants.service(service);
    }
    grants.add("ttl", spec.ttl);
    grants.limits();
    if let Some(runtime) = &spec.runtime {
        grants.add("runtime", runtime);
    }
    if let Some(port) = spec.host_port {
        grants.add("port", format!("127.0.0.1:{port}"));
    }
    for host in &spec.port_hosts {
        grants.add("port_hosts", host);
    }
    grants.builds();
    grants.network(hosts);
    grants.variables();
    if let Some(folder) = &spec.workspace {
        grants.add("workspace", format!("a copy of {}", folder.display()));
    }
    for path in &spec.include {
        grants.add("include", format!("{}, though git ignores it", path.display()));
    }
    for mount in &spec.mounts {
        grants.add("mount", format!("{} at {}, read-only", mount.from.display(), mount.to));
    }
    grants.rows
}

struct Grants<'a> {
    spec: &'a Spec,
    origins: &'a Origins,
    is_stack: bool,
    rows: Vec<Grant>,
}

impl Grants<'_> {
    fn add(&mut self, key: &str, value: impl ToString) {
        self.add_from(key, value, self.origins.of(key));
    }

    fn add_from(&mut self, key: &str, value: impl ToString, origin: &str) {
        let [key, value, origin] = [key, &value.to_string(), origin].map(text::printable);
        self.rows.push(Grant { key, value, origin });
    }

    fn service(&mut self, service: &Service) {
        let is_stack = self.spec.services.len() > 1;
        let prefix = if is_stack { format!("{}: ", service.name) } else { String::new() };
        self.add("image", format!("{prefix}{}", service.image));
        for port in service.ports.iter().flatten() {
            self.add("publish", format!("{prefix}port {}, on 127.0.0.1", port.app));
        }
        for path in &service.persist {
            self.add("persist", format!("{prefix}{path}"));
        }
        for path in service.writable_paths() {
            let flags = [None, Some(service.name.clone())];
            let mut keys =
                flags.map(|name| FlagValue::Writable(name, path.clone()).key()).into_iter();
            let key = keys.find(|key| self.origins.is_stated(key)).unwrap_or_default();
            let kind = if path == WritablePath::Root { ", as a throwaway layer" } else { "" };
            self.add_from("writable", format!("{prefix}{path}{kind}"), self.origins.of(&key));
        }
        let seeds = service.volumes.iter().filter_map(|v| Some((v.seed.as_ref()?, &v.path)));
        for (from, to) in seeds.chain(service.files.iter().map(|file| (&file.from, &file.to))) {
            self.add("copy", format!("{prefix}{} to {to}", from.display()));
        }
        let mut by_origin = BTreeMap::<&str, Vec<&str>>::new();
        for name in service.env.keys() {
            by_origin.entry(self.origins.of(&variable_key(name))).or_default().push(name);
        }
        for (origin, names) in by_origin {
            self.add_names("env", &prefix, &names, origin);
        }
        let mut by_file = BTreeMap::<&Path, BTreeSet<&str>>::new();
        for DotenvName { file, name, .. } in service.dotenv_names() {
            by_file.entry(file).or_default().insert(name);
        }
        for (file, names) in by_file {
            let origin = format!("values from {}", file.display());
            self.add_names("pass_dotenv", &prefix, &Vec::from_iter(names), &origin);
        }
    }

    /// A stack may have hundreds, which would hide every other grant.
    fn add_names(&mut self, key: &str, prefix: &str, names: &[&str], origin: &str) {
        let shown = if self.is_stack { names.len().min(MAX_NAMES) } else { names.len() };
        for line in names[..shown].chunks(3) {
            self.add_from(key, format!("{prefix}{}", line.join(", ")), origin);
        }
        if let more @ 1.. = names.len() - shown {
            self.add_from(key, format!("{prefix}{more} more, which `manage config` shows"), origin);
        }
    }

    fn limits(&mut self) {
        let Limits { memory, cpus, pids, tmp, disk } = self.spec.limits;
        let values = [
            memory.to_string(),
            cpus.to_string(),
            pids.to_string(),
            tmp.to_string(),
            disk.to_string(),
        ];
        let mut by_origin = BTreeMap::<&str, Vec<String>>::new();
        for (key, value) in ["memory", "cpus", "pids", "tmp", "disk"].into_iter().zip(values) {
            by_origin.entry(self.origins.of(key)).or_default().push(format!("{key} {value}"));
        }
        for (origin, limits) in by_origin {
            self.add_from("limits", limits.join(", "), origin);
        }
    }

    fn builds(&mut self) {
        let spec = self.spec;
        let installs = spec.agent.as_ref().is_some_and(|agent| agent.install.is_some());
        if !installs && !spec.services.iter().any(|it| matches!(it.image, Image::Build(_))) {
            return;
        }
        match &spec.build_network {
            BuildNetwork::Public => {
                self.add_from("build", "any public host, on 80 and 443", Origins::DEFAULT)
            }
            BuildNetwork::Listed(hosts) if hosts.is_empty() => self.add("build", "no hosts"),
            BuildNetwork::Listed(hosts) => {
                hosts.iter().for_each(|host| self.add("build", format!("{host}, on 80 and 443")));
            }
            BuildNetwork::Open => self.add("build", "any network, the host's and private ones too"),
        }
    }

    fn network(&mut self, hosts: &BTreeSet<Hostname>) {
        let spec = self.spec;
        let configured = spec.hosts();
        for host in hosts {
            let secret = spec.secrets.iter().find(|(_, hosts)| hosts.contains(host));
            let origin = match secret {
                _ if spec.egress.contains(host) => self.origins.of("egress"),
                Some((name, _)) => self.origins.of(&secret_key(name)),
                None if configured.contains(host) => self.origins.of("rules"),
                None => "manage allow",
            };
            self.add_from("egress", format!("{host}:443"), origin);
            for rule in spec.rules.get(host).into_iter().flatten() {
                self.add("rules", format!("{host}: {rule}"));
            }
        }
        for host in configured.difference(hosts) {
            self.add_from("egress", format!("not {host}"), "manage revoke");
        }
        if hosts.is_empty() && configured.is_empty() {
            self.add("egress", "no hosts");
        }
        for (name, forward) in &spec.forwards {
            let (host, port) = (forward.host.as_deref().unwrap_or("the host"), forward.port);
            let token =
                forward.token.as_ref().map(|token| format!(", with a token in {}", token.env));
            self.add("forward", format!("{name}:{port} to {host}{}", token.unwrap_or_default()));
        }
        if spec.ask {
            self.add("ask", "any other host waits for `manage allow` or `manage revoke`");
        }
        if !spec.transparent {
            self.add("transparent", "off: only clients that use the proxy get out");
        }
        if let Some(proxy) = &spec.upstream_proxy {
            self.add("upstream_proxy", format!("{}:{}", proxy.host, proxy.port));
        }
        if spec.extra_ca.is_some() {
            self.add("extra_ca", "trusted by egress and the app");
        }
        for resolver in &spec.dns {
            self.add("dns", resolver);
        }
    }

    fn variables(&mut self) {
        let Self { spec, origins: known, .. } = *self;
        let origins = |key: &str, name: &str| match known.values.get(name) {
            Some(place) => format!("{}; value from {place}", known.of(key)),
            None if known.base == UNRECORDED => UNRECORDED.to_owned(),
            None => format!("{}; not set", known.of(key)),
        };
        for name in &spec.pass_env {
            self.add_from("pass_env", name, &origins(&variable_key(name.as_str()), name.as_str()));
        }
        for (name, hosts) in &spec.secrets {
            let hosts = hosts.iter().map(Hostname::as_str).collect::<Vec<_>>().join(", ");
            let headers = spec.secret_headers.get(name).into_iter().flatten();
            let headers: String = headers.map(|header| format!(", also in {header}")).collect();
            self.add_from(
                "secret",
                format!("{name} for {hosts}{headers}"),
                &origins(&secret_key(name), name.as_str()),
            );
        }
    }
}
