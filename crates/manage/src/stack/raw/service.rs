//! One service's keys, reduced to forms that every version of Compose reads alike.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{Checker, base_file, folder_of};
use crate::secret_files::is_env_file;
use crate::stack::scope::Use;
use crate::stack::yaml::{self, Map};
use crate::stack::{keys, shorthand};

const MAX_EXTENDS: usize = 8;

/// A service and the bases that it `extends`.
#[derive(Default)]
pub(super) struct Lineage {
    depth: usize,
    /// The names under `environment` in the bodies that are done, which beat every `env_file`.
    stated: BTreeSet<String>,
}

impl Checker<'_, '_> {
    pub(super) fn service(
        &mut self,
        name: &str,
        body: Value,
        file: &Path,
        lineage: &mut Lineage,
    ) -> Map {
        let mut written = self.sift(body, keys::SERVICE, name);
        let extends = written.contains_key("extends");
        let mut service = Map::new();

        let place = format!("{name}.env_file");
        let mut environment = Map::new();
        for entry in yaml::list(written.remove("env_file").unwrap_or_default()) {
            let variables = self.env_file(&entry, file, &place);
            environment.extend(self.findings.accept(&place, variables).unwrap_or_default());
        }
        let own = written.remove("environment").unwrap_or_default();
        let own = self.variables(own, Use::App, &format!("{name}.environment"));

        for (mut key, value) in written {
            let place = &format!("{name}.{key}");
            let checked = match key.as_str() {
                "command" | "entrypoint" => self.scope.expand_all(value, Use::App),
                "user" | "expose" => self.scope.expand_all(value, Use::Number),
                "extends" => self.extends(name, &value, file, lineage),
                "build" => self.build(value, file, extends, place),
                "healthcheck" => self.healthcheck(value, place),
                "depends_on" => self.depends_on(value, place),
                "networks" => self.networks(value, place),
                "network_mode" => {
                    key = "networks".to_owned();
                    self.network_mode(name, &value, place)
                }
                "ports" => Ok(self.each(value, place, |this, port| this.port(port, place))),
                "volumes" => Ok(self.each(value, place, |this, it| this.mount(it, file, place))),
                "configs" | "secrets" => {
                    Ok(self.each(value, place, |this, grant| this.grant(&key, grant, place)))
                }
                "deploy" => {
                    self.deploy(value, place);
                    continue;
                }
                _ => self.scope.expand_all(value, Use::Setting),
            };
            if let Some(checked) = self.findings.accept(place, checked) {
                service.insert(key, checked);
            } else if matches!(key.as_str(), "image" | "build" | "extends") {
                // The stack will not run, but with an image Compose can go on to check the rest.
                service.insert("image".to_owned(), "refused".into());
            }
        }
        environment.retain(|name, _| !lineage.stated.contains(name));
        lineage.stated.extend(own.keys().cloned());
        environment.extend(own);
        service.insert("environment".to_owned(), environment.into());
        service
    }

    fn extends(
        &mut self,
        name: &str,
        written: &Value,
        from: &Path,
        lineage: &mut Lineage,
    ) -> Result<Value> {
        lineage.depth += 1;
        ensure!(
            lineage.depth <= MAX_EXTENDS,
            "it leads in a circle, or more than {MAX_EXTENDS} deep"
        );
        let base = yaml::text(written.get("service").unwrap_or(written))?;
        let base = self.scope.expand(base, Use::Setting)?;
        let file = match written.get("file") {
            Some(file) => self.project_file(file, from)?,
            None => from.to_owned(),
        };
        self.findings.files.insert(file.to_path_buf());
        let mut top = yaml::read(&file)?.top;
        let body = self.section(&mut top, "services").remove(&base);
        let body = body.with_context(|| format!("{} has no {base}", self.project.short(&file)))?;
        let mut body = yaml::mapping(body)?;
        if body.remove("profiles").is_some() {
            self.findings.rewrite(&format!("{name}.extends"), "profiles are not inherited");
        }
        let body = self.service(name, body.into(), &file, lineage);
        self.checked.bases.push(json!({"services": {&base: body}}));
        Ok(json!({"service": base, "file": base_file(self.checked.bases.len() - 1)}))
    }

    fn build(&mut self, written: Value, file: &Path, extends: bool, place: &str) -> Result<Value> {
        let written = if written.is_string() { json!({"context": written}) } else { written };
        let mut written = self.sift(written, keys::BUILD, place);
        let context = written.remove("context").or_else(|| (!extends).then(|| ".".into()));
        let args = written.remove("args").unwrap_or_default();
        let args = self.variables(args, Use::Setting, &format!("{place}.args"));
        let mut build = self.scope.expand_all(written.into(), Use::Setting)?;
        build["args"] = args.into();
        if let Some(context) = context {
            let folder = self.project_path(&context, file)?;
            ensure!(folder.is_dir(), "the context {context} must be a folder of the project");
            build["context"] = folder.to_string_lossy().into();
        }
        Ok(build)
    }

    fn healthcheck(&mut self, written: Value, place: &str) -> Result<Value> {
        let mut written = self.sift(written, keys::HEALTHCHECK, place);
        let test = written.remove("test");
        let mut check = yaml::mapping(self.scope.expand_all(written.into(), Use::Setting)?)?;
        if check.remove("disable").as_ref().map_or(Ok(false), yaml::boolean)? {
            return Ok(json!({"test": ["NONE"]}));
        }
        if let Some(test) = test {
            check.insert("test".to_owned(), self.scope.expand_all(test, Use::App)?);
        }
        Ok(check.into())
    }

