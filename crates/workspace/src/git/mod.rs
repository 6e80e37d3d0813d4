//! What the host's git knows of a folder, read from its files.
//!
//! A repository's settings can make any git command run a program, and the repository may be as
//! unreviewed as the app. So git is only run to carry commits, by [`host_git`], which hides those
//! settings from it. The tests compare each reader with git.

mod config;
pub(super) mod graph;
pub(super) mod host_git;
pub(super) mod identity;
mod owner;
mod patterns;
pub(super) mod refs;
pub(super) mod runner;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use self::config::Config;
pub(super) use self::patterns::Patterns;
pub(super) use host::git::{GitIndex, read};

/// What the worktrees of one repository share. `worktrees` and `modules` belong to other folders.
const SHARED: [&str; 10] = [
    "config",
    "hooks",
    "info",
    "lfs",
    "logs",
    "objects",
    "packed-refs",
    "refs",
    "rr-cache",
    "shallow",
];
const NOT_ITS_OWN: [&str; 5] = ["commondir", "gitdir", "locked", "modules", "worktrees"];

/// One working tree of a repository.
pub(super) struct Repository {
    pub(super) tree: PathBuf,
    /// Holds `HEAD` and the index.
    own: PathBuf,
    /// Holds the objects. It is another folder only for a linked worktree.
    shared: PathBuf,
    /// Whether `.git` is a file with an absolute path, which leads nowhere in a sandbox.
    is_absolute: bool,
    config: Config,
}

impl Repository {
    /// `None` unless the real path `tree` has a `.git` that leads to a folder.
    pub(super) fn at(tree: &Path) -> Option<Self> {
        let pointer = pointer_in(tree);
        let own = tree.join(pointer.as_deref().unwrap_or(".git")).canonicalize().ok()?;
        let shared = own.join(line_in(&own.join("commondir")).unwrap_or_default());
        let shared = shared.canonicalize().ok().filter(|it| it.is_dir())?;
        let config = Config::read(&own, &[shared.join("config"), own.join("config.worktree")]);
        let is_absolute = pointer.is_some_and(|path| path.starts_with('/'));
        Some(Self { tree: tree.to_owned(), own, shared, is_absolute, config })
    }

    /// All that decides whether `tree` has a repository, and what that ignores. Some may be absent.
    pub(super) fn sources(tree: &Path) -> Vec<PathBuf> {
        let mut paths = vec![tree.join(".git")];
        paths.extend(pointer_in(tree).map(|it| tree.join(it)));
        if let Some(it) = Self::at(tree) {
            paths.extend(it.exclude_files().chain([it.index_file(), it.own.join("commondir")]));
            paths.extend(it.config.files);
        }
        paths
    }

    /// Those whose entries are its [`parts`](Self::parts).
    pub(super) fn folders(&self) -> [&Path; 2] {
        [&self.own, &self.shared]
    }

    pub(super) fn index_file(&self) -> PathBuf {
        self.own.join("index")
    }

    pub(super) fn read_index(&self) -> GitIndex {
        let is_sha256 = self.config.get("extensions.objectformat") == Some("sha256");
        GitIndex::read(&self.index_file(), if is_sha256 { 32 } else { GitIndex::SHA1_BYTES })
    }

    pub(super) fn ignores_case(&self) -> bool {
        let value = self.config.get("core.ignorecase").map(str::to_ascii_lowercase);
        value.is_some_and(|it| ["true", "yes", "on", "1"].contains(&it.as_str()))
    }

    /// The files of patterns that are no `.gitignore`, the stronger first.
    pub(super) fn exclude_files(&self) -> impl Iterator<Item = PathBuf> {
        let named = self.config.get("core.excludesfile").map(|it| config::path(&self.tree, it));
        let global = named.or_else(|| Some(config::user_folder()?.join("ignore")));
        [self.shared.join("info/exclude")].into_iter().chain(global)
    }

    /// The hooks, filters and included settings that git would run or read, wherever they lie.
    pub(super) fn used_by_git(&self) -> Vec<PathBuf> {
        let mut paths = self.config.included.clone();
        let mut hook_folders = vec![self.shared.join("hooks")];
        for (key, value) in self.config.all() {
            let name = key.rsplit('.').next().unwrap_or(key);
            if key == "core.hookspath" {
                hook_folders.push(config::path(&self.tree, value));
            } else if ["clean", "command", "driver", "fsmonitor", "process", "smudge", "textconv"]
                .contains(&name)
            {
                let words = shlex::split(value).unwrap_or_default();
                let named = words.iter().map(|word| config::path(&self.tree, word));
                paths.extend(named.filter(|path| path.is_file()));
            }
        }
        // A hook may be a link to a script.
        let hooks = hook_folders.iter().flat_map(fs::read_dir).flatten().flatten();
        paths.extend(hooks.map(|hook| hook.path()).filter(|hook| hook.is_symlink()));
        [paths, hook_folders].concat()
    }

