//! Tells the app's files in the volume from the images'.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;

use crate::apply::{ASIDE, STAGING};
use crate::{Item, Job, Name, stores};

/// What the volume has at a path.
pub(crate) enum FoundInVolume {
    Nothing,
    /// Content that one of the listings has there.
    Listed(Item),
    Written,
}

impl Job {
    pub(crate) fn look_at(&self, name: &Name) -> io::Result<FoundInVolume> {
        let path = self.volume.join(name.path());
        let metadata = match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(FoundInVolume::Nothing),
            other => other?,
        };
        let listings = self.earlier.iter().chain([&self.new]);
        let listed: Vec<_> = listings.filter_map(|listing| listing.get(name)).collect();
        // A large database is told from its seed without reading it.
        let has_size =
            |item: &&Item| matches!(item, Item::File { size, .. } if *size == metadata.len());
        let item = if metadata.is_dir() {
            Item::folder(metadata.mode())
        } else if metadata.is_symlink() {
            Item::link(&fs::read_link(path)?)
        } else if metadata.is_file() && listed.iter().any(has_size) {
            Item::file(metadata.mode(), File::open(path)?)?
        } else {
            return Ok(FoundInVolume::Written);
        };
        let is_listed = listed.iter().any(|listed| listed.has_content_of(&item));
        Ok(if is_listed { FoundInVolume::Listed(item) } else { FoundInVolume::Written })
    }

    /// What the volume has in the folder, less our own folders.
    pub(crate) fn entries(&self, folder: &Path) -> Result<Vec<Name>> {
        let mut names = Vec::new();
        for entry in self.volume.join(folder).read_dir()? {
            let path = folder.join(entry?.file_name());
            if path != Path::new(STAGING) && !path.to_string_lossy().starts_with(ASIDE) {
                names.push(Name::new(path)?);
            }
        }
        Ok(names)
    }

    /// The database that `name` is part of, then its journals, if it has any and the app wrote to it.
    pub(crate) fn apps_database(&self, name: &Name) -> Option<Vec<Name>> {
        let files = stores::with_journals(name)?;
        let found = |name: &Name| fs::symlink_metadata(self.volume.join(name.path())).ok();
        let has_content = |name: &Name| found(name).is_some_and(|it| it.is_file() && it.len() > 0);
        let has_journal = files[1..].iter().any(|it| has_content(it) || self.new.contains_key(it));
        let is_folder = |name| found(name).is_some_and(|it| it.is_dir());
        let is_written =
            |name| has_content(name) && matches!(self.look_at(name), Ok(FoundInVolume::Written));
        (has_journal && !files.iter().any(is_folder) && files.iter().any(is_written))
            .then_some(files)
    }

    pub(crate) fn is_apps_store(&self, folder: &Path) -> bool {
        stores::is_store(&self.volume.join(folder)) && self.holds_written(folder)
    }

    fn holds_written(&self, folder: &Path) -> bool {
        let is_written = |name: &Name| match self.look_at(name) {
            Ok(FoundInVolume::Listed(item)) => item.is_folder() && self.holds_written(name.path()),
            _ => true,
        };
        self.entries(folder).map_or(true, |names| names.iter().any(is_written))
    }
}
