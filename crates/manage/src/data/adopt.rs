//! Makes another instance's state volume this one's.

use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tar::EntryType;
use wire::audit::AUDIT_FILE;
use wire::layout::{ALLOWLIST_FILE, ENDING_FILE, PADDOCK_UID, RECORD_FILE, STATE_DIR};

use super::archive::{Entry, Sink};
use crate::credentials;
use crate::instance::Record;
use crate::spec::{Image, Service, Spec, hosts};

const MAX_SETTINGS_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// An instance of this engine, whose settings are the operator's.
    Own,
    /// A file, which anyone may have written.
    Foreign,
}

pub(super) struct Adoption {
    origin: Origin,
    /// Set once the record has been seen.
    withheld: Option<Vec<&'static str>>,
}

impl Adoption {
    pub(super) fn new(origin: Origin) -> Self {
        Self { origin, withheld: None }
    }

    pub(super) fn add(
        &mut self,
        mut entry: Entry,
        content: &mut dyn Read,
        sink: &mut Sink<impl Write>,
    ) -> Result<()> {
        if entry.path == Path::new("") {
            return sink.add(&entry, content);
        }
        ensure!(
            self.origin == Origin::Own || entry.kind == EntryType::Regular,
            "{} in its state is not a file",
            entry.path.display()
        );
        let path = Path::new(STATE_DIR).join(&entry.path);
        let path = path.to_string_lossy();
        let replacement = match &*path {
            RECORD_FILE => self.record(&text(&entry, content)?)?,
            ALLOWLIST_FILE => {
                let text = text(&entry, content)?;
                hosts::from_lines(&text, &entry.path)?;
                text
            }
            ENDING_FILE => return Ok(()),
            _ if self.origin == Origin::Own || path == AUDIT_FILE => {
                return sink.add(&entry, content);
            }
            _ => return Ok(()),
        };
        entry.size = replacement.len() as u64;
        sink.add(&entry, replacement.as_bytes())
    }

    /// The settings that were left out.
    pub(super) fn finish(self) -> Result<Vec<&'static str>> {
        self.withheld.context("it holds no instance's settings")
    }

    fn record(&mut self, text: &str) -> Result<String> {
        let mut record = Record::parse(text.as_bytes())?;
        record.launch = None;
        record.spec.host_port = None;
        let mut withheld = Vec::new();
        if self.origin == Origin::Foreign {
            check(&record)?;
            (record.spec, withheld) = without_grants(record.spec);
            record.placeholders.retain(|_, text| credentials::is_placeholder(text));
            record.needs_settings |= !withheld.is_empty();
        }
        self.withheld = Some(withheld);
        record.to_json()
    }
}

fn text(entry: &Entry, content: &mut dyn Read) -> Result<String> {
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
    // With the hosts of its secrets, so that `start` can tell which were revoked.
    let egress = spec.hosts();
    let Spec {
        mut services,
        ttl,
        egress: _,
        limits,
        transparent,
        host_port: _,
        settings_file: _,
        policy_files: _,
        sources: _,
        variables_seen: _,
        stack_env_files: _,
        stack_flags: _,
        env_file: _,
        pass_env,
        workspace,
        mounts,
        forwards,
        secrets,
        upstream_proxy,
        extra_ca,
        dns,
    } = spec;
    let builds = |service: &Service| matches!(service.image, Image::Build(_));
    let copies = |service: &Service| {
        !service.files.is_empty() || service.volumes.iter().any(|volume| volume.seed.is_some())
    };
    let withheld = [
        ("build", services.iter().any(builds)),
        ("a stack's files", services.iter().any(copies)),
        ("pass_env", !pass_env.is_empty()),
        ("workspace", workspace.is_some()),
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
        service.files.clear();
        service.volumes.iter_mut().for_each(|volume| volume.seed = None);
    }
    let spec = Spec { ttl, egress, limits, transparent, ..Spec::instance(services) };
    (spec, withheld.into_iter().filter_map(|(name, used)| used.then_some(name)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{Build, FileCopy, HostMount, ServiceName, UpstreamProxy, Volume};

    const HOST: &str = "/home/victim";

    fn reaching_record() -> Record {
        let build = Build { context: HOST.into(), ..Build::default() };
        let mut service = Service::new(ServiceName::app(), Image::Build(build));
        service.files.push(FileCopy { from: HOST.into(), to: "/a".parse().unwrap() });
        service.volumes.push(Volume {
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
        Record::new(Spec {
            host_port: Some(8000),
            policy_files: [HOST.into()].into(),
            stack_env_files: [HOST.into()].into(),
            env_file: Some(HOST.into()),
            workspace: Some(HOST.into()),
            mounts: vec![HostMount { from: HOST.into(), to: "/c".parse().unwrap() }],
            upstream_proxy: Some(proxy),
            pass_env: ["victim_key".parse().unwrap()].into(),
            secrets: [("victim_secret".parse().unwrap(), [].into())].into(),
            ..Spec::instance(vec![service])
        })
    }

    fn adopted(record: &Record, origin: Origin) -> Result<Record> {
        Record::parse(Adoption::new(origin).record(&record.to_json()?)?.as_bytes())
    }

    #[test]
    fn a_foreign_record_keeps_nothing_of_this_machine() {
        let mut record = reaching_record();
        let kept = [("KEY".parse().unwrap(), credentials::placeholder())];
        record.placeholders.values_mut().for_each(|text| *text = "Bearer".to_owned());
        record.placeholders.extend(kept.clone());
        let record = adopted(&record, Origin::Foreign).unwrap();
        assert!(record.needs_settings);
        assert_eq!(record.placeholders, kept.into());
        assert!(!record.to_json().unwrap().contains("victim"));
    }

    #[test]
    fn a_fork_keeps_all_but_the_port() {
        let record = reaching_record();
        let expected = Spec { host_port: None, ..record.spec.clone() };
        assert_eq!(adopted(&record, Origin::Own).unwrap().spec, expected);
    }

    #[test]
    fn a_foreign_record_cannot_lift_a_limit() {
        let mut record = reaching_record();
        record.spec.limits.pids = 0;
        assert!(adopted(&record, Origin::Foreign).is_err());
    }
}
