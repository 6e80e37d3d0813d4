//! The bodies that make up a service: its bases, its own, and then the override file's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Error, Result, ensure};
use serde_json::Value;

use super::{Checker, MAX_FILES};
use crate::stack::scope::VariableUse;
use crate::stack::yaml;

const MAX_EXTENDS: usize = 8;
const MAX_PROFILES: usize = 64;

/// A service as one file writes it.
pub(super) struct ServiceBody {
    pub(super) keys: Value,
    pub(super) file: PathBuf,
}

pub(super) struct Layers {
    pub(super) name: String,
    /// Each is merged over those before it.
    pub(super) bodies: Vec<Rc<ServiceBody>>,
}

impl Checker<'_, '_> {
    /// With the bases that it `extends`, unless its profiles leave it off.
    pub(super) fn running(&mut self, Layers { name, bodies: written }: Layers) -> Option<Layers> {
        let (mut bodies, mut errors) = (Vec::new(), Vec::new());
        for body in written {
            let mut chain = vec![body];
            errors.extend(self.add_bases(&mut chain).err());
            bodies.extend(chain.into_iter().rev());
        }
        let profiles = self.profiles(&bodies);
        let profiles = self.findings.accept(&format!("{name}.profiles"), profiles)?;
        if let Some(first) = profiles.first()
            && !profiles.iter().any(|profile| self.scope.has_profile(profile))
        {
            self.findings.rewrite(&name, format!("left out; COMPOSE_PROFILES={first} starts it"));
            for body in &bodies {
                self.withhold_env_files(&body.keys, &body.file);
            }
            return None;
        }
        let refuse = |error: Error| self.findings.refuse(&format!("{name}.extends"), error);
        errors.into_iter().for_each(refuse);
        Some(Layers { name, bodies })
    }

    fn add_bases(&mut self, chain: &mut Vec<Rc<ServiceBody>>) -> Result<()> {
        while let Some(body) = chain.last().cloned()
            && let Some(written) = body.keys.get("extends").filter(|it| !it.is_null())
        {
            ensure!(
                chain.len() <= MAX_EXTENDS,
                "it leads in a circle, or more than {MAX_EXTENDS} deep"
            );
            let base = yaml::text(written.get("service").unwrap_or(written))?;
            let base = self.scope.expand(base, VariableUse::Setting)?;
            let file = match written.get("file") {
                Some(file) => self.project_file(file, &body.file)?,
                None => body.file.clone(),
            };
            chain.push(self.base(&file, &base)?);
        }
        Ok(())
    }

    /// Each file is read once, which bounds the work.
    fn base(&mut self, file: &Path, name: &str) -> Result<Rc<ServiceBody>> {
        if !self.bases.contains_key(file) {
            ensure!(self.bases.len() < MAX_FILES, "bases come from at most {MAX_FILES} files");
            self.findings.files.insert(file.to_owned());
            self.bases.insert(file.to_owned(), Default::default());
            let services = self.section(&mut yaml::read(file)?.top, "services").into_iter();
            let body = |(name, keys)| (name, Rc::new(ServiceBody { keys, file: file.to_owned() }));
            self.bases.insert(file.to_owned(), services.map(body).collect());
        }
        let base = self.bases[file].get(name).cloned();
        base.with_context(|| format!("{} has no {name}", self.project.short(file)))
    }

    fn profiles(&mut self, bodies: &[Rc<ServiceBody>]) -> Result<BTreeSet<String>> {
        let written = bodies.iter().flat_map(|body| yaml::items(&body.keys["profiles"]));
        ensure!(written.clone().count() <= MAX_PROFILES, "it has more than {MAX_PROFILES}");
        written
            .map(|profile| self.scope.expand(yaml::text(profile)?, VariableUse::Setting))
            .collect()
    }
}