    fn depends_on(&mut self, written: Value, place: &str) -> Result<Value> {
        let mut dependencies = Map::new();
        for (name, how) in shorthand::named(self.scope.expand_all(written, Use::Setting)?)? {
            let mut how = self.sift(how, keys::DEPENDENCY, &format!("{place}.{name}"));
            let required = how.remove("required").as_ref().map_or(Ok(true), yaml::boolean)?;
            how.entry("condition").or_insert("service_started".into());
            if required || self.checked.order.contains(&name) {
                dependencies.insert(name, how.into());
            }
        }
        Ok(dependencies.into())
    }

    fn networks(&mut self, written: Value, place: &str) -> Result<Value> {
        let mut networks = shorthand::named(self.scope.expand_all(written, Use::Setting)?)?;
        for (name, how) in &mut networks {
            *how = self.sift(how.take(), keys::MEMBERSHIP, &format!("{place}.{name}")).into();
        }
        Ok(networks.into())
    }

    fn network_mode(&mut self, name: &str, written: &Value, place: &str) -> Result<Value> {
        let network = match self.scope.expand(yaml::text(written)?, Use::Setting)?.as_str() {
            "bridge" | "default" => "default".to_owned(),
            "none" => format!("{name}-alone"),
            _ => bail!(
                "remove it; services reach each other by name, and the host through `ports` and \
                 sandbox.yaml's `forwards`"
            ),
        };
        self.findings.rewrite(place, format!("joins the internal network {network}"));
        self.define("networks", &network, json!({}));
        Ok(json!({network: {}}))
    }

    fn port(&mut self, written: Value, place: &str) -> Result<Value> {
        let written = match written {
            Value::Object(_) => shorthand::short_port(&self.sift(written, keys::PORT, place))?,
            short => yaml::text(&short)?.to_owned(),
        };
        let port = shorthand::port(&self.scope.expand(&written, Use::Number)?);
        Ok(port.context(written)?.into())
    }

    fn mount(&mut self, written: Value, file: &Path, place: &str) -> Result<Value> {
        let mut mount = match self.scope.expand_all(written, Use::Path)? {
            Value::String(short) => shorthand::mount(&short)?,
            long => Value::from(self.sift(long, keys::MOUNT, place)),
        };
        let options = self.sift(mount["volume"].take(), keys::MOUNT_OPTIONS, place);
        let flag = |value: Option<&Value>| value.map_or(Ok(false), yaml::boolean);
        let mut checked = json!({
            "type": yaml::text(&mount["type"]).context("`type` is missing")?,
            "target": yaml::text(&mount["target"]).context("`target` is missing")?,
            "read_only": flag(mount.get("read_only"))?,
        });
        match (mount["type"].as_str(), mount["source"].as_str().filter(|it| !it.is_empty())) {
            (Some("bind"), source) => {
                let source = source.context("a bind's `source` is missing")?;
                let source = self.project.locate(folder_of(file), source)?;
                if is_env_file(&source) {
                    // The bind is dropped, so the app needs the file's variables another way.
                    let _unreadable = self.names_in(&source);
                }
                checked["source"] = source.to_string_lossy().into();
            }
            (Some("volume"), source) => {
                checked["volume"] = json!({"nocopy": flag(options.get("nocopy"))?});
                if let Some(name) = source {
                    checked["source"] = name.into();
                }
            }
            (Some("tmpfs"), _) => {}
            _ => bail!("use the type volume, bind or tmpfs"),
        }
        Ok(checked)
    }

    /// A service's use of a config or a secret.
    fn grant(&mut self, section: &str, written: Value, place: &str) -> Result<Value> {
        let written = if written.is_string() { json!({"source": written}) } else { written };
        let grant = self.sift(written, keys::FILE_GRANT, place);
        let grant = self.scope.expand_all(grant.into(), Use::Setting)?;
        let name = yaml::text(&grant["source"])?;
        let declared = self.checked.top.get(section).and_then(|entries| entries.get(name));
        ensure!(declared.is_some(), "{name} needs a `file` under the top-level `{section}`");
        Ok(grant)
    }

    /// Nothing in it is kept, but a request for a device must not pass unnoticed.
    fn deploy(&mut self, written: Value, place: &str) {
        for resources in self.sift(written, keys::DEPLOY, place).into_values() {
            let place = format!("{place}.resources");
            for (kind, amounts) in self.sift(resources, keys::RESOURCES, &place) {
                self.sift(amounts, keys::RESOURCE, &format!("{place}.{kind}"));
            }
        }
    }

    /// Checks each item of a list, so that one refusal does not hide the next.
    fn each(
        &mut self,
        written: Value,
        place: &str,
        mut check: impl FnMut(&mut Self, Value) -> Result<Value>,
    ) -> Value {
        let (mut kept, mut seen) = (Vec::new(), BTreeSet::new());
        for item in yaml::list(written) {
            let item = check(self, item);
            let item = self.findings.accept(place, item);
            // Two ports that differed by their address are now the same, which Compose refuses.
            kept.extend(item.filter(|item| seen.insert(item.to_string())));
        }
        kept.into()
    }
}
