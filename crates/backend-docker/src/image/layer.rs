//! Our layer: the supervisor, a name for the app's user, and its folders under its ownership.
//!
//! The engine fills a new volume from the folder that it is mounted on, owners included. That is
//! how volumes come to belong to the app without a container that may `chown`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use model::Owner;
use model::plan::{ImageDefaults, ImageLayout};
use model::spec::{MountPath, Service, Spec};
use serde::Serialize;
use session_protocol::archive::append_symlink;
use tar::EntryType;
use tarball::{Archive, TarEntry};
use wire::layout::{CONTROL_DIR, GATE_FILE, PROGRAMS_DIR, WORKSPACE_DIR};

use super::accounts::Accounts;
use super::reader::ImageReader;
use crate::engine::{Engine, PathKind};
use crate::own_images;

/// All of a service's settings that shape the layer.
#[derive(Debug, Serialize)]
pub(super) struct LayerSettings {
    user: Option<String>,
    /// Takes the place of the user that the image or the settings name.
    pub(super) data_owner: Option<Owner>,
    /// If it would run as root, it keeps root's home, where a stack has mounted something for it.
    pub(super) lives_in_root: bool,
    volumes: BTreeMap<MountPath, VolumeStart>,
    other_mounts: BTreeSet<MountPath>,
}

/// How a volume begins.
#[derive(Debug, Clone, Copy, Default, Serialize)]
struct VolumeStart {
    empty: bool,
    /// Services with other users mount it too.
    shared: bool,
}

impl LayerSettings {
    pub(super) fn new(spec: &Spec, service: &Service) -> Self {
        let own =
            service.persist.iter().chain(&service.writable).cloned().chain([MountPath::data_dir()]);
        let mut volumes: BTreeMap<_, _> = own.map(|path| (path, VolumeStart::default())).collect();
        for volume in &service.volumes {
            let users = spec
                .services
                .iter()
                .filter(|other| other.volumes.iter().any(|v| v.name == volume.name));
            let empty = volume.hides_image || volume.seed.is_some();
            volumes.insert(volume.path.clone(), VolumeStart { empty, shared: users.count() > 1 });
        }
        let files = service.files.iter().map(|file| &file.to);
        let others =
            spec.mounts.iter().map(|mount| &mount.to).chain(files.clone()).chain(&service.tmpfs);
        let other_mounts = others.cloned().chain(MountPath::scratch_dirs()).collect();
        let mut of_stack = service.volumes.iter().map(|volume| &volume.path).chain(files);
        let lives_in_root = of_stack.any(|path| path.is_within(&MountPath::roots_home()));
        Self { user: service.user.clone(), data_owner: None, lives_in_root, volumes, other_mounts }
    }
}

/// Reads the image through `container` and returns the layer's content.
pub(super) async fn assemble(
    engine: &Engine,
    container: &str,
    source: &str,
    defaults: &ImageDefaults,
    settings: &LayerSettings,
) -> Result<(Archive, ImageLayout)> {
    let mut image = ImageReader { engine, container, seen: BTreeMap::new() };
    ensure!(image.stat(Path::new(PROGRAMS_DIR)).await?.is_none(), "it has its own {PROGRAMS_DIR}");
    let mut layer = Archive::new()?;
    own_images::add_supervisor(&mut layer, &engine.programs)?;
    layer.folder(CONTROL_DIR, Owner::ROOT, 0o755)?;
    layer.file(GATE_FILE, Owner::ROOT, 0o444, b"")?;
    let (owner, own_home) = add_user(&mut image, &mut layer, defaults, settings).await?;

    let mut volumes = settings.volumes.clone();
    for path in defaults.volumes.iter().chain(&own_home) {
        volumes.entry(path.clone()).or_default();
    }
    let mut real_paths = BTreeMap::new();
    for path in volumes.keys().chain(&settings.other_mounts) {
        let real = image.resolve(path.as_str()).await?.display().to_string();
        let real: MountPath =
            real.parse().with_context(|| format!("its {path} is a link to {real}"))?;
        real_paths.extend((real != *path).then(|| (path.clone(), real)));
    }
    let run_folders = image.run_folders().await?;
    let (source, stocked) = (source.to_owned(), BTreeSet::new());
    let mut layout = ImageLayout { source, owner, own_home, real_paths, run_folders, stocked };

    for path in volumes.keys().chain(&settings.other_mounts) {
        open_parents(&mut image, &mut layer, layout.real(path), owner).await?;
    }
    for (path, start) in &volumes {
        let real = layout.real(path).clone();
        if hand_over(&mut image, &mut layer, &real, *start, owner).await? {
            layout.stocked.insert(real);
        }
    }
    if image.stat(Path::new(WORKSPACE_DIR)).await?.is_none() {
        let home = layout.real(&MountPath::data_dir()).to_string();
        layer.folder(format!("{home}/workspace"), owner, 0o755)?;
    }
    Ok((layer, layout))
}

