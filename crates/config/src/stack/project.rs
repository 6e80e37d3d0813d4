//! Which of the host's files a stack may name. Every path is judged with its links resolved.

use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use host::Homes;

use crate::logins::is_env_file;

pub(super) struct Project {
    /// The Compose file, in its real folder.
    pub(super) file: PathBuf,
    root: PathBuf,
    homes: Homes,
}

/// What the host's side of a bind turns out to be.
#[derive(Debug, PartialEq)]
pub(super) enum BindSource {
    Folder(PathBuf),
    /// A project folder that Docker would create.
    Missing(PathBuf),
    File(PathBuf),
    HomeFolder(PathBuf),
    /// With the reason.
    LeftOut(&'static str),
}

impl Project {
    pub(super) fn new(file: &Path, settings_folder: &Path, homes: Homes) -> Result<Self> {
        let file = std::path::absolute(file)?;
        let (folder, name) = file.parent().zip(file.file_name()).context("expected a file")?;
        let (folder, settings_folder) = (resolve(folder)?, resolve(settings_folder)?);
        let is_project =
            folder.starts_with(&settings_folder) && homes.too_wide(&settings_folder).is_none();
        let root = if is_project { settings_folder } else { folder.clone() };
        Ok(Self { file: folder.join(name), root, homes })
    }

    pub(super) fn stack_folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.root)
    }

    /// The real path of something that must belong to the project.
    pub(super) fn inside(&self, folder: &Path, written: impl AsRef<Path>) -> Result<PathBuf> {
        let written = written.as_ref();
        ensure!(
            self.homes.too_wide(&self.root).is_none(),
            "{} holds more than a project; move the stack into a folder of its own",
            self.root.display()
        );
        let path = resolve(&folder.join(written))?;
        ensure!(
            path.starts_with(&self.root) && !written.starts_with("~"),
            "{} is outside the project; move it into {}",
            written.display(),
            self.root.display()
        );
        Ok(path)
    }

    /// The absolute form of a bind's source.
    pub(super) fn locate(&self, folder: &Path, written: &str) -> Result<PathBuf> {
        let path = self.homes.expand(written)?;
        if path.is_absolute() { Ok(path) } else { self.inside(folder, path) }
    }

    pub(super) fn classify(&self, path: &Path) -> Result<BindSource> {
        let label = path.display();
        ensure!(
            path.extension().is_none_or(|extension| extension != "sock"),
            "remove {label}; a socket such as Docker's would give the app control of the host"
        );
        if ["/etc/localtime", "/etc/timezone"].iter().any(|clock| path == Path::new(clock)) {
            return Ok(BindSource::LeftOut("set TZ to choose a time zone"));
        }
        let in_home = self.homes.own.as_ref().is_some_and(|home| {
            path.starts_with(home) && !path.components().any(|part| part == Component::ParentDir)
        });
        match self.inside(&self.root, path) {
            Ok(real) => project_source(path, real),
            Err(_) if in_home && path.is_file() => Ok(BindSource::LeftOut("it is a home file")),
            Err(_) if in_home => Ok(BindSource::HomeFolder(path.to_owned())),
            Err(error) if path.starts_with(&self.root) => Err(error),
            Err(_) => bail!(
                "{label} is outside the project; use a named volume, or `mounts` in sandbox.yaml \
                 to read a folder of the host"
            ),
        }
    }

    /// The path as the user knows it. It is the same wherever the project is checked out.
    pub(super) fn short(&self, path: &Path) -> String {
        let bases = [(".", Some(&self.root)), ("~", self.homes.own.as_ref())];
        let relative = bases
            .iter()
            .find_map(|(sign, base)| Some(Path::new(sign).join(path.strip_prefix((*base)?).ok()?)));
        relative.as_deref().unwrap_or(path).display().to_string()
    }
}

/// The real path of the `.env` that Compose would read for this file. It may lie anywhere, as its
/// values are only compared.
pub(super) fn dotenv_beside(file: &Path) -> Option<PathBuf> {
    file.with_file_name(".env").canonicalize().ok().filter(|path| path.is_file())
}

/// The files that Compose would merge over `file`, of which it takes the first that exists.
pub fn override_files(file: &Path) -> Vec<PathBuf> {
    let names = |middle: &'static str| {
        let each = move |stem| ["yml", "yaml"].map(|end| format!("{stem}.{middle}{end}"));
        ["compose", "docker-compose"].into_iter().flat_map(each)
    };
    let has_default_name = names("").any(|name| file.ends_with(name));
    names("override.").filter(|_| has_default_name).map(|name| file.with_file_name(name)).collect()
}

fn project_source(written: &Path, real: PathBuf) -> Result<BindSource> {
    if !real.is_dir() && [written, &real].into_iter().any(is_env_file) {
        return Ok(BindSource::LeftOut("a .env file is never copied; use `pass_env`"));
    }
    match fs::metadata(&real) {
        Ok(found) if found.is_dir() => Ok(BindSource::Folder(real)),
        Ok(found) if found.is_file() => Ok(BindSource::File(real)),
        Ok(_) => bail!("remove {}; it is neither a file nor a folder", written.display()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(BindSource::Missing(real)),
        Err(error) => Err(error).context(format!("cannot read {}", written.display())),
    }
}

/// Like `canonicalize`, but the end of the path need not exist.
fn resolve(path: &Path) -> Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in std::path::absolute(Path::new(".").join(path))?.components() {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(part);
        if real.is_symlink() {
            real =
                real.canonicalize().with_context(|| format!("cannot follow {}", real.display()))?;
        }
    }
    Ok(real)
}