    /// Whether git finds it in a copy of `root`.
    pub(super) fn lies_in(&self, root: &Path) -> bool {
        !self.is_absolute && self.own.starts_with(root) && self.shared.starts_with(root)
    }

    pub(super) fn shared_folder(&self) -> &Path {
        &self.shared
    }

    /// Whether a copy of `root` gets all of its objects. Sending more of them then shows a sandbox
    /// nothing of another repository's.
    pub(super) fn goes_in_whole(&self, root: &Path) -> bool {
        let objects = self.shared.join("objects");
        let is_inside = self.lies_in(root) && self.own == self.shared;
        let is_grafted = || !self.lies_in(root) && self.parts().is_some();
        let is_plain = |folder: &Path| folder.symlink_metadata().is_ok_and(|it| it.is_dir());
        is_plain(&objects)
            && !objects.join("pack").is_symlink()
            && !objects.join("info/alternates").exists()
            && (is_inside || is_grafted())
    }

    /// The entries that make a `.git` folder of its own, by name. Later ones overlay earlier ones.
    ///
    /// A `.git` file could point at any repository of the user's, so this is `None` unless that
    /// repository points back at this tree.
    pub(super) fn parts(&self) -> Option<Vec<(String, PathBuf)>> {
        let leads_to =
            |path: &str, end: &Path| self.own.join(path).canonicalize().is_ok_and(|it| it == end);
        let is_linked = self.own != self.shared;
        let is_mutual = if is_linked {
            self.own.parent() == Some(&self.shared.join("worktrees"))
                && leads_to(&line_in(&self.own.join("gitdir"))?, &self.tree.join(".git"))
        } else {
            leads_to(self.config.get("core.worktree")?, &self.tree)
        };
        let shared = SHARED.iter().filter(|_| is_linked).map(|name| name.to_string());
        let own = fs::read_dir(&self.own).ok()?.flatten();
        let own = own.flat_map(|entry| entry.file_name().into_string());
        let own = own.filter(|name| !NOT_ITS_OWN.contains(&name.as_str()));
        let shared = shared.map(|name| (name.clone(), self.shared.join(name)));
        is_mutual
            .then(|| shared.chain(own.map(|name| (name.clone(), self.own.join(name)))).collect())
    }
}

/// The objects that the refs of the git folder at `path` in `root` point at, or once did.
pub(super) fn tips(root: &Path, path: &str) -> BTreeSet<String> {
    let folder = root.join(path);
    let linked = folder.parent().filter(|_| folder.is_file()).and_then(Repository::at);
    let folders = match linked.filter(|it| it.lies_in(root) || it.parts().is_some()) {
        Some(Repository { own, shared, .. }) => vec![own, shared],
        None => Vec::from_iter(folder.canonicalize().ok().filter(|it| it.starts_with(root))),
    };
    let places = ["HEAD", "packed-refs", "refs", "logs"];
    let places = folders.iter().flat_map(|folder| places.map(|place| folder.join(place)));
    let files = places.flat_map(|it| WalkDir::new(it).follow_root_links(false)).flatten();
    let texts = files.filter(|it| it.file_type().is_file()).filter_map(|it| line_in(it.path()));
    let hashes = |text: String| {
        let words = text.split(|it: char| !it.is_ascii_hexdigit());
        Vec::from_iter(words.filter(|word| [40, 64].contains(&word.len())).map(String::from))
    };
    texts.flat_map(hashes).collect()
}

/// Drops the settings that would send git from a `.git` folder to another working tree, or to none.
pub(super) fn without_worktree_settings(config: &[u8]) -> Vec<u8> {
    let is_elsewhere = |line: &[u8]| {
        let name = line.split(|byte| *byte == b'=').next().unwrap_or(line).trim_ascii();
        name.eq_ignore_ascii_case(b"worktree") || name.eq_ignore_ascii_case(b"bare")
    };
    let lines = config.split_inclusive(|byte| *byte == b'\n');
    lines.filter(|line| !is_elsewhere(line)).flatten().copied().collect()
}

fn pointer_in(tree: &Path) -> Option<String> {
    Some(line_in(&tree.join(".git"))?.strip_prefix("gitdir: ")?.to_owned())
}

fn line_in(path: &Path) -> Option<String> {
    Some(String::from_utf8(read(path)?).ok()?.trim_end_matches(['\r', '\n']).to_owned())
}
