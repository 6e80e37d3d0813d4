//! Commits our layer on an image once, and finds it again afterwards.

use anyhow::{Context, Result, ensure};
use backend::Locks;
use bollard::models::{ContainerConfig, ImageSummary};
use bollard::query_parameters::CommitContainerOptions;
use layer::LayerSettings;
use model::plan::{ImageDefaults, ImageFacts, ImageLayout};
use model::spec::InstanceName;
use report::Step;
use sha2::{Digest, Sha256};

use super::files::ContainerFiles;
use super::inspect;
use crate::containers::helpers::Helpers;
use crate::engine::Engine;
use crate::labels;

const REPOSITORY: &str = "paddock-prepared";
const LAYOUT_LABEL: &str = "paddock.survey";

/// An image by its ID, since its name may come to mean another at any moment.
pub(super) struct SourceImage {
    pub(super) name: String,
    pub(super) id: String,
}

/// The tag depends on the image's name and not its ID, so a rebuilt image replaces the old layer.
pub(super) async fn prepared(
    engine: &Engine,
    instance: &InstanceName,
    source: &SourceImage,
    settings: &LayerSettings,
) -> Result<ImageFacts> {
    let image = &source.name;
    let key = serde_json::to_string(&(engine.programs.hash, image, settings))?;
    let version = format!("{:.16x}", Sha256::digest(key));
    let tag = format!("{REPOSITORY}:{version}");
    let (source, cached) = tokio::try_join!(inspect(engine, &source.id), lookup(engine, &tag))?;
    let source = source.with_context(|| format!("the engine has no image {image}"))?;
    let source_id = source.id.unwrap_or_default();
    let content = source.root_fs.and_then(|root| root.layers).unwrap_or_default().concat();
    let defaults = layer::defaults(&serde_json::to_value(source.config)?)?;

    let is_current = |(_, layout): &(String, ImageLayout)| layout.source == source_id;
    if let Some((prepared, layout)) = cached.filter(is_current) {
        return Ok(ImageFacts { prepared, content, defaults, layout });
    }
    let _lock = engine.lock(&tag).await?;
    let (prepared, layout) = match lookup(engine, &tag).await?.filter(is_current) {
        Some(made_meanwhile) => made_meanwhile,
        None => {
            let _step = Step::begin(format!("Preparing {image}"));
            let committed =
                commit(engine, instance, &source_id, &defaults, settings, version).await;
            committed.with_context(|| format!("cannot prepare {image}"))?
        }
    };
    Ok(ImageFacts { prepared, content, defaults, layout })
}

pub(crate) fn is_prepared(image: &ImageSummary) -> bool {
    image.labels.contains_key(LAYOUT_LABEL)
}

/// Whether this is a prepared image whose source no longer has a name, so that no start can use it.
pub(crate) async fn has_lost_its_source(engine: &Engine, image: &ImageSummary) -> Result<bool> {
    let Some(layout) = image.labels.get(LAYOUT_LABEL) else { return Ok(false) };
    let Ok(layout) = serde_json::from_str::<ImageLayout>(layout) else { return Ok(false) };
    let source = inspect(engine, &layout.source).await?;
    Ok(source.is_none_or(|source| {
        [source.repo_tags, source.repo_digests].iter().flatten().all(Vec::is_empty)
    }))
}

async fn lookup(engine: &Engine, tag: &str) -> Result<Option<(String, ImageLayout)>> {
    Ok(inspect(engine, tag).await?.and_then(|image| {
        let layout = serde_json::from_str(image.config?.labels?.get(LAYOUT_LABEL)?).ok()?;
        Some((image.id?, layout))
    }))
}

/// The container is never started, so none of the image's code runs.
async fn commit(
    engine: &Engine,
    instance: &InstanceName,
    source: &str,
    defaults: &ImageDefaults,
    settings: &LayerSettings,
    version: String,
) -> Result<(String, ImageLayout)> {
    let helpers = &Helpers { instance: instance.clone(), image: source.to_owned() };
    let draft = &helpers.layer_draft(&defaults.volumes);
    let commit = |container: String| async move {
        let image = ContainerFiles { engine, helpers, container: &container };
        let (archive, layout) =
            layer::assemble(&image, source, &engine.programs, defaults, settings).await?;
        engine.upload(&container, "/", archive.into_stream()?).await?;
        // The layer is shared between instances, so it must not pass for this one's.
        let mut labels: std::collections::HashMap<_, _> =
            draft.labels.keys().map(|key| (key.clone(), String::new())).collect();
        labels.insert(labels::PROGRAMS.to_owned(), engine.programs.hash.to_owned());
        labels.insert(LAYOUT_LABEL.to_owned(), serde_json::to_string(&layout)?);
        let options = CommitContainerOptions {
            container: Some(container.clone()),
            repo: Some(REPOSITORY.to_owned()),
            tag: Some(version),
            ..CommitContainerOptions::default()
        };
        let config = ContainerConfig { labels: Some(labels), ..ContainerConfig::default() };
        let id = engine.bulk().commit_container(options, config).await?.id;
        ensure!(!id.is_empty(), "the engine committed no image");
        Ok((id, layout))
    };
    engine.with_container(draft, commit).await
}
