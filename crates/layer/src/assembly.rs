//! Writes the layer.
//!
//! A new volume is filled from the folder that it is mounted on, owners included. That is
//! how volumes come to belong to the app without a container that may `chown`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use backend::Programs;
use model::Owner;
use model::plan::{ImageDefaults, ImageLayout};
use model::spec::MountPath;
use tarball::Archive;
use wire::layout::{CONTROL_DIR, GATE_FILE, PROBE, PROGRAMS_DIR, SUPERVISOR, WORKSPACE_DIR};
use wire::survey::Survey;

use crate::accounts::{Accounts, User};
use crate::hand_over::HandOver;
use crate::own_folders::{self, OwnFolders};
use crate::reader::PathKind;
use crate::reader::{ImageFiles, ImageReader};
use crate::settings::{LayerSettings, VolumeStart};

/// All that is decided about a layer before any of it is written.
struct Draft {
    layout: ImageLayout,
    accounts: Accounts,
    /// By their real paths.
    volumes: BTreeMap<MountPath, VolumeStart>,
    other_mounts: BTreeSet<MountPath>,
    closed: Vec<MountPath>,
}

/// Returns the layer's content, in which a path may occur twice. `source` is the ID of the image.
pub async fn assemble(
    files: &dyn ImageFiles,
    source: &str,
    programs: &Programs,
    defaults: &ImageDefaults,
    settings: &LayerSettings,
) -> Result<(Archive, ImageLayout)> {
    let mut image = ImageReader::new(files);
    ensure!(image.stat(Path::new(PROGRAMS_DIR)).await?.is_none(), "it has its own {PROGRAMS_DIR}");
    let Draft { mut layout, accounts, volumes, other_mounts, closed } =
        draft(&mut image, source, defaults, settings).await?;
    let (mut layer, owner) = (Archive::new()?, layout.owner);

    // Of two entries for a path, the later holds.
    let mut hand_over = HandOver { image: &mut image, layer: &mut layer, owner };
    if layout.expects_root {
        hand_over.open(Path::new(MountPath::roots_home().as_str())).await?;
    }
    for path in volumes.keys().chain(&other_mounts) {
        hand_over.way_to(path).await?;
    }
    if settings.writable_root {
        hand_over.everything().await?;
    } else {
        hand_over.closed(closed.into_iter()).await?;
    }
    for (path, start) in &volumes {
        if hand_over.volume(path, *start).await? {
            layout.stocked.insert(path.clone());
        }
    }
    if image.stat(Path::new(WORKSPACE_DIR)).await?.is_none() {
        let home = layout.real(&MountPath::data_dir()).to_string();
        layer.folder(format!("{home}/workspace"), owner, 0o755)?;
    }
    // The engine would make one of root's, which would outlast the mount.
    for path in settings.files.iter().map(|path| layout.real(path)) {
        let is_in_own = layout.own_folders.iter().any(|folder| path.is_within(folder));
        let is_in_stated = settings.volumes.keys().any(|it| path.is_within(layout.real(it)));
        if is_in_own && !is_in_stated && image.stat(Path::new(path.as_str())).await?.is_none() {
            layer.file(path.as_str(), owner, 0o644, b"")?;
        }
    }
    for (name, text) in [("passwd", accounts.passwd), ("group", accounts.group)] {
        let path = image.resolve("/etc").await?.join(name);
        ensure!(!path.starts_with(PROGRAMS_DIR), "its account files lead into {PROGRAMS_DIR}");
        let is_writable =
            settings.writable_root || volumes.keys().any(|it| path.starts_with(it.as_str()));
        layer.file(path, if is_writable { owner } else { Owner::ROOT }, 0o644, text.as_bytes())?;
    }
    add_supervisor(&mut layer, programs)?;
    layer.folder(CONTROL_DIR, Owner::ROOT, 0o755)?;
    layer.file(GATE_FILE, Owner::ROOT, 0o444, b"")?;
    Ok((layer, layout))
}

/// Adds the folder that every app container gets.
pub fn add_supervisor(archive: &mut Archive, programs: &Programs) -> Result<()> {
    let [supervisor, probe] = (programs.supervisor_and_probe)();
    archive.folder(PROGRAMS_DIR, Owner::ROOT, 0o755)?;
    archive.file(SUPERVISOR, Owner::ROOT, 0o755, &supervisor)?;
    archive.file(PROBE, Owner::ROOT, 0o755, &probe)
}

