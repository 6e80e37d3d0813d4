//! Makes another instance's state volume this one's.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use egress_policy::HostChanges;
use model::plan::Launch;
use model::record::{Record, SettingsSource};
use model::spec::{Image, Limits, Service, Size, Spec};
use tar::EntryType;
use wire::audit::AUDIT_FILE;
use wire::layout::{
    ALLOWLIST_FILE, ENDING_FILE, HOST_CHANGES_FILE, PADDOCK_UID, RECORD_FILE, STATE_DIR,
};

use super::archive::{EntrySink, VolumeEntry};
use super::renew::LEDGER_FILES;
use crate::credentials;
use crate::instance::{BUILD_AUDIT_FILE, host_changes};

const MAX_SETTINGS_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Provenance {
    /// An instance of this back end, whose settings are the operator's.
    Own,
    /// A file, which anyone may have written.
    Foreign,
}

pub(super) struct Adoption {
    origin: Provenance,
    /// Takes the place of the record's own limit.
    disk: Option<Size>,
    /// The record and the hosts, by path. They are judged together, once all have been seen.
    settings: BTreeMap<String, (VolumeEntry, String)>,
}

pub(super) struct Adopted {
    /// The settings that were left out.
    pub(super) withheld: Vec<&'static str>,
    /// How the other instance was last started.
    pub(super) launch: Option<Launch>,
}

impl Adoption {
    pub(super) fn new(origin: Provenance, disk: Option<Size>) -> Self {
        Self { origin, disk, settings: BTreeMap::new() }
    }

    pub(super) fn add(
        &mut self,
        entry: VolumeEntry,
        content: &mut dyn Read,
        sink: &mut EntrySink<impl Write>,
    ) -> Result<()> {
        if entry.path == Path::new("") {
            return sink.add(&entry, content);
        }
        ensure!(
            self.origin == Provenance::Own || entry.kind == EntryType::Regular,
            "{} in its state is not a file",
            entry.path.display()
        );
        let path = Path::new(STATE_DIR).join(&entry.path).to_string_lossy().into_owned();
        match &*path {
            RECORD_FILE | ALLOWLIST_FILE | HOST_CHANGES_FILE => {
                let text = text(&entry, content)?;
                self.settings.insert(path, (entry, text));
                Ok(())
            }
            ENDING_FILE => Ok(()),
            AUDIT_FILE | BUILD_AUDIT_FILE => sink.add(&entry, content),
            other if self.origin == Provenance::Own || LEDGER_FILES.contains(&other) => {
                sink.add(&entry, content)
            }
            _ => Ok(()),
        }
    }

    /// Writes the settings.
    pub(super) fn finish(mut self, sink: &mut EntrySink<impl Write>) -> Result<Adopted> {
        let record =
            self.settings.remove(RECORD_FILE).context("it holds no instance's settings")?;
        let (mut entry, mut record) = (record.0, Record::parse(record.1.as_bytes())?);
        let [changes, list] = [HOST_CHANGES_FILE, ALLOWLIST_FILE]
            .map(|path| self.settings.get(path).map(|it| &*it.1));
        let mut changes = host_changes(Some(&record), changes, list)?;
        let launch = record.launch.take();
        record.spec.limits.disk = self.disk.unwrap_or(record.spec.limits.disk);
        let withheld = adopt(&mut record, &mut changes, self.origin)?;
        for (path, text) in
            [(HOST_CHANGES_FILE, changes.to_string()), (RECORD_FILE, record.to_json()?)]
        {
            (entry.path, entry.size) =
                (Path::new(path).strip_prefix(STATE_DIR)?.into(), text.len() as u64);
            sink.add(&entry, text.as_bytes())?;
        }
        Ok(Adopted { withheld, launch })
    }
}

fn adopt(
    record: &mut Record,
    changes: &mut HostChanges,
    origin: Provenance,
) -> Result<Vec<&'static str>> {
    record.spec.host_port = None;
    if origin == Provenance::Own {
        config::settings::free_port(&mut record.source);
        return Ok(Vec::new());
    }
    check(record)?;
    let withheld;
    (record.spec, withheld) = without_grants(record.spec.clone());
    (record.source, record.origins) = (SettingsSource::default(), None);
    record.placeholders.retain(|_, text| credentials::placeholder::is_one(text));
    record.needs_settings |= !withheld.is_empty();
    // What its maker allowed must go when its settings do.
    record.spec.egress.extend(changes.take_allowed());
    Ok(withheld)
}

fn text(entry: &VolumeEntry, content: &mut dyn Read) -> Result<String> {
    let shown = entry.path.display();
    ensure!(entry.size <= MAX_SETTINGS_BYTES, "its {shown} is larger than 8 MiB");
    std::io::read_to_string(content).with_context(|| format!("its {shown} is damaged"))
}

/// What the record's types do not rule out, and `start` would never have stored.
fn check(record: &Record) -> Result<()> {
    let mut users = record.layouts.values().map(|layout| layout.owner.uid);
    ensure!(users.all(|uid| uid != 0 && uid != PADDOCK_UID), "its settings name a reserved user");
    ensure!(record.spec.limits.pids > 0, "its settings have no limit on processes");
    ensure!(!record.spec.services.is_empty(), "its settings have no service");
    Ok(())
}

