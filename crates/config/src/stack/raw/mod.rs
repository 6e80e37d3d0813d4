//! Checks a stack's own files, and makes the copy that Compose is given.
//!
//! Compose opens whatever `include`, `extends` and `env_file` name, and prints what it finds. So
//! those are followed here, inside the project only, and the copy holds none of them.

mod env_file;
mod environment;
mod layers;
mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use self::layers::{Layers, ServiceBody};
use super::findings::StackFindings;
use super::keys::{self, KeyTable};
use super::project::{Project, dotenv_beside, override_files};
use super::scope::{VariableScope, VariableUse};
use super::yaml::{self, Map};

const MAX_SERVICES: usize = 32;
/// With those that a profile leaves off.
const MAX_DECLARED: usize = 256;
const MAX_FILES: usize = 32;

#[derive(Default)]
pub(super) struct CheckedStack {
    /// Networks, volumes, configs and secrets.
    resources: Map,
    /// The bodies of each service that runs, in the order in which they are merged.
    services: BTreeMap<String, Vec<Map>>,
    /// The same services, as the files order them.
    pub(super) order: Vec<String>,
}

impl CheckedStack {
    /// The files for Compose to merge. Each has one body of every service that has so many.
    pub(super) fn files(&self) -> Vec<Map> {
        let deepest = self.services.values().map(Vec::len).max().unwrap_or(1);
        let file = |depth: usize| {
            let bodies =
                self.services.iter().filter_map(|(name, all)| Some((name, all.get(depth)?)));
            let mut top = self.resources.clone();
            top.insert("services".to_owned(), json!(BTreeMap::from_iter(bodies)));
            top
        };
        (0..deepest).map(file).collect()
    }
}

pub(super) fn check(
    project: &Project,
    scope: &mut VariableScope<'_>,
    findings: &mut StackFindings,
) -> Result<CheckedStack> {
    let mut checker = Checker {
        project,
        scope,
        findings,
        checked: CheckedStack::default(),
        files: BTreeSet::new(),
        services: Vec::new(),
        bases: BTreeMap::new(),
        env_files_read: 0,
        is_overriding: false,
    };
    checker.file(&project.file)?;
    checker.override_file()?;
    let declared = std::mem::take(&mut checker.services);
    let services: Vec<_> = declared.into_iter().filter_map(|it| checker.running(it)).collect();
    let file = project.file.display();
    if services.is_empty() {
        checker.findings.refuse("services", "there is no service to run without a profile");
    }
    ensure!(services.len() <= MAX_SERVICES, "{file} has more than {MAX_SERVICES} services");

    for Layers { name, .. } in &services {
        // Two files may define one service alike.
        if !checker.checked.order.contains(name) {
            checker.checked.order.push(name.clone());
        }
    }
    for service in services {
        let bodies = checker.service(&service);
        let earlier = checker.checked.services.insert(service.name.clone(), bodies.clone());
        if earlier.is_some_and(|earlier| earlier != bodies) {
            checker.findings.refuse(&format!("services.{}", service.name), TWICE);
        }
    }
    Ok(checker.checked)
}

const TWICE: &str = "two files define it; rename one";

struct Checker<'a, 'scope> {
    project: &'a Project,
    scope: &'a mut VariableScope<'scope>,
    findings: &'a mut StackFindings,
    checked: CheckedStack,
    files: BTreeSet<PathBuf>,
    services: Vec<Layers>,
    /// The services of each file that something `extends`.
    bases: BTreeMap<PathBuf, BTreeMap<String, Rc<ServiceBody>>>,
    env_files_read: usize,
    /// What is read now is merged over what has its name.
    is_overriding: bool,
}

