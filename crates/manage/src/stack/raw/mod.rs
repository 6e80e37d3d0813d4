//! Checks a stack's own files, and makes the copy that Compose is given.
//!
//! Compose opens whatever `include`, `extends` and `env_file` name, and prints what it finds. So
//! those are followed here, inside the project only, and the copy holds none of them.

mod environment;
mod service;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use self::service::Lineage;
use super::findings::Findings;
use super::keys::{self, Table};
use super::project::Project;
use super::scope::{Scope, Use};
use super::yaml::{self, Map};

const MAX_SERVICES: usize = 32;
const MAX_FILES: usize = 32;

#[derive(Default)]
pub(super) struct Checked {
    pub(super) top: Map,
    /// Files of one service each, which others extend. See [`base_file`].
    pub(super) bases: Vec<Value>,
    /// The services that run.
    pub(super) order: Vec<String>,
}

pub(super) fn check(
    project: &Project,
    scope: &mut Scope<'_>,
    findings: &mut Findings,
) -> Result<Checked> {
    let mut checker = Checker {
        project,
        scope,
        findings,
        checked: Checked::default(),
        files: BTreeSet::new(),
        services: Vec::new(),
        env_files_read: 0,
        searched: BTreeSet::new(),
    };
    checker.file(&project.file)?;
    checker.mention_override();
    let services = checker.running_services();
    let file = project.file.display();
    if services.is_empty() {
        checker.findings.refuse("services", "there is no service to run without a profile");
    }
    ensure!(services.len() <= MAX_SERVICES, "{file} has more than {MAX_SERVICES} services");

    for Definition { name, .. } in &services {
        // Two files may define one service alike.
        if !checker.checked.order.contains(name) {
            checker.checked.order.push(name.clone());
        }
    }
    for Definition { name, body, file } in services {
        let service = checker.service(&name, body, &file, &mut Lineage::default());
        checker.define("services", &name, service.into());
    }
    Ok(checker.checked)
}

pub(super) fn base_file(index: usize) -> String {
    format!("extended-{index}.yaml")
}

struct Checker<'a, 'scope> {
    project: &'a Project,
    scope: &'a mut Scope<'scope>,
    findings: &'a mut Findings,
    checked: Checked,
    files: BTreeSet<PathBuf>,
    services: Vec<Definition>,
    env_files_read: usize,
    /// The files of bases that were read for a service that is left out.
    searched: BTreeSet<PathBuf>,
}

/// A service as it is written.
struct Definition {
    name: String,
    body: Value,
    file: PathBuf,
}

impl Checker<'_, '_> {
    fn file(&mut self, file: &Path) -> Result<()> {
        if !self.files.insert(file.to_owned()) {
            return Ok(());
        }
        ensure!(self.files.len() <= MAX_FILES, "more than {MAX_FILES} files are included");
        self.findings.files.insert(file.to_owned());
        let yaml::Document { top, order } = yaml::read(file)?;
        let mut top = self.sift(top.into(), keys::TOP, "");

        let mut services = self.section(&mut top, "services");
        let mut ordered: Vec<_> =
            order.iter().filter_map(|name| services.remove_entry(name)).collect();
        ordered.extend(services);
        let definition = |(name, body)| Definition { name, body, file: file.to_owned() };
        self.services.extend(ordered.into_iter().map(definition));

        for (section, table) in [
            ("networks", keys::NETWORK),
            ("volumes", keys::VOLUME),
            ("configs", keys::FILE),
            ("secrets", keys::FILE),
        ] {
            for (name, body) in self.section(&mut top, section) {
                self.resource(section, &name, body, table, file);
            }
        }
        for entry in yaml::list(top.remove("include").unwrap_or_default()) {
            let included = self.include(entry, file);
            self.findings.accept("include", included);
        }
        Ok(())
    }

    fn include(&mut self, entry: Value, from: &Path) -> Result<()> {
        self.withhold_env_files(&entry, from);
        let path = match entry {
            Value::Object(_) => self.sift(entry, keys::INCLUDE, "include").remove("path"),
            path => Some(path),
        };
        let paths = yaml::list(path.context("`path` is missing")?);
        ensure!(paths.len() == 1, "name one file in each entry; overrides are not merged");
        let file = self.project_file(&paths[0], from)?;
        self.file(&file)
    }

    /// A network, volume, config or secret. Of all its keys only `file` is kept.
    fn resource(&mut self, section: &str, name: &str, body: Value, table: &Table, file: &Path) {
        let place = format!("{section}.{name}");
        if let Some(written) = self.sift(body, table, &place).remove("file") {
            let path = self.project_path(&written, file);
            if let Some(path) = self.findings.accept(&format!("{place}.file"), path) {
                self.define(section, name, json!({"file": path.to_string_lossy()}));
            }
        } else if matches!(section, "networks" | "volumes") {
            self.define(section, name, json!({}));
        }
    }

    fn define(&mut self, section: &str, name: &str, body: Value) {
        let entries = self.checked.top.entry(section).or_insert(json!({}));
        if entries.get(name).is_some_and(|earlier| *earlier != body) {
            self.findings.refuse(&format!("{section}.{name}"), "two files define it; rename one");
        }
        entries[name] = body;
    }

    /// As with `docker compose up`, a service with a profile runs only if that is asked for.
    fn running_services(&mut self) -> Vec<Definition> {
        let mut services = std::mem::take(&mut self.services);
        services.retain_mut(|service| {
            let profiles = service.body.as_object_mut().and_then(|body| body.remove("profiles"));
            let profiles = yaml::list(profiles.unwrap_or_default());
            let profiles: Vec<_> = profiles.iter().filter_map(Value::as_str).collect();
            let runs = profiles.is_empty() || profiles.iter().any(|p| self.scope.has_profile(p));
            if !runs {
                let remedy =
                    format!("`env: {{COMPOSE_PROFILES: {}}}` in sandbox.yaml", profiles[0]);
                self.findings.rewrite(&service.name, format!("left out; {remedy} starts it"));
                self.withhold_env_files(&service.body, &service.file);
            }
            runs
        });
        services
    }

    fn mention_override(&mut self) {
        for extension in ["override.yaml", "override.yml"] {
            let file = self.project.file.with_extension(extension);
            if file.exists() {
                self.findings.rewrite(&self.project.short(&file), "not read");
            }
        }
    }

    fn section(&mut self, top: &mut Map, key: &str) -> Map {
        let section = yaml::mapping(top.remove(key).unwrap_or_default());
        self.findings.accept(key, section).unwrap_or_default()
    }

    fn sift(&mut self, value: Value, table: &Table, place: &str) -> Map {
        keys::sift(value, table, place, self.findings)
    }

    /// The real path of what the file `from` names.
    fn project_path(&mut self, written: &Value, from: &Path) -> Result<PathBuf> {
        let written = self.scope.expand(yaml::text(written)?, Use::Path)?;
        self.project.inside(folder_of(from), written)
    }

    /// The same, for something that is about to be read. A pipe would never end.
    fn project_file(&mut self, written: &Value, from: &Path) -> Result<PathBuf> {
        let path = self.project_path(written, from)?;
        ensure!(path.is_file(), "{} is not a file of the project", self.project.short(&path));
        Ok(path)
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}
