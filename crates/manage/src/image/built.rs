//! The names under which an instance keeps the images that were built for it.

use anyhow::Result;
use bollard::query_parameters::{ListImagesOptions, RemoveImageOptions, TagImageOptions};

use crate::engine::{Engine, labels, with_label};
use crate::spec::InstanceName;

const REPOSITORY: &str = "paddock-build";

pub(super) fn name(instance: &InstanceName, service: &str) -> String {
    format!("{REPOSITORY}:{instance}_{service}")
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
    let options = ListImagesOptions { filters: with_label(labels::INSTANCE), ..Default::default() };
    let (images, prefix) = (engine.docker.list_images(Some(options)).await?, name(instance, ""));
    let tags = images.iter().flat_map(|image| &image.repo_tags);
    Ok(tags.filter_map(|tag| tag.strip_prefix(&prefix)).map(String::from).collect())
}
