//! What a commit does to one path, as git lists it.

pub(super) const LINK: &str = "120000";
pub(super) const ABSENT: &str = "000000";

pub(super) struct Touch {
    /// Empty if it is part of a difference between two trees.
    pub(super) commit: String,
    /// Whether that is the difference which a merge would make on the host.
    pub(super) is_of_merge: bool,
    pub(super) path: String,
    pub(super) mode: String,
    pub(super) blob: String,
    /// In the first parent.
    pub(super) old_mode: String,
    pub(super) old_blob: String,
    /// Read only where it decides a flag.
    pub(super) content: Option<Vec<u8>>,
}

/// See "raw output format" in git-diff-tree(1): a colon, a mode and an object for each parent.
pub(super) fn parse(listed: &str, prefix: &str) -> Vec<Touch> {
    let (mut words, mut commit, mut touches) = (listed.split('\0'), "", Vec::new());
    while let Some(word) = words.next() {
        let about = word.trim_start_matches(':');
        let (parents, fields) = (word.len() - about.len(), Vec::from_iter(about.split(' ')));
        if parents == 0 {
            commit = word;
        } else if let (Some(path), Some(blob)) = (words.next(), fields.get(2 * parents + 1)) {
            touches.push(Touch {
                commit: commit.to_owned(),
                is_of_merge: false,
                path: format!("{prefix}{path}"),
                mode: fields[parents].to_owned(),
                blob: blob.to_string(),
                old_mode: fields[0].to_owned(),
                old_blob: fields[parents + 1].to_owned(),
                content: None,
            });
        }
    }
    touches
}
