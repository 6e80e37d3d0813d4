//! What `supervisor survey` finds in an image, as the user that the app will have.

use serde::{Deserialize, Serialize};

/// The argument for a service that the image or the stack would run as root.
pub const FOR_ROOT: &str = "--for-root";
const MAX_PATHS: usize = 4096;

/// All paths are absolute and lead through no link. Below a folder that is granted or closed,
/// nothing is listed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    /// The folders in `/`.
    pub top_folders: Vec<String>,
    /// What the image means the user to write. For root, what it gives to any other user.
    pub granted_folders: Vec<String>,
    pub granted_files: Vec<String>,
    /// For root, what only its owner may read, enter or run.
    pub closed: Vec<String>,
}

/// A file or a folder of the image.
pub struct Surveyed<'a> {
    pub path: &'a str,
    pub is_folder: bool,
    pub owner: (u32, u32),
    pub mode: u32,
}

impl Survey {
    /// Takes each in the order of names, for the `user` with this uid and gid. Returns whether a folder's
    /// content is to be left out.
    pub fn note(&mut self, file: &Surveyed, user: (u32, u32), for_root: bool) -> bool {
        let add = |paths: &mut Vec<String>| {
            paths.extend((paths.len() < MAX_PATHS).then(|| file.path.to_owned()))
        };
        let (&Surveyed { owner: (uid, gid), mode, .. }, is_own) = (file, file.owner.0 == user.0);
        if file.is_folder && file.path.rfind('/') == Some(0) {
            add(&mut self.top_folders);
        }
        if for_root && !is_own && (mode >> 6 & 0o5) & !mode != 0 {
            add(&mut self.closed);
        }
        // Images that run under any uid give their folders to root's group, which no app here has.
        let is_in_group = !for_root && [0, user.1].contains(&gid);
        let is_owner = if for_root { uid != 0 } else { is_own };
        let is_granted = is_owner || is_in_group && mode & 0o020 != 0 || mode & 0o002 != 0;
        if is_granted {
            add(if file.is_folder { &mut self.granted_folders } else { &mut self.granted_files });
        }
        is_granted
    }
}
