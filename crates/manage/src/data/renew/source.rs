//! Where a volume's first content comes from, and the helper that merges it in.

use std::fmt;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use model::plan::{ImageFacts, Plan, Volume};
use model::spec::{MountPath, Spec};
use renewal::{Item, Job, Listing, Name, Report};
use report::{Hint, Step};
use sha2::{Digest, Sha256};
use tar::EntryType;
use tarball::{Archive, TarEntry, self};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;
use workspace::pack::{Inclusion, self};

use crate::compose::{Container, Mount};
use crate::data::BUFFER;
use crate::engine::{Engine, Holder, Lifetime, PathKind, Stream, found};
use crate::instance::Instance;
use crate::runtime;
use super::Target;

/// Where the helper has the volume. No image has a say in what lies there.
pub(super) const VOLUME: &str = "/.paddock/volume";
/// Room for the listings of a million files.
const HELPER_MEMORY: i64 = 2 << 30;

pub(super) enum Source<'a> {
    Image(&'a ImageFacts),
    /// A folder of the project that a stack binds.
    Folder {
        folder: &'a Path,
        plan: &'a Plan,
        spec: &'a Spec,
    },
}

pub(super) enum Content {
    /// The ID of a prepared image.
    Image(String),
    /// For a holder's root.
    Tar(File),
}

impl Source<'_> {
    /// Changes whenever its files do.
    pub(super) fn version(&self) -> String {
        let folder = match self {
            Self::Image(image) => return image.version(),
            Self::Folder { folder, .. } => folder,
        };
        let mut hash = Sha256::new();
        for entry in walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten() {
            let stamp = entry.metadata().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
            hash.update(format!("{:?} {:?}", entry.path(), stamp.ok()));
        }
        format!("{:.32x}", hash.finalize())
    }

    pub(super) fn is_empty(&self, path: &MountPath) -> bool {
        matches!(self, Self::Image(image) if !image.layout.stocked.contains(path))
    }

    /// Where the helper finds its files.
    pub(super) fn folder(&self, target: &Target) -> String {
        match self {
            Self::Image(_) => target.path.to_string(),
            Self::Folder { .. } => Holder::path(&target.volume.name),
        }
    }

    pub(super) async fn read(
        &self,
        instance: &Instance,
        target: &Target<'_>,
    ) -> Result<(Content, Listing)> {
        let (folder, plan, spec) = match self {
            Self::Image(ImageFacts { prepared, .. }) => {
                let listing = list_image(instance, prepared, target.path).await?;
                return Ok((Content::Image(prepared.clone()), listing.context("it is gone")?));
            }
            Self::Folder { folder, plan, spec } => (folder, plan, spec),
        };
        // Stored settings may name a folder that was judged long ago.
        let real = folder.canonicalize().with_context(|| format!("cannot find {self}"))?;
        ensure!(real == *folder, "{self} has become a link");
        let _step = Step::begin(format!("Copying {}", folder.display()));
        let (Volume { name, owner, .. }, mut archive) = (target.volume, Archive::new()?);
        let is_shared = plan.mounts_of(name).count() > 1;
        archive.folder(name, *owner, if is_shared { 0o777 } else { 0o755 })?;
        folder::pack(&mut archive, folder, name.as_ref(), *owner, spec, |_| Inclusion::Include)
            .hint("if another container left its data there, move that folder aside")?;
        let (mut tar, mut listing) = (archive.into_file()?, Listing::new());
        let visit =
            |entry, content: &mut dyn Read| add(&mut listing, entry, content).map(|()| true);
        tarball::walk(BufReader::with_capacity(BUFFER, &tar), visit)?;
        tar.rewind()?;
        Ok((Content::Tar(tar), listing))
    }
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Image(_) => formatter.write_str("the image"),
            Self::Folder { folder, .. } => folder.display().fmt(formatter),
        }
    }
}

impl Content {
    /// For a volume that no app has seen. The engine itself does this from an image.
    pub(super) async fn fill(self, instance: &Instance, volume: &Volume) -> Result<()> {
        let (engine, volumes) = (&instance.engine, [volume.name.clone()]);
        let upload = async |holder: Holder| self.upload(engine, &holder.container).await;
        Holder::with(engine, &instance.name, &volumes, upload).await
    }

