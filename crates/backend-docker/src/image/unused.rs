//! Our own images and layers that no start can use any more.

use anyhow::Result;
use bollard::models::ImageSummary;
use bollard::query_parameters::{ListImagesOptions, RemoveImageOptions};

use super::prepare;
use crate::engine::Engine;
use crate::labels;

pub(super) async fn remove(engine: &Engine) -> Result<Vec<String>> {
    let options =
        ListImagesOptions { filters: labels::filter(labels::PROGRAMS), ..Default::default() };
    let mut images = engine.docker.list_images(Some(options)).await?;
    // A prepared image must go before the one that it was made from can.
    images.sort_by_key(|summary| !prepare::is_prepared(summary));
    let mut removed = Vec::new();
    for summary in &images {
        if is_obsolete(engine, summary).await? {
            let name = tags(summary).next().unwrap_or(&summary.id);
            // The engine refuses while a container uses it, and then it should stay.
            let gone = engine.docker.remove_image(name, None::<RemoveImageOptions>, None).await;
            removed.extend(gone.is_ok().then(|| name.clone()));
        }
    }
    Ok(removed)
}

async fn is_obsolete(engine: &Engine, summary: &ImageSummary) -> Result<bool> {
    // An image that somebody built on one of ours has our labels too.
    if tags(summary).any(|tag| !tag.starts_with("paddock-")) {
        return Ok(false);
    }
    let is_current =
        summary.labels.get(labels::PROGRAMS).is_some_and(|hash| hash == engine.programs.hash);
    Ok(!is_current
        || tags(summary).next().is_none()
        || prepare::has_lost_its_source(engine, summary).await?)
}

fn tags(summary: &ImageSummary) -> impl Iterator<Item = &String> {
    summary.repo_tags.iter().filter(|tag| *tag != "<none>:<none>")
}
