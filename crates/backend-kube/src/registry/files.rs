//! An image's files, as its layers have them.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use layer::{ImageFiles, PathKind, SurveyRequest};
use oci::{Node, Tree};
use tarball::{Archive, BLOCK};
use wire::survey::{Survey, Surveyed};

/// A runtime mounts its own over these.
const OF_THE_RUNTIME: [&str; 3] = ["/dev", "/proc", "/sys"];

pub(super) struct TreeFiles<'a>(pub(super) &'a Tree);

#[async_trait]
impl ImageFiles for TreeFiles<'_> {
    async fn stat(&self, path: &Path) -> Result<Option<PathKind>> {
        let Some(name) = path.file_name() else {
            return Ok(Some(PathKind::Folder { mode: 0o755 }));
        };
        let path = self.0.resolve(path.parent().unwrap_or(path))?.join(name);
        Ok(match self.0.get(&path) {
            None => None,
            Some(node) if node.kind.is_dir() => Some(PathKind::Folder { mode: node.mode & 0o777 }),
            Some(node) if node.kind.is_symlink() => {
                Some(PathKind::Link { target: self.0.resolve(&path)?.display().to_string() })
            }
            Some(node) => Some(PathKind::File { size: node.size }),
        })
    }

    async fn save(&self, path: &Path, most: u64) -> Result<Option<File>> {
        let sizes = self.0.within(path).map(|(_, node)| BLOCK + node.size.next_multiple_of(BLOCK));
        if sizes.sum::<u64>() > most {
            return Ok(None);
        }
        let mut archive = Archive::new()?;
        self.0.write(path, path.parent().unwrap_or(path), &mut archive.0)?;
        archive.into_file().map(Some)
    }

    /// As the user would find them in a container, so not in a folder that is closed to it.
    async fn survey(
        &self,
        SurveyRequest { user, for_root, volumes, .. }: SurveyRequest<'_>,
    ) -> Result<Survey> {
        let can_enter = |node: &Node| {
            let shift = if node.owner.uid == user.uid {
                6
            } else if node.owner.gid == user.gid {
                3
            } else {
                0
            };
            node.mode >> shift & 0o5 == 0o5
        };
        let (mut survey, mut skipped) = (Survey::default(), None);
        for (path, node) in self.0.within(Path::new("/")) {
            let is_folder = node.kind.is_dir();
            if skipped.is_some_and(|folder| path.starts_with(folder))
                || !(is_folder || node.kind.is_file())
            {
                continue;
            }
            let text = path.to_str().filter(|it| {
                !OF_THE_RUNTIME.contains(it) && volumes.iter().all(|volume| volume.as_str() != *it)
            });
            let (owner, mode) = ((node.owner.uid, node.owner.gid), node.mode);
            let is_done = text.is_none_or(|path| {
                survey.note(
                    &Surveyed { path, is_folder, owner, mode },
                    (user.uid, user.gid),
                    for_root,
                )
            });
            if is_done || !can_enter(node) {
                skipped = Some(path);
            }
        }
        Ok(survey)
    }
}