/// The spec less all that reads from, or connects to, the machine that it runs on, and the names
/// of what that was. No field is left to `..`, so that a new one must be judged here.
fn without_grants(spec: Spec) -> (Spec, Vec<&'static str>) {
    let egress = spec.hosts();
    let Spec {
        mut services,
        compose_files: _,
        agent,
        ttl,
        egress: _,
        limits,
        runtime,
        rules,
        ask,
        transparent,
        host_port: _,
        settings_file: _,
        policy_files: _,
        stack_env_files: _,
        env_file: _,
        dotenv,
        pass_env,
        workspace,
        include: _,
        port_hosts,
        build_network: _,
        secret_headers: _,
        given_secrets: _,
        mounts,
        forwards,
        secrets,
        upstream_proxy,
        extra_ca,
        dns,
    } = spec;
    // The user sees these at each start, and `check` refuses one that would mean no limit.
    let Limits { memory: _, cpus: _, pids: _, tmp: _, disk: _ } = limits;
    let builds = |service: &Service| matches!(service.image, Image::Build(_));
    let copies = |service: &Service| {
        !service.files.is_empty() || service.volumes.iter().any(|volume| volume.seed.is_some())
    };
    let withheld = [
        ("agent", agent.is_some()),
        ("build", services.iter().any(builds)),
        ("a stack's files", services.iter().any(copies)),
        ("pass_env", !pass_env.is_empty()),
        ("pass_dotenv", dotenv.is_some()),
        ("a writable root", services.iter().any(|service| service.writable_root)),
        // Another name could be a weaker runtime, and none at all must not pass unsaid.
        ("runtime", runtime.is_some()),
        ("workspace", workspace.is_some()),
        ("port_hosts", !port_hosts.is_empty()),
        ("mounts", !mounts.is_empty()),
        ("forwards", !forwards.is_empty()),
        ("secrets", !secrets.is_empty()),
        ("upstream_proxy", upstream_proxy.is_some()),
        ("extra_ca", extra_ca.is_some()),
        ("dns", !dns.is_empty()),
    ];
    for service in &mut services {
        if builds(service) {
            service.image = Image::Demo;
        }
        // A stranger must not choose what is pulled, and from where.
        service.is_never_pulled = true;
        service.writable_root = false;
        service.files.clear();
        service.volumes.iter_mut().for_each(|volume| volume.seed = None);
    }
    let spec = Spec { ttl, egress, limits, rules, ask, transparent, ..Spec::instance(services) };
    (spec, withheld.into_iter().filter_map(|(name, used)| used.then_some(name)).collect())
}

#[cfg(test)]
mod tests {
    use model::spec::{
        Build, DotenvContext, FileCopy, HostMount, NamedVolume, ServiceName, UpstreamProxy,
    };

    use super::*;

    const HOST: &str = "/home/victim";

    fn reaching_record() -> Record {
        let build = Build { context: HOST.into(), ..Build::default() };
        let mut service = Service::new(ServiceName::app(), Image::Build(build));
        service.writable_root = true;
        service.files.push(FileCopy {
            from: HOST.into(),
            to: "/a".parse().unwrap(),
            content: None,
        });
        service.volumes.push(NamedVolume {
            name: ServiceName::app(),
            path: "/b".parse().unwrap(),
            read_only: false,
            hides_image: true,
            seed: Some(HOST.into()),
        });
        let proxy = UpstreamProxy {
            host: "a".into(),
            port: 1,
            credentials_in: Some(HOST.into()),
            secret_variables: [].into(),
        };
        let spec = Spec {
            host_port: Some(8000),
            runtime: Some("victims-runtime".parse().unwrap()),
            policy_files: [HOST.into()].into(),
            stack_env_files: [HOST.into()].into(),
            env_file: Some(HOST.into()),
            dotenv: Some(DotenvContext { files: vec![HOST.into()], ..DotenvContext::default() }),
            workspace: Some(HOST.into()),
            mounts: vec![HostMount { from: HOST.into(), to: "/c".parse().unwrap() }],
            upstream_proxy: Some(proxy),
            pass_env: ["victim_key".parse().unwrap()].into(),
            secrets: [("victim_secret".parse().unwrap(), [].into())].into(),
            ..Spec::instance(vec![service])
        };
        let mut record = Record::new(spec);
        record.placeholders = credentials::placeholders(&record.spec, &Default::default());
        record
    }

    fn adopted(record: &Record, origin: Provenance) -> Result<Record> {
        let mut record = record.clone();
        adopt(&mut record, &mut HostChanges::default(), origin).map(|_| record)
    }

    #[test]
    fn a_foreign_record_keeps_nothing_of_this_machine() {
        let mut record = reaching_record();
        let kept = [("KEY".parse().unwrap(), credentials::placeholder::new("sk-1"))];
        record.placeholders.values_mut().for_each(|text| *text = "Bearer".to_owned());
        record.placeholders.extend(kept.clone());
        let record = adopted(&record, Provenance::Foreign).unwrap();
        assert!(record.needs_settings);
        assert!(matches!(
            record.spec.services[0],
            Service { writable_root: false, is_never_pulled: true, .. }
        ));
        assert_eq!(record.placeholders, kept.into());
        assert!(!record.to_json().unwrap().contains("victim"));
    }

    #[test]
    fn a_foreign_record_does_not_start_without_its_runtime_unasked() {
        let spec = Spec::instance(vec![Service::new(ServiceName::app(), Image::Demo)]);
        let record = Record::new(Spec { runtime: Some("runsc".parse().unwrap()), ..spec });
        assert!(adopted(&record, Provenance::Foreign).unwrap().needs_settings);
    }

    #[test]
    fn a_fork_keeps_all_but_the_port() {
        let record = reaching_record();
        let expected = Spec { host_port: None, ..record.spec.clone() };
        assert_eq!(adopted(&record, Provenance::Own).unwrap().spec, expected);
    }

    #[test]
    fn a_foreign_record_cannot_lift_a_limit() {
        let mut record = reaching_record();
        record.spec.limits.pids = 0;
        assert!(adopted(&record, Provenance::Foreign).is_err());
    }
}
