//! Finds and reads the places that an instance's settings come from.

use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Result, anyhow};
use model::record::{Base, FlagValue, FoundApp, NamedStack, SettingsSource};
use report::{Hint, events};

use super::file::SettingsFile;
use super::host_lists::is_lasting;
use super::{FILE_NAMES, StartRequest, Variables, app, from_program, from_variables};
use crate::logins::identity_of;
use crate::stack;

/// For a new instance: the current folder's files, unless the request names others or none.
pub(super) fn new(request: &StartRequest) -> Result<SettingsSource> {
    let mut source = SettingsSource { base: Base::Defaults, ..SettingsSource::default() };
    if request.flags.program.is_some() {
        source.flags.set(FlagValue::Idle, from_program::ORIGIN, None);
    } else if request.flags.file.is_none() && !request.no_config && request.agent.is_none() {
        source.env_file = Some(path::absolute(".env")?);
        source.base = find_file(&path::absolute(".")?)?.map_or(Base::Defaults, Base::File);
    }
    Ok(source)
}

/// `-f` changes the file, and a flag or an exported variable changes that one setting.
pub(super) fn adjust(source: &mut SettingsSource, request: &StartRequest) -> Result<()> {
    if let Some(file) = &request.flags.file {
        let file = path::absolute(file)?;
        source.env_file = Some(file.with_file_name(".env"));
        if is_a_stacks(&file, source) {
            let named = request.named_stack(vec![file])?;
            (source.base, source.found) = (Base::Defaults, Some(FoundApp::Named(named)));
            source.flags.0.retain(|key, _| key != "compose" && key != "image");
        } else {
            source.base = Base::File(file);
        }
    }
    if request.names_files() {
        source.flags.0.retain(|_, given| given.change != FlagValue::Idle);
    }
    if !request.flags.compose.is_empty() {
        source.flags.0.remove("image");
        if source.base == Base::Stored {
            source.base = Base::Defaults;
        }
    }
    for (change, flag) in request.changes()? {
        let exported = from_variables::exported(&change.key());
        source.flags.set(change, flag, exported);
    }
    Ok(())
}

/// What a stack's file holds must never make it the sandbox's settings.
fn is_a_stacks(file: &Path, source: &SettingsSource) -> bool {
    let is_known =
        |named: &NamedStack| named.files.iter().any(|it| identity_of(it) == identity_of(file));
    stack::has_default_name(file)
        || is_lasting(file)
            && (matches!(&source.found, Some(FoundApp::Named(named)) if is_known(named))
                || source.flags.stack().is_some_and(is_known)
                || SettingsFile::read(file).is_err() && stack::has_services(file))
}

/// A pipe or /dev/stdin cannot be read again, so later starts use the stored settings instead.
pub(super) fn forget_fleeting_file(source: &mut SettingsSource) {
    if matches!(&source.base, Base::File(file) if file.exists() && !is_lasting(file)) {
        (source.base, source.env_file) = (Base::Stored, None);
    }
}

/// Drops the host port, for a fork: the original instance still has it.
pub fn free_port(source: &mut SettingsSource) {
    let exported = from_variables::exported("port");
    source.flags.set(FlagValue::Port(None), "manage fork", exported);
}

pub fn variables(source: &SettingsSource) -> Result<Variables> {
    Variables::of_instance(source.env_file.as_deref(), source.agent.is_some())
}

/// Empty settings where there is no file.
pub(super) fn file(source: &SettingsSource) -> Result<SettingsFile> {
    match &source.base {
        Base::File(path) => SettingsFile::read(path),
        Base::Defaults | Base::Stored => Ok(SettingsFile::default()),
    }
}

/// For a new instance whose settings name no app: the one in their folder.
pub(super) fn find_app(
    source: &mut SettingsSource,
    file: &SettingsFile,
    variables: &Variables,
) -> Result<()> {
    let is_named = file.apps_named() > 0
        || source.found.is_some()
        || ["image", "compose"].iter().any(|key| source.flags.0.contains_key(*key))
        || variables.in_file("SANDBOX_IMAGE").is_some_and(|image| !image.is_empty());
    if let Some(folder) = source.env_file.as_deref().and_then(Path::parent).filter(|_| !is_named) {
        source.found = app::find(folder)?;
    }
    Ok(())
}

/// The file, or with none the folder of the `.env` or the app's own file, if that is not there any more.
pub(super) fn lost(source: &SettingsSource) -> Option<PathBuf> {
    match &source.base {
        Base::File(file) => app::gone(file),
        Base::Defaults => {
            let folder = source.env_file.as_deref().and_then(Path::parent);
            folder.and_then(app::gone).or_else(|| app::lost(&source.flags, source.found.as_ref()))
        }
        Base::Stored => None,
    }
}

/// A settings file in the current folder, other than its own.
pub(super) fn passed_over(source: &SettingsSource) -> Option<&'static str> {
    let own = match &source.base {
        Base::File(file) => file.canonicalize().ok(),
        _ => None,
    };
    let here =
        FILE_NAMES.into_iter().find(|it| source.agent.is_none() && Path::new(it).exists())?;
    (Path::new(here).canonicalize().ok() != own).then_some(here)
}

/// A name that is nearly right is an error, or the demo would start in place of the app.
pub(super) fn find_file(folder: &Path) -> Result<Option<PathBuf>> {
    let mut found = FILE_NAMES.into_iter().filter(|name| folder.join(name).exists());
    if let Some(name) = found.next() {
        found.for_each(|other| events::warn(format!("{other} is not read, since {name} is")));
        return Ok(Some(folder.join(name)));
    }
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.file_name());
    for name in names.filter_map(|name| name.into_string().ok()) {
        let folded = name.to_ascii_lowercase();
        if FILE_NAMES.contains(&folded.trim().trim_end_matches(".txt")) {
            return Err(anyhow!("{name:?} is not read under that name")
                .hint("rename it to sandbox.yaml, or give it with -f; --no-config reads no file"));
        }
    }
    Ok(None)
}
