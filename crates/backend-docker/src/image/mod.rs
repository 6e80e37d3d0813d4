//! From the image that a user names to one that the supervisor can run in.

mod build;
mod built;
mod files;
mod for_others;
mod installed;
mod prepare;
mod pull;
mod unused;

use std::collections::HashMap;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use backend::{ImageOptions, Images, Lock, Locks, Platform};
use bollard::models::ImageInspect;
use bollard::query_parameters::ListImagesOptions;
use layer::{LayerSettings, PathKind};
use model::plan::ImageFacts;
use model::spec::{Image, InstanceName, MountPath, Service, Spec};
use renewal::Listing;
use report::Hint;

pub use self::for_others::LocalBuilder;
use self::prepare::SourceImage;
use crate::containers::helpers::Helpers;
use crate::engine::Engine;
use crate::engine::errors::found;
use crate::labels;
use crate::own_images::OwnImage;

const MAX_BUILDS: usize = 8;

#[async_trait]
impl Images for Engine {
    async fn prepare_images(
        &self,
        instance: &InstanceName,
        spec: &Spec,
        options: &ImageOptions,
    ) -> Result<Vec<ImageFacts>> {
        let images = prepare_all(self, instance, spec, options).await?;
        // Here, loading it does not count against the instance's time.
        if !options.one_off {
            OwnImage::Egress.ensure(self).await?;
        }
        Ok(images)
    }

    async fn list_image(
        &self,
        instance: &InstanceName,
        image: &str,
        folder: &MountPath,
    ) -> Result<Option<Listing>> {
        let Some(volumes) = declared_volumes(self, image).await? else { return Ok(None) };
        let helpers = Helpers { instance: instance.clone(), image: image.to_owned() };
        let list = |container: String| async move {
            let Some(PathKind::Folder { .. }) = self.stat(&container, folder.as_str()).await?
            else {
                return Ok(None);
            };
            let mut listing = Listing::new();
            let visit = |entry, content: &mut dyn Read| {
                backend::add_to_listing(&mut listing, 1, entry, content)
            };
            self.walk(&container, folder.as_str(), visit).await?;
            Ok(Some(listing))
        };
        self.with_container(&helpers.image_access("list", &volumes), list).await
    }

    async fn built_images(&self, instance: &InstanceName) -> Result<Vec<String>> {
        let options = ListImagesOptions {
            all: true,
            filters: labels::filter_for(instance),
            ..Default::default()
        };
        let mut images = self.docker.list_images(Some(options)).await?;
        // The classic builder makes an image of each label, all with the same files.
        let parents: HashMap<_, _> =
            images.iter().map(|it| (it.parent_id.clone(), it.size)).collect();
        images.retain(|image| parents.get(&image.id) != Some(&image.size));
        images.sort_by_key(|image| image.created);
        Ok(images.into_iter().take(MAX_BUILDS).map(|image| image.id).collect())
    }

    async fn share_images(&self, from: &InstanceName, to: &InstanceName) -> Result<()> {
        built::share(self, from, to).await
    }

    async fn forget_images(&self, instance: &InstanceName) -> Result<()> {
        built::forget(self, instance).await
    }

    async fn remove_unused_images(&self) -> Result<Vec<String>> {
        let removed = [built::forget_one_offs(self).await?, unused::remove(self).await?].concat();
        build::remove_abandoned_contexts();
        Ok(removed)
    }
}

/// The `VOLUME`s of an image. `None` if it is gone.
pub(crate) async fn declared_volumes(
    engine: &Engine,
    image: &str,
) -> Result<Option<Vec<MountPath>>> {
    let Some(image) = inspect(engine, image).await? else { return Ok(None) };
    let volumes = image.config.and_then(|config| config.volumes).unwrap_or_default();
    Ok(Some(volumes.iter().filter_map(|path| path.parse().ok()).collect()))
}