    /// The helper is our own static program, so none of the image's code runs.
    pub(super) async fn merge(
        self,
        instance: &Instance,
        target: &Target<'_>,
        job: &Job,
    ) -> Result<Report> {
        let engine = &instance.engine;
        let image = match &self {
            Self::Image(image) => image.clone(),
            Self::Tar(_) => runtime::Image::Helper.ensure(engine).await?,
        };
        let mut helper = Container::helper(&instance.name, "renew", &image, &["renew"]);
        helper.user = target.volume.owner.to_string();
        helper.working_dir = Some("/".to_owned());
        helper.read_only = matches!(self, Self::Image(_));
        (helper.mem_limit, helper.memswap_limit) = (HELPER_MEMORY, HELPER_MEMORY);
        helper.logging.driver = "none".to_owned();
        helper.logging.options.clear();
        helper.volumes = vec![Mount::volume(&target.volume.name, VOLUME).without_copy()];
        // A VOLUME shows the image's files only as a copy, which the engine makes.
        for path in declared_volumes(engine, &image).await?.unwrap_or_default() {
            if path.is_within(target.path) || target.path.is_within(&path) {
                helper.volumes.push(Mount { source: None, ..Mount::volume("", path.as_str()) });
            } else {
                helper.tmpfs.push(format!("{path}:rw"));
            }
        }
        let container = engine.create(&helper, Lifetime::WhileAttached).await?;
        self.upload(engine, &container).await?;
        let Stream { mut reader, mut writer } = engine.start_attached(&container, true).await?;
        writer.write_all(format!("{}\n", serde_json::to_string(job)?).as_bytes()).await?;
        writer.flush().await?;
        let mut report = Vec::new();
        reader.read_to_end(&mut report).await?;
        engine.remove(&container).await?;
        serde_json::from_slice(&report).context("the helper was cut short")
    }

    async fn upload(self, engine: &Engine, container: &str) -> Result<()> {
        let Self::Tar(tar) = self else { return Ok(()) };
        let tar = ReaderStream::with_capacity(tokio::fs::File::from(tar), BUFFER);
        engine.upload(container, Holder::ROOT, tar).await
    }
}

/// `None` if the image is gone, or has no such folder.
pub(super) async fn list_image(
    instance: &Instance,
    image: &str,
    path: &MountPath,
) -> Result<Option<Listing>> {
    let engine = &instance.engine;
    let Some(volumes) = declared_volumes(engine, image).await? else { return Ok(None) };
    let mut reader = Container::helper(&instance.name, "list", image, &["hold"]);
    // It is never started, so these only keep the engine from making volumes.
    reader.tmpfs = volumes.iter().map(|path| format!("{path}:rw")).collect();
    let container = engine.create(&reader, Lifetime::UntilRemoved).await?;
    let listed = async {
        if !matches!(engine.stat(&container, path.as_str()).await?, Some(PathKind::Folder { .. })) {
            return Ok(None);
        }
        let mut listing = Listing::new();
        let visit = |entry, content: &mut dyn Read| add(&mut listing, entry, content);
        engine.walk(&container, path.as_str(), visit).await?;
        Ok(Some(listing))
    };
    let listed = listed.await;
    engine.remove(&container).await?;
    listed
}

async fn declared_volumes(engine: &Engine, image: &str) -> Result<Option<Vec<MountPath>>> {
    let Some(image) = found(engine.docker.inspect_image(image).await)? else { return Ok(None) };
    let volumes = image.config.and_then(|config| config.volumes).unwrap_or_default();
    Ok(Some(volumes.iter().filter_map(|path| path.parse().ok()).collect()))
}

/// The entry's path begins with the folder's own name.
fn add(listing: &mut Listing, entry: TarEntry, content: &mut dyn Read) -> Result<()> {
    let below = |path: &Path| Name::new(path.iter().skip(1).collect::<PathBuf>()).ok();
    let item = match entry.kind {
        EntryType::Directory => Some(Item::folder(entry.mode)),
        EntryType::Regular => Some(Item::file(entry.mode, content)?),
        EntryType::Symlink => Some(Item::link(&entry.link)),
        EntryType::Link => below(&entry.link).and_then(|other| listing.get(&other).cloned()),
        _ => None,
    };
    listing.extend(below(&entry.path).zip(item));
    Ok(())
}
