//! From the image that a user names to one that the supervisor can run in.

mod accounts;
mod build;
pub(crate) mod built;
mod defaults;
mod dockerignore;
mod layer;
mod prepare;
mod reader;

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use bollard::models::ImageInspect;

pub(crate) use self::prepare::{has_lost_its_source, is_prepared};
use crate::engine::{Engine, found};
use crate::error::Hint;
use crate::owner::Owner;
use crate::plan::ImageFacts;
use crate::spec::{Image, InstanceName, Service, ServiceName, Spec};
use crate::{runtime, ui};

#[derive(Debug, Clone, Default)]
pub(crate) struct Options {
    /// Build again even if an earlier build is there.
    pub(crate) rebuild: bool,
    /// Who owns each service's existing data. It must go on running as that user.
    pub(crate) owners: BTreeMap<ServiceName, Owner>,
}

/// Builds, loads and prepares what each service needs, in the spec's order. Nothing is pulled.
pub(crate) async fn prepare_all(
    engine: &Engine,
    instance: &InstanceName,
    spec: &Spec,
    options: &Options,
) -> Result<Vec<ImageFacts>> {
    let mut missing = Vec::new();
    for service in &spec.services {
        if let Image::Named(name) = &service.image
            && inspect(engine, name.as_str()).await?.is_none()
        {
            missing.push(name.as_str());
        }
    }
    if !missing.is_empty() {
        let pulls: Vec<_> = missing.iter().map(|name| format!("docker pull {name}")).collect();
        return Err(anyhow!("the engine has no image {}", missing.join(", "))
            .hint(format!("fetch with `{}`, or build it", pulls.join(" && "))));
    }
    let mut all = Vec::new();
    for service in &spec.services {
        let tag = source(engine, instance, spec, service, options.rebuild).await?;
        let mut wishes = layer::Wishes::new(spec, service);
        let mut facts = prepare::prepared(engine, instance, &tag, &wishes).await?;
        wishes.data_owner = options.owners.get(&service.name).copied();
        if let Some(owner) = wishes.data_owner.filter(|owner| *owner != facts.survey.owner) {
            let (name, other) = (&service.name, facts.survey.owner);
            ui::warn(format!(
                "{name} runs as {owner}, who owns its data, and not as {other}; a new instance would"
            ));
            facts = prepare::prepared(engine, instance, &tag, &wishes).await?;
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
    rebuild: bool,
) -> Result<String> {
    match &service.image {
        Image::Demo => runtime::Image::Demo.ensure(engine).await,
        Image::Toolbox => build::toolbox(engine).await,
        Image::Named(name) => Ok(name.to_string()),
        Image::Build(recipe) => {
            let tag = built::name(instance, service.name.as_str());
            if rebuild || inspect(engine, &tag).await?.is_none() {
                build::from_folder(engine, instance, recipe, spec, &tag).await?;
            }
            Ok(tag)
        }
    }
}

async fn inspect(engine: &Engine, image: &str) -> Result<Option<ImageInspect>> {
    Ok(found(engine.docker.inspect_image(image).await)?)
}