async fn draft(
    image: &mut ImageReader<'_>,
    source: &str,
    defaults: &ImageDefaults,
    settings: &LayerSettings,
) -> Result<Draft> {
    let (passwd, group) = (image.text("/etc/passwd").await?, image.text("/etc/group").await?);
    let mut accounts = Accounts { passwd, group };
    let user = accounts.choose(settings.user.as_ref().unwrap_or(&defaults.user))?;
    let owner = match settings.data_owner {
        Some(existing) => accounts.choose(&existing.to_string())?.owner,
        None => user.owner,
    };
    let own_settings = settings.own_folders(defaults);
    let mut own = OwnFolders::new(own_settings.as_ref());
    let mut own_home = listed_home(image, &user, defaults).await?;
    if user.is_root {
        let may_take = own_settings.is_some() && settings.lives_in_root != Some(true);
        let is_used = may_take && own.take_roots_home(image).await?;
        if settings.lives_in_root.unwrap_or(is_used) {
            own_home = Some(MountPath::roots_home());
        }
    }
    accounts.enrol(owner, own_home.as_ref().map(MountPath::as_str));

    let mut stated = settings.volumes.clone();
    for path in defaults.volumes.iter().chain(&own_home) {
        stated.entry(path.clone()).or_default();
    }
    let mut layout = ImageLayout::new(source.to_owned(), owner);
    (layout.own_home, layout.expects_root) = (own_home, user.is_root);
    layout.run_folders = image.run_folders().await?;
    for path in stated.keys().chain(&settings.other_mounts) {
        let real = image.resolve(path.as_str()).await?.display().to_string();
        let real: MountPath =
            real.parse().with_context(|| format!("its {path} is a link to {real}"))?;
        layout.real_paths.extend((real != *path).then(|| (path.clone(), real)));
    }
    let real = |path| layout.real(path).clone();
    let mut volumes = BTreeMap::from_iter(stated.iter().map(|(path, start)| (real(path), *start)));
    let other_mounts = BTreeSet::from_iter(settings.other_mounts.iter().map(real));

    let mut survey = Survey::default();
    if let Some(own_settings) = own_settings {
        survey = image.survey(owner, user.is_root, &defaults.volumes).await?;
        let working_dir = image.resolve(&own_settings.working_dir.unwrap_or_default()).await?;
        let working_dir = working_dir.to_str().and_then(|path| path.parse().ok());
        let wanted = own_folders::wanted(&survey, working_dir.as_ref(), user.is_root);
        own.take(image, wanted, &Vec::from_iter(volumes.keys().chain(&other_mounts))).await?;
    }
    own.taken.retain(|folder| !volumes.contains_key(folder) && !other_mounts.contains(folder));
    volumes.extend(own.taken.iter().map(|folder| (folder.clone(), VolumeStart::default())));
    let mounted = || volumes.keys().chain(&other_mounts);
    let closed = survey.closed.iter().filter_map(|path| path.parse::<MountPath>().ok());
    let closed = closed.filter(|path| !mounted().any(|mount| path.is_within(mount))).collect();
    let tmp: MountPath = "/var/tmp".parse()?;
    let is_spare = !settings.writable_root
        && !mounted().any(|mount| tmp.is_within(mount) || mount.is_within(&tmp))
        && image.resolve(tmp.as_str()).await? == Path::new(tmp.as_str())
        && image.is_folder(&tmp).await?;
    layout.spare_tmp = is_spare.then_some(tmp);
    (layout.own_folders, layout.left_out) = (own.taken, own.left_out);
    Ok(Draft { layout, accounts, volumes, other_mounts, closed })
}

/// The home that the image gives its own user. System users often have a program folder, or nothing.
async fn listed_home(
    image: &mut ImageReader<'_>,
    user: &User,
    defaults: &ImageDefaults,
) -> Result<Option<MountPath>> {
    let system = ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr", "/etc", "/var", "/tmp", "/run"];
    let is_a_home =
        |home: &MountPath| *home != MountPath::data_dir() && !system.contains(&home.as_str());
    let listed = user.home.as_ref().map(|home| defaults.env.get("HOME").unwrap_or(home));
    let Some(home) = listed.and_then(|home| home.parse().ok()).filter(is_a_home) else {
        return Ok(None);
    };
    let real = image.resolve(home.as_str()).await?;
    let exists = matches!(image.stat(&real).await?, Some(PathKind::Folder { .. }));
    Ok((exists || home.as_str().starts_with("/home/")).then_some(home))
}
