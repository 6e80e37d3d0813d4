//! The other names under which a path can be reached.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// Every link met in opening an absolute path, and then its end or the first part that is missing.
pub(crate) fn link_chain(path: &Path) -> Vec<PathBuf> {
    const MAX_LINKS: usize = 40;
    let steps = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut at, mut pending, mut chain) = (PathBuf::new(), steps(path), Vec::new());
    while let Some(name) = pending.pop().filter(|_| chain.len() <= MAX_LINKS) {
        if name == ".." {
            at.pop();
        } else if name != "." {
            at.push(name);
            match fs::read_link(&at) {
                Ok(target) => {
                    chain.push(at.clone());
                    at.pop();
                    pending.extend(steps(&target));
                }
                Err(error) if error.kind() == ErrorKind::InvalidInput => {}
                Err(_) => break,
            }
        }
    }
    chain.push(at);
    chain
}

/// One spelling for all that macOS or Windows, whose disks Linux may mount, take for the same name.
pub(crate) fn fold(name: &str) -> String {
    let name = name.split(':').next().unwrap_or(name);
    let mut folded = if name.is_ascii() {
        name.to_ascii_lowercase()
    } else {
        let ignored = |it: &char| matches!(it, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
        name.chars().filter(|it| !ignored(it)).collect::<String>().to_uppercase().to_lowercase()
    };
    match folded.trim_end_matches(['.', ' ']).len() {
        0 => {}
        length => folded.truncate(length),
    }
    folded
}

pub(crate) fn fold_path(path: &str) -> String {
    path.split('/').map(fold).collect::<Vec<_>>().join("/")
}
