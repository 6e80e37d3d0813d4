//! Which folders of its image a service may write with no setting. `docs/images.md` has the rule.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use model::spec::MountPath;
use tarball::TarEntry;
use wire::survey::Survey;

use crate::reader::ImageReader;
use crate::settings::OwnFolderSettings;

/// Any other folder in `/` was made for the app.
const USUAL_TOP_FOLDERS: [&str; 20] = [
    "/bin", "/boot", "/dev", "/etc", "/home", "/lib", "/lib32", "/lib64", "/libx32", "/media",
    "/mnt", "/opt", "/proc", "/root", "/run", "/sbin", "/srv", "/sys", "/usr", "/var",
];
/// Each costs a volume.
const MAX_FOLDERS: usize = 12;

/// Takes folders for a service while they fit.
pub(crate) struct OwnFolders {
    pub(crate) taken: BTreeSet<MountPath>,
    /// Those that did not fit.
    pub(crate) left_out: BTreeSet<MountPath>,
    /// Bytes.
    room: u64,
}

impl OwnFolders {
    pub(crate) fn new(settings: Option<&OwnFolderSettings>) -> Self {
        let room = settings.map_or(0, |settings| settings.bytes);
        Self { taken: BTreeSet::new(), left_out: BTreeSet::new(), room }
    }

    /// Takes `/root` if it holds more than the dot files that every system has, and says whether.
    pub(crate) async fn take_roots_home(&mut self, image: &mut ImageReader<'_>) -> Result<bool> {
        let home = MountPath::roots_home();
        if !image.is_folder(&home).await? {
            return Ok(false);
        }
        let Some(bytes) = image.fetch(&home, self.room).await? else {
            self.left_out.insert(home);
            return Ok(false);
        };
        let mut is_used = false;
        let visit = |entry: TarEntry, _: &mut dyn Read| {
            let below = Vec::from_iter(entry.path.iter().skip(1));
            is_used |= below.len() > 1 || below.iter().any(|it| it.as_encoded_bytes()[0] != b'.');
            Ok(())
        };
        image.walk(Path::new(home.as_str()), visit).await?;
        if is_used {
            self.room -= bytes;
            self.taken.insert(home);
        }
        Ok(is_used)
    }

    /// `mounted` are the real paths of the service's other mounts, within which it needs none.
    pub(crate) async fn take(
        &mut self,
        image: &mut ImageReader<'_>,
        wanted: Vec<MountPath>,
        mounted: &[&MountPath],
    ) -> Result<()> {
        for folder in wanted {
            let mut covering = self.taken.iter().chain(mounted.iter().copied());
            if covering.any(|outer| folder.is_within(outer)) || self.left_out.contains(&folder) {
                continue;
            }
            if self.taken.len() >= MAX_FOLDERS {
                self.left_out.insert(folder);
                continue;
            }
            let bytes = match image.stat(Path::new(folder.as_str())).await? {
                None => Some(0),
                Some(_) if image.is_folder(&folder).await? => {
                    image.fetch(&folder, self.room).await?
                }
                Some(_) => continue,
            };
            match bytes {
                Some(bytes) => {
                    self.room -= bytes;
                    self.taken.insert(folder);
                }
                None => drop(self.left_out.insert(folder)),
            }
        }
        Ok(())
    }
}

/// The folders that the service should have, the most needed first, and each before those in it.
pub(crate) fn wanted(
    survey: &Survey,
    working_dir: Option<&MountPath>,
    for_root: bool,
) -> Vec<MountPath> {
    let paths = |texts: &[String]| -> Vec<MountPath> {
        texts.iter().filter_map(|text| text.parse().ok()).collect()
    };
    let (folders, files) = (paths(&survey.granted_folders), paths(&survey.granted_files));
    let (usual, added): (Vec<_>, Vec<_>) = paths(&survey.top_folders)
        .into_iter()
        .partition(|folder| USUAL_TOP_FOLDERS.contains(&folder.as_str()));
    let changing = usual.into_iter().filter(|it| ["/etc", "/var"].contains(&it.as_str()));
    let holds_a_grant = |place: &MountPath| {
        let is_granted = folders.iter().any(|folder| place.is_within(folder));
        is_granted || folders.iter().chain(&files).any(|path| path.is_within(place))
    };
    let places = changing.chain(working_dir.cloned()).chain(added);
    let places = places.filter(|place| for_root || holds_a_grant(place));
    // Programs often keep the owner that their archive gave them, and nobody writes there.
    let is_meant =
        |folder: &&MountPath| !for_root || !Path::new(folder.as_str()).starts_with("/usr");
    let all = Vec::from_iter(places.chain(folders.iter().filter(is_meant).cloned()));

    let mut ordered = Vec::new();
    for folder in &all {
        let mut with_outer = Vec::from_iter(all.iter().filter(|outer| folder.is_within(outer)));
        with_outer.sort();
        for folder in with_outer {
            ordered.extend((!ordered.contains(folder)).then(|| folder.clone()));
        }
    }
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted_for(for_root: bool, working_dir: &str, folders: &str, files: &str) -> String {
        let list = |paths: &str| paths.split_whitespace().map(String::from).collect();
        let survey = Survey {
            top_folders: list("/.paddock /app /bin /data /etc /opt /usr /var"),
            granted_folders: list(folders),
            granted_files: list(files),
            closed: Vec::new(),
        };
        let wanted = wanted(&survey, working_dir.parse().ok().as_ref(), for_root);
        Vec::from_iter(wanted.iter().map(MountPath::as_str)).join(" ")
    }

    #[test]
    fn root_gets_what_changes_and_what_was_made_for_the_app_but_no_programs() {
        assert_eq!(wanted_for(true, "/", "", ""), "/etc /var /app /data");
        assert_eq!(
            wanted_for(true, "/usr/src/app", "/opt/tool /usr/local/lib/tool", ""),
            "/etc /var /usr/src/app /app /data /opt/tool"
        );
        assert_eq!(wanted_for(true, "/data/db", "", ""), "/etc /var /data /data/db /app");
    }

    #[test]
    fn another_user_gets_only_the_places_where_the_image_lets_it_write() {
        assert_eq!(wanted_for(false, "/app", "", ""), "");
        assert_eq!(wanted_for(false, "/app", "/usr/share/www", "/app/db"), "/app /usr/share/www");
        assert_eq!(wanted_for(false, "/app", "/var/tmp", "/usr/bin/tool"), "/var /var/tmp");
    }
}
