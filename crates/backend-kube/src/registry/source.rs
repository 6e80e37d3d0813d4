//! Finds the image that a service runs, or has it built.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use backend::ImageOptions;
use model::Owner;
use model::spec::{self, InstanceName, Service, Spec};
use oci::{Image, Reference, Repository};
use report::{Hint, Step};
use serde_json::{Value, json};

use super::Registry;
use crate::marks;

pub(crate) struct Source {
    /// As the user knows it.
    pub(super) name: String,
    pub(super) repository: Repository,
    pub(crate) image: Image,
    pub(super) config: Value,
    /// It was built from a project's folder.
    pub(crate) is_the_instances_own: bool,
}

impl Registry {
    /// `earlier` is the digest of a build that may be used again.
    pub(crate) async fn source(
        &self,
        instance: &InstanceName,
        spec: &Spec,
        service: &Service,
        options: &ImageOptions,
        earlier: Option<&str>,
    ) -> Result<Source> {
        let (own, name) = (self.repository()?, service.image.to_string());
        let install =
            spec.agent.as_ref().and_then(|agent| Some((&agent.preset, agent.install.as_ref()?)));
        let build = || self.build(instance, spec, service, options);
        let mut repository = own.other(own.name.clone());
        let image = match (&service.image, install) {
            (spec::Image::Demo, None) => {
                let settings = json!({"Cmd": ["/demo"], "ExposedPorts": {"5173/tcp": {}}});
                self.own_image("demo", settings, |root| {
                    root.file("/demo", Owner::ROOT, 0o755, &(self.programs.demo)())
                })
                .await?
            }
            (spec::Image::Named(_), None) => {
                repository = own.other(allowed(&name, service, &own.name)?);
                let found = Image::find(&repository, &repository.name.version).await;
                let found = found.and_then(|found| found.context("the registry has no such image"));
                found
                    .with_context(|| format!("cannot pull {name}"))
                    .hint("on Kubernetes, an image must be in a registry")?
            }
            (spec::Image::Build(_), _) => {
                let earlier = earlier.filter(|_| !options.reinstall);
                match if let Some(digest) = earlier {
                    Image::find(own, digest).await?
                } else {
                    None
                } {
                    Some(image) => image,
                    None => build().await?,
                }
            }
            // These hold nothing of a project's, so one caller builds them for all.
            (image, _) => {
                let base = if *image == spec::Image::Toolbox {
                    self.builder.toolbox_name()
                } else {
                    name.clone()
                };
                let tag =
                    marks::key("shared-", &format!("{base} {install:?} {}", Image::ARCHITECTURE));
                match Image::find(own, &tag).await?.filter(|_| !options.reinstall) {
                    Some(image) => image,
                    None => build().await?.tag(own, &tag).await?,
                }
            }
        };
        let config =
            image.read_config(&repository).await.with_context(|| format!("cannot use {name}"))?;
        let is_the_instances_own = matches!(service.image, spec::Image::Build(_));
        let name =
            if is_the_instances_own { format!("the image of {}", service.name) } else { name };
        Ok(Source { name, repository, image, config, is_the_instances_own })
    }

    async fn build(
        &self,
        instance: &InstanceName,
        spec: &Spec,
        service: &Service,
        options: &ImageOptions,
    ) -> Result<Image> {
        let (own, id) =
            (self.repository()?, self.builder.build(instance, spec, service, options).await?);
        let tag = marks::key("built-", &id);
        if let Some(image) = Image::find(own, &tag).await? {
            return Ok(image);
        }
        let _step = Step::begin(format!("Pushing the image of {}", service.name));
        let saved = self.builder.save(&id).await?;
        let (config, layers) = tokio::task::spawn_blocking(|| oci::read_saved(saved)).await??;
        for layer in &layers {
            own.upload(layer, None).await?;
        }
        let layers = layers.into_iter().map(|layer| layer.descriptor).collect();
        Image::push(own, &tag, &config, layers, BTreeMap::new()).await
    }
}

/// The name may come from an untrusted file.
fn allowed(name: &str, service: &Service, own: &Reference) -> Result<Reference> {
    let reference: Reference = name.parse()?;
    if reference.is_beside(own) {
        return Err(anyhow!("{name} lies among the images that were made for other sandboxes")
            .hint("keep your own images in another repository"));
    }
    if service.is_never_pulled {
        return Err(anyhow!("{name} is not to be pulled, and a cluster has no local images")
            .hint(format!("if you trust it, name it yourself, with `--image {name}` or `-f FILE` and no `pull_policy: never`")));
    }
    Ok(reference)
}