impl Checker<'_, '_> {
    fn file(&mut self, file: &Path) -> Result<()> {
        if !self.files.insert(file.to_owned()) {
            return Ok(());
        }
        ensure!(self.files.len() <= MAX_FILES, "more than {MAX_FILES} files are included");
        self.findings.files.insert(file.to_owned());
        self.findings.dotenvs.extend(dotenv_beside(file));
        let yaml::Document { top, order } = yaml::read(file)?;
        let mut top = self.keep_allowed(top.into(), keys::TOP, "");

        let mut services = self.section(&mut top, "services");
        let mut ordered: Vec<_> =
            order.iter().filter_map(|name| services.remove_entry(name)).collect();
        ordered.extend(services);
        for (name, keys) in ordered {
            self.declare(name, Rc::new(ServiceBody { keys, file: file.to_owned() }));
            ensure!(
                self.services.len() <= MAX_DECLARED,
                "it has more than {MAX_DECLARED} services"
            );
        }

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

    fn override_file(&mut self) -> Result<()> {
        let names = override_files(&self.project.file);
        let Some(file) = names.iter().find(|file| file.is_file()) else { return Ok(()) };
        self.project.inside(self.project.stack_folder(), file)?;
        let label = self.project.short(file);
        self.findings.rewrite(&label, "merged, as Compose does");
        self.findings.hints.push(format!(
            "{label} is merged; to do without it, let `compose` name a link such as base.yaml"
        ));
        self.is_overriding = true;
        self.file(file)
    }

    fn declare(&mut self, name: String, body: Rc<ServiceBody>) {
        let mut overridden =
            self.services.iter_mut().filter(|it| self.is_overriding && it.name == name).peekable();
        if overridden.peek().is_some() {
            overridden.for_each(|service| service.bodies.push(Rc::clone(&body)));
        } else {
            self.services.push(Layers { name, bodies: vec![body] });
        }
    }

    fn include(&mut self, entry: Value, from: &Path) -> Result<()> {
        let dotenvs = self.withhold_env_files(&entry, from);
        self.findings.dotenvs.extend(dotenvs);
        let path = match entry {
            Value::Object(_) => self.keep_allowed(entry, keys::INCLUDE, "include").remove("path"),
            path => Some(path),
        };
        let paths = yaml::list(path.context("`path` is missing")?);
        ensure!(paths.len() == 1, "name one file in each entry; overrides are not merged");
        let file = self.project_file(&paths[0], from)?;
        self.file(&file)
    }

    /// A network, volume, config or secret.
    fn resource(&mut self, section: &str, name: &str, body: Value, table: &KeyTable, file: &Path) {
        let place = format!("{section}.{name}");
        let mut kept = Map::new();
        for (key, written) in self.keep_allowed(body, table, &place) {
            let value = match key.as_str() {
                "file" => self.project_path(&written, file).map(|it| it.to_string_lossy().into()),
                _ => self.switch(&written).map(Value::from),
            };
            let value = self.findings.accept(&format!("{place}.{key}"), value);
            kept.extend(value.map(|value| (key, value)));
        }
        if !kept.is_empty() || matches!(section, "networks" | "volumes") {
            self.define(section, name, kept);
        }
    }

    fn define(&mut self, section: &str, name: &str, mut body: Map) {
        let entries = self.checked.resources.entry(section).or_insert(json!({}));
        match entries.get(name).and_then(Value::as_object) {
            Some(earlier) if self.is_overriding => {
                body = earlier.clone().into_iter().chain(body).collect();
            }
            Some(earlier) if *earlier != body => {
                self.findings.refuse(&format!("{section}.{name}"), TWICE);
            }
            _ => {}
        }
        entries[name] = body.into();
    }

    fn switch(&mut self, written: &Value) -> Result<bool> {
        yaml::boolean(&self.scope.expand(yaml::text(written)?, VariableUse::Setting)?.into())
    }

    fn section(&mut self, top: &mut Map, key: &str) -> Map {
        let section = yaml::mapping(top.remove(key).unwrap_or_default());
        self.findings.accept(key, section).unwrap_or_default()
    }

    fn keep_allowed(&mut self, value: Value, table: &KeyTable, place: &str) -> Map {
        keys::keep_allowed(value, table, place, self.findings)
    }

    /// The real path of what the file `from` names.
    fn project_path(&mut self, written: &Value, from: &Path) -> Result<PathBuf> {
        let written = self.scope.expand(yaml::text(written)?, VariableUse::Path)?;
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