async fn add_user(
    image: &mut ImageReader<'_>,
    layer: &mut Archive,
    defaults: &ImageDefaults,
    settings: &LayerSettings,
) -> Result<(Owner, Option<MountPath>)> {
    let (passwd_path, passwd) = image.text("/etc/passwd").await?;
    let (group_path, group) = image.text("/etc/group").await?;
    let mut accounts = Accounts { passwd, group };
    let user = accounts.choose(settings.user.as_ref().unwrap_or(&defaults.user))?;
    let owner = match settings.data_owner {
        Some(existing) => accounts.choose(&existing.to_string())?.owner,
        None => user.owner,
    };

    let listed = user.home.map(|home| defaults.env.get("HOME").cloned().unwrap_or(home));
    // System users often have a program folder, or nothing, for a home.
    let is_a_home = |home: &MountPath| {
        let system =
            ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr", "/etc", "/var", "/tmp", "/run"];
        *home != MountPath::data_dir() && !system.contains(&home.as_str())
    };
    let mut own_home = listed.and_then(|home| home.parse().ok()).filter(is_a_home);
    if let Some(home) = &own_home {
        let real = image.resolve(home.as_str()).await?;
        let exists = matches!(image.stat(&real).await?, Some(PathKind::Folder { .. }));
        own_home.take_if(|home| !exists && !home.as_str().starts_with("/home/"));
    }
    if user.is_root && settings.lives_in_root {
        own_home = Some(MountPath::roots_home());
    }
    accounts.enrol(owner, own_home.as_ref().map(MountPath::as_str));
    for (path, text) in [(passwd_path, accounts.passwd), (group_path, accounts.group)] {
        ensure!(!path.starts_with(PROGRAMS_DIR), "its account files lead into {PROGRAMS_DIR}");
        layer.file(path, Owner::ROOT, 0o644, text.as_bytes())?;
    }
    Ok((owner, own_home))
}

/// Lets the app walk down to a mount, as it could not through a `/root` of mode 700.
async fn open_parents(
    image: &mut ImageReader<'_>,
    layer: &mut Archive,
    path: &MountPath,
    owner: Owner,
) -> Result<()> {
    let parents: Vec<&Path> = Path::new(path.as_str()).ancestors().skip(1).collect();
    for parent in parents.into_iter().rev().skip(1) {
        match image.stat(parent).await? {
            Some(PathKind::Folder { mode }) if mode & 0o001 != 0 => {}
            Some(PathKind::Folder { .. }) | None => layer.folder(parent, owner, 0o755)?,
            Some(_) => {
                bail!("nothing can be mounted at {path}, since {} is a file", parent.display())
            }
        }
    }
    Ok(())
}

/// Returns whether the folder holds anything.
async fn hand_over(
    image: &mut ImageReader<'_>,
    layer: &mut Archive,
    path: &MountPath,
    start: VolumeStart,
    owner: Owner,
) -> Result<bool> {
    let path = Path::new(path.as_str());
    let (mut mode, mut entries) = (0o755, 0);
    match image.stat(path).await? {
        None => {}
        // A file entry makes the engine delete the folder, which the entry below then makes anew.
        Some(PathKind::Folder { .. }) if start.empty => layer.file(path, owner, 0o600, b"")?,
        Some(PathKind::Folder { mode: own }) => {
            entries = copy_with_owner(image, layer, path, owner).await?;
            mode = own | 0o700;
        }
        Some(_) => {
            bail!("{} is a file in the image, and only a folder can be writable", path.display())
        }
    }
    layer.folder(path, owner, if start.shared { 0o777 } else { mode })?;
    Ok(entries > 1)
}

/// Returns how many entries it copied, the folder's own among them.
async fn copy_with_owner(
    image: &ImageReader<'_>,
    layer: &mut Archive,
    path: &Path,
    owner: Owner,
) -> Result<usize> {
    let mut entries = 0;
    let parent =
        path.parent().and_then(|parent| parent.strip_prefix("/").ok()).unwrap_or(Path::new(""));
    let copy = |entry: TarEntry, content: &mut dyn Read| {
        entries += 1;
        let (archive, name) = (&mut layer.0, parent.join(entry.path));
        let mut header = tarball::header(owner, entry.kind, entry.mode & 0o777);
        header.set_mtime(entry.modified);
        match entry.kind {
            EntryType::Symlink => append_symlink(archive, header, &name, &entry.link)?,
            EntryType::Link => archive.append_link(&mut header, name, parent.join(entry.link))?,
            EntryType::Regular | EntryType::Directory => {
                header.set_size(entry.size);
                archive.append_data(&mut header, name, content)?;
            }
            _ => {}
        }
        Ok(())
    };
    image.engine.walk(image.container, &path.to_string_lossy(), copy).await?;
    Ok(entries)
}
