//! The names under which an instance keeps the images that were built for it.

use anyhow::{Result, ensure};
use bollard::models::ImageInspect;
use bollard::query_parameters::{ListImagesOptions, RemoveImageOptions, TagImageOptions};
use model::spec::{Build, InstanceName};
use sha2::{Digest, Sha256};

use crate::engine::Engine;
use crate::labels;

const REPOSITORY: &str = "paddock-build";
const ONE_OFFS: &str = "paddock-run:";
pub(super) const AGENTS: &str = "paddock-agent:";
/// The images in these may hold the files of one project.
pub(super) const PRIVATE: [&str; 4] = ["paddock-build:", ONE_OFFS, AGENTS, "paddock-prepared:"];
/// As `docker images` shows an ID.
const SHORT_ID: usize = 12;

pub(super) fn name(instance: &InstanceName, service: &str) -> String {
    format!("{REPOSITORY}:{instance}_{service}")
}

/// For an image that an untrusted file has named, since the names of ours are easy to guess. So are
/// a few digits of an ID, by which the engine also finds the steps of any build.
pub(super) fn refuse_anothers(name: &str, image: &ImageInspect) -> Result<()> {
    let tags = image.repo_tags.as_deref().unwrap_or_default();
    let is_private = |tag: &String| PRIVATE.iter().any(|start| tag.starts_with(start));
    ensure!(
        tags.is_empty() || !tags.iter().all(is_private),
        "{name} was made for another sandbox; to share it, give it a name with `docker tag`"
    );
    let [id, digits] =
        [image.id.as_deref().unwrap_or_default(), name].map(|it| it.trim_start_matches("sha256:"));
    let is_guess = digits.len() < SHORT_ID && id.starts_with(digits);
    ensure!(
        !is_guess || tags.contains(&format!("{name}:latest")),
        "the engine has no image {name}"
    );
    Ok(())
}

/// One name for each project, so that none displaces another's image or prepared layer.
pub(super) fn one_off_name(build: &Build) -> Result<String> {
    Ok(format!("{ONE_OFFS}{:.16x}", Sha256::digest(serde_json::to_vec(build)?)))
}

/// Takes the names from the images that one-offs built and that are over a day old, and returns
/// them. A younger one may be about to be used.
pub(crate) async fn forget_one_offs(engine: &Engine) -> Result<Vec<String>> {
    let options =
        ListImagesOptions { filters: labels::filter(labels::INSTANCE), ..Default::default() };
    let (now, mut forgotten) = (engine.clock().await?, Vec::new());
    let images = engine.docker.list_images(Some(options)).await?.into_iter();
    let old = images.filter(|image| now.saturating_sub(image.created.unsigned_abs()) > 24 * 3600);
    for tag in old.flat_map(|image| image.repo_tags).filter(|tag| tag.starts_with(ONE_OFFS)) {
        let gone = engine.docker.remove_image(&tag, None::<RemoveImageOptions>, None).await;
        forgotten.extend(gone.is_ok().then_some(tag));
    }
    Ok(forgotten)
}

/// Lets `to` run the very images that `from` runs, whatever has become of their folders.
pub(crate) async fn share(engine: &Engine, from: &InstanceName, to: &InstanceName) -> Result<()> {
    for service in services(engine, from).await? {
        let (repo, tag) = (Some(REPOSITORY.to_owned()), Some(format!("{to}_{service}")));
        engine.docker.tag_image(&name(from, &service), Some(TagImageOptions { repo, tag })).await?;
    }
    Ok(())
}

pub(crate) async fn forget(engine: &Engine, instance: &InstanceName) -> Result<()> {
    for service in services(engine, instance).await? {
        let name = name(instance, &service);
        // If something else still uses the image, it is right that it stays.
        let _in_use = engine.docker.remove_image(&name, None::<RemoveImageOptions>, None).await;
    }
    Ok(())
}

async fn services(engine: &Engine, instance: &InstanceName) -> Result<Vec<String>> {
    // A fork's images have the label of its source.
    let options =
        ListImagesOptions { filters: labels::filter(labels::INSTANCE), ..Default::default() };
    let (images, prefix) = (engine.docker.list_images(Some(options)).await?, name(instance, ""));
    let tags = images.iter().flat_map(|image| &image.repo_tags);
    Ok(tags.filter_map(|tag| tag.strip_prefix(&prefix)).map(String::from).collect())
}
