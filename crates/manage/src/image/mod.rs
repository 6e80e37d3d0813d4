//! From the image that a user names to one that the supervisor can run in.

mod accounts;
mod build;
pub(crate) mod built;
mod defaults;
mod layer;
mod prepare;
mod reader;

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use bollard::models::ImageInspect;
use config::Variables;
use model::Owner;
use model::plan::ImageFacts;
use model::spec::{Image, InstanceName, Service, ServiceName, Spec};
use report::{Hint, events};

pub(crate) use self::build::{BuildAudit, remove_abandoned_contexts};
pub(crate) use self::prepare::{has_lost_its_source, is_prepared};
use crate::engine::{Engine, found};
use crate::lock::Lock;
use crate::runtime;
use self::prepare::Source;

#[derive(Clone, Default)]
pub(crate) struct Options {
    /// Build again even if an earlier build is there.
    pub(crate) rebuild: bool,
    /// Who owns each service's existing data. It must go on running as that user.
    pub(crate) owners: BTreeMap<ServiceName, Owner>,
    /// For each service that has run, whether its home was `/root`.
    pub(crate) live_in_root: BTreeMap<ServiceName, bool>,
    /// The images are for `run` and its like, and belong to no instance.
    pub(crate) one_off: bool,
    /// For the login of `upstream_proxy`.
    pub(crate) variables: Variables,
    /// Receives what the builds asked their proxies for.
    pub(crate) audit: BuildAudit,
}

/// Builds, loads and prepares what each service needs, in the spec's order.
/// Only a build pulls images.
pub(crate) async fn prepare_all(
    engine: &Engine,
    instance: &InstanceName,
    spec: &Spec,
    options: &Options,
) -> Result<Vec<ImageFacts>> {
    let mut missing = Vec::new();
    for service in &spec.services {
        let Image::Named(name) = &service.image else { continue };
        match inspect(engine, name.as_str()).await? {
            Some(image) => built::refuse_anothers(name.as_str(), &image)?,
            None => missing.push(name.as_str()),
        }
    }
    if !missing.is_empty() {
        let pulls: Vec<_> = missing.iter().map(|name| format!("docker pull {name}")).collect();
        return Err(anyhow!("the engine has no image {}", missing.join(", "))
            .hint(format!("fetch with `{}`, or build it", pulls.join(" && "))));
    }
    let mut all = Vec::new();
    for service in &spec.services {
        // The containerd image store deletes an image whose name another build takes.
        let _lock = match &service.image {
            Image::Build(recipe) if options.one_off => {
                Some(Lock::acquire(engine, &built::one_off_name(recipe)?).await?)
            }
            _ => None,
        };
        let source = source(engine, instance, spec, service, options).await?;
        let mut wishes = layer::Wishes::new(spec, service);
        if let Some(settled) = options.live_in_root.get(&service.name) {
            wishes.lives_in_root = *settled;
        }
        let mut facts = prepare::prepared(engine, instance, &source, &wishes).await?;
        wishes.data_owner = options.owners.get(&service.name).copied();
        if let Some(owner) = wishes.data_owner.filter(|owner| *owner != facts.layout.owner) {
            let (name, other) = (&service.name, facts.layout.owner);
            events::warn(format!(
                "{name} runs as {owner}, who owns its data, and not as {other}; a new instance would"
            ));
            facts = prepare::prepared(engine, instance, &source, &wishes).await?;
        }
        all.push(facts);
    }
    Ok(all)
}

async fn source(
    engine: &Engine,
    instance: &InstanceName,
    spec: &Spec,
    service: &Service,
    options: &Options,
) -> Result<Source> {
    let name = match &service.image {
        Image::Demo => runtime::Image::Demo.ensure(engine).await?,
        Image::Toolbox => build::toolbox(engine).await?,
        Image::Named(name) => name.to_string(),
        Image::Build(recipe) => {
            let name = match options.one_off {
                true => built::one_off_name(recipe)?,
                false => built::name(instance, service.name.as_str()),
            };
            if options.rebuild || inspect(engine, &name).await?.is_none() {
                let id = build::from_folder(engine, instance, recipe, spec, &name, options).await?;
                return Ok(Source { name, id });
            }
            name
        }
    };
    let id = inspect(engine, &name).await?.and_then(|image| image.id);
    Ok(Source { id: id.ok_or_else(|| anyhow!("the engine has no image {name}"))?, name })
}

async fn inspect(engine: &Engine, image: &str) -> Result<Option<ImageInspect>> {
    Ok(found(engine.docker.inspect_image(image).await)?)
}
