//! Pushes our layer on an image once, and finds it again afterwards.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};
use layer::LayerSettings;
use model::Owner;
use model::plan::{ImageFacts, ImageLayout, NAME_FILES};
use model::spec::MountPath;
use oci::{Blob, Descriptor, Image, Repository, Tree};
use renewal::Listing;
use report::Step;
use tarball::Archive;
use tokio::task::spawn_blocking;
use wire::layout::PROGRAMS_DIR;
use wire::pod::CLOSED_DIR;

use super::Registry;
use super::files::TreeFiles;
use super::source::Source;
use crate::marks;

const LAYOUT: &str = "paddock.layout";

impl Registry {
    pub(crate) async fn prepared(
        &self,
        source: &Source,
        settings: &LayerSettings,
    ) -> Result<ImageFacts> {
        let tag = marks::key(
            "prepared-",
            &serde_json::to_string(&(self.programs.hash, &source.image.digest, settings))?,
        );
        let diff_ids: Vec<String> =
            serde_json::from_value(source.config["rootfs"]["diff_ids"].clone())?;
        let defaults = layer::defaults(&source.config["config"])?;
        let image = match Image::find(self.repository()?, &tag).await? {
            Some(image) => image,
            None => {
                let pushed = self.push(source, settings, &tag, diff_ids.clone()).await;
                pushed.with_context(|| format!("cannot prepare {}", source.name))?
            }
        };
        let (prepared, layout) = (self.name_of(&image)?, layout_of(&image)?);
        self.layouts().insert(prepared.clone(), layout.clone());
        Ok(ImageFacts { prepared, content: diff_ids.concat(), defaults, layout })
    }

    /// The paths of the volumes for which a prepared image has any content.
    pub(crate) async fn stocked(&self, prepared: &str) -> Result<BTreeSet<MountPath>> {
        let known = self.layouts().get(prepared).cloned();
        Ok(match known {
            Some(layout) => layout.stocked,
            None => layout_of(&self.find(prepared).await?.context("its image is gone")?)?.stocked,
        })
    }

    pub(crate) async fn list(&self, prepared: &str, folder: &MountPath) -> Result<Option<Listing>> {
        let Some(image) = self.find(prepared).await? else { return Ok(None) };
        // Our own layer has all of such a folder.
        let lower = if layout_of(&image)?.stocked.contains(folder) {
            image.layers.len().saturating_sub(1)
        } else {
            0
        };
        let (tree, _) = read(self.repository()?, &image.layers[lower..], &|_| {}).await?;
        let folder = Path::new(folder.as_str());
        if !tree.get(folder).is_some_and(|node| node.kind.is_dir()) {
            return Ok(None);
        }
        let (mut archive, mut listing) = (Archive::new()?, Listing::new());
        tree.write(folder, folder.parent().unwrap_or(folder), &mut archive.0)?;
        let visit = |entry, content: &mut dyn Read| {
            backend::add_to_listing(&mut listing, 1, entry, content).map(|()| true)
        };
        tarball::walk(BufReader::new(archive.into_file()?), visit)?;
        Ok(Some(listing))
    }

    async fn find(&self, prepared: &str) -> Result<Option<Image>> {
        let Some(digest) = self.digest_of(prepared) else { return Ok(None) };
        Image::find(self.repository()?, &digest).await
    }

    /// None of the image's code runs, and none of its settings stays: a runtime would give each
    /// `VOLUME` a folder on the node, and obey its `STOPSIGNAL`.
    async fn push(
        &self,
        source: &Source,
        settings: &LayerSettings,
        tag: &str,
        mut diff_ids: Vec<String>,
    ) -> Result<Image> {
        let (own, step) =
            (self.repository()?, Step::transfer(format!("Preparing {}", source.name)));
        let (tree, files) =
            read(&source.repository, &source.image.layers, &|bytes| step.advance(bytes)).await?;
        let (id, defaults) =
            (&source.image.config.digest, layer::defaults(&source.config["config"])?);
        let (mut content, layout) =
            layer::assemble(&TreeFiles(&tree), id, &self.programs, &defaults, settings).await?;
        content.folder(CLOSED_DIR, Owner::ROOT, 0o700)?;
        // As on Docker. A runtime mounts its own over them, so no volume can get the image's.
        for file in
            NAME_FILES.iter().filter(|file| layout.stocked.iter().any(|it| file.is_within(it)))
        {
            content.file(file.as_str(), layout.owner, 0o644, b"")?;
        }
        let tar = settled(content.into_file()?, &tree, &layout, settings)?;
        let (ours, diff_id) = spawn_blocking(|| Blob::layer(BufReader::new(tar))).await??;
        diff_ids.push(diff_id);

        let mut layers = Vec::new();
        for (descriptor, file) in source.image.layers.iter().cloned().zip(files) {
            own.upload(layers.push_mut(Blob { descriptor, file }), Some(&source.repository.name))
                .await?;
        }
        own.upload(layers.push_mut(ours), None).await?;
        let layers = layers.into_iter().map(|layer| layer.descriptor).collect();
        let annotations = [(LAYOUT.to_owned(), serde_json::to_string(&layout)?)].into();
        Image::push(
            own,
            tag,
            Image::bare_config(&diff_ids).to_string().as_bytes(),
            layers,
            annotations,
        )
        .await
    }
}

/// The layer as every runtime reads it alike: each path once, after the folders above it.
///
/// A hostile image might also be read one way here and another on a node. So the layer itself states each
/// path at which something is mounted, and all that is in our own folder or fills a volume.
fn settled(
    content: File,
    lower: &Tree,
    layout: &ImageLayout,
    settings: &LayerSettings,
) -> Result<File> {
    let (mut ours, mut archive) = (Tree::default(), Archive::new()?);
    ours.add_tar(content)?;
    for stated in &settings.other_mounts {
        let real = layout.real(stated);
        if !layout.stocked.iter().any(|volume| real.is_within(volume)) {
            let path = Path::new(real.as_str());
            ours.reserve(
                path,
                lower.get(path).map_or(!settings.files.contains(stated), |it| it.kind.is_dir()),
            );
        }
    }
    ours.inherit_folders(lower);
    ours.reserve(Path::new(backend::MERGE_DIR), true);
    for folder in layout.stocked.iter().map(MountPath::as_str).chain([PROGRAMS_DIR]) {
        ours.reserve(&Path::new(folder).join(Tree::OPAQUE), false);
    }
    ours.write(Path::new("/"), Path::new("/"), &mut archive.0)?;
    archive.into_file()
}

/// Also returns each layer as it was sent.
async fn read(
    repository: &Repository,
    layers: &[Descriptor],
    progress: &(dyn Fn(u64) + Sync),
) -> Result<(Tree, Vec<File>)> {
    Tree::refuse_if_larger(layers.iter().map(|layer| layer.size).fold(0, u64::saturating_add))?;
    let (mut tree, mut files) = (Tree::default(), Vec::new());
    for layer in layers {
        let file = repository.download(layer, progress).await?;
        let added = spawn_blocking(move || tree.add_layer(&file).map(|()| (tree, file))).await??;
        tree = added.0;
        files.push(added.1);
    }
    Ok((tree, files))
}

fn layout_of(image: &Image) -> Result<ImageLayout> {
    let layout =
        image.annotations.get(LAYOUT).context("the registry holds another image in its place")?;
    Ok(serde_json::from_str(layout)?)
}