async fn prepare_all(
    engine: &Engine,
    instance: &InstanceName,
    spec: &Spec,
    options: &ImageOptions,
) -> Result<Vec<ImageFacts>> {
    for service in &spec.services {
        let Image::Named(name) = &service.image else { continue };
        obtain(engine, name.as_str(), !service.is_never_pulled).await?;
    }
    let (mut sources, mut all) = (Vec::new(), Vec::new());
    for service in &spec.services {
        let _lock = lock_build(engine, service, options).await?;
        let source = source(engine, instance, spec, service, options).await?;
        let settings = LayerSettings::new(spec, service, options.one_off);
        all.push(prepare::prepared(engine, instance, &source, &settings).await?);
        sources.push(source);
    }
    let drafts = Vec::from_iter(all.iter().map(|facts| facts.layout.clone()));
    for (index, facts) in all.iter_mut().enumerate() {
        if let Some(settings) = layer::settle(spec, options, &drafts, index) {
            *facts = prepare::prepared(engine, instance, &sources[index], &settings).await?;
        }
        layer::tell_of_left_out(&spec.services[index].name, &facts.layout);
    }
    Ok(all)
}

/// The containerd image store deletes an image whose name another build takes.
async fn lock_build(
    engine: &Engine,
    service: &Service,
    options: &ImageOptions,
) -> Result<Option<Box<dyn Lock>>> {
    match &service.image {
        Image::Build(recipe) if options.one_off => {
            engine.lock(&built::one_off_name(recipe)?).await.map(Some)
        }
        _ => Ok(None),
    }
}

/// With the agent installed, if there is one.
async fn source(
    engine: &Engine,
    instance: &InstanceName,
    spec: &Spec,
    service: &Service,
    options: &ImageOptions,
) -> Result<SourceImage> {
    let base = base(engine, instance, spec, service, options).await?;
    installed::onto(engine, instance, spec, base, options).await
}

async fn base(
    engine: &Engine,
    instance: &InstanceName,
    spec: &Spec,
    service: &Service,
    options: &ImageOptions,
) -> Result<SourceImage> {
    let name = match &service.image {
        Image::Demo => OwnImage::Demo.ensure(engine).await?,
        Image::Toolbox => build::toolbox(engine).await?,
        Image::Named(name) => name.to_string(),
        Image::Build(recipe) => {
            let name = match options.one_off {
                true => built::one_off_name(recipe)?,
                false => built::name(instance, service.name.as_str()),
            };
            if options.rebuild || inspect(engine, &name).await?.is_none() {
                let id = build::from_folder(engine, instance, recipe, spec, &name, options).await?;
                return Ok(SourceImage { name, id });
            }
            name
        }
    };
    let id = inspect(engine, &name).await?.and_then(|image| image.id);
    Ok(SourceImage { id: id.ok_or_else(|| anyhow!("the engine has no image {name}"))?, name })
}

/// An image that a user's file names, pulled if the engine lacks it.
async fn obtain(engine: &Engine, name: &str, may_pull: bool) -> Result<ImageInspect> {
    let image = match inspect(engine, name).await? {
        Some(image) => image,
        None if may_pull => {
            pull::pull(engine, name).await?;
            inspect(engine, name).await?.with_context(|| format!("{name} is gone"))?
        }
        None => {
            return Err(anyhow!("the engine has no image {name}, and it is not to be pulled")
                .hint(format!("if you trust that registry, fetch it with `docker pull {name}`")));
        }
    };
    built::refuse_anothers(name, &image)?;
    Ok(image)
}

/// Returns once the disk is below its floor, and has lost a quarter of what it had free.
async fn disk_runs_out(engine: &Engine) -> String {
    // On a remote engine, each look takes a container.
    let pause =
        Duration::from_millis(if engine.disk_at_hand().await.is_some() { 50 } else { 2000 });
    let mut first = None;
    loop {
        tokio::time::sleep(pause).await;
        let Ok(Some(disk)) = engine.disk().await else { continue };
        let (had, has) = (*first.get_or_insert(disk.free), disk.free);
        if let Some(shortage) = backend::shortage(&disk)
            && (has.bytes < had.bytes / 4 * 3 || has.files < had.files / 4 * 3)
        {
            return shortage;
        }
    }
}

async fn inspect(engine: &Engine, image: &str) -> Result<Option<ImageInspect>> {
    Ok(found(engine.docker.inspect_image(image).await)?)
}
