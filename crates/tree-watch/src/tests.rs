//! Each way in which inotify is silent, against the real kernel. Mappings and mounts are in the lab.

use std::fs::{self, File, FileTimes};
use std::path::PathBuf;
use std::process::Command;
use std::time::UNIX_EPOCH;

use session_protocol::{Listed, TreeQuery};
use tempfile::TempDir;

use crate::stamps::Moment;
use crate::{Lister, Watch, walk};

/// So few that no file gets a spare one, as in a large tree.
const FOLDERS_ONLY: usize = 7;

/// The folder `above/root`, which has `a` and `d/b`.
struct Tree {
    scratch: TempDir,
    watch: Watch,
}

impl Tree {
    fn new(max_watches: usize, script: &str) -> Self {
        let (scratch, watch) = (tempfile::tempdir().unwrap(), Watch::with_at_most(max_watches));
        let tree = Self { scratch, watch };
        fs::create_dir_all(tree.path("d")).unwrap();
        tree.run(&format!("echo 0 | tee a d/b; {script}"));
        tree
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join("above/root").join(name)
    }

    fn run(&self, script: &str) {
        let ran = Command::new("sh").args(["-ec", script]).current_dir(self.path("")).output();
        assert!(ran.unwrap().status.success(), "{script}");
    }

    fn scan(&mut self) {
        Moment::await_next();
        walk(&self.path(""), &mut self.watch, |_, _| Ok(())).unwrap();
    }

    fn settle(&mut self) {
        // Another test's child may hold our descriptors for a moment, and close them late.
        let is_settled = (0..5).any(|_| {
            self.scan();
            self.watch.is_quiet()
        });
        assert!(is_settled && self.watch.is_quiet_at_a_glance(usize::MAX));
    }

    fn notices(&mut self, script: &str) -> bool {
        self.settle();
        self.run(script);
        !self.watch.is_quiet_at_a_glance(usize::MAX) && !self.watch.is_quiet()
    }

    fn notices_write_to(&mut self, file: &File) -> bool {
        assert!(self.watch.is_quiet());
        write_silently(file);
        !self.watch.is_quiet()
    }

    fn open(&self, name: &str) -> File {
        File::options().append(true).create(true).open(self.path(name)).unwrap()
    }
}

/// Like a write to a mapping, this moves the change time with no event that is asked for.
fn write_silently(file: &File) {
    file.set_times(FileTimes::new().set_accessed(UNIX_EPOCH)).unwrap();
}

#[test]
fn each_kind_of_change_is_noticed_and_reading_is_none() {
    let mut tree = Tree::new(FOLDERS_ONLY, "");
    assert!(!tree.watch.is_quiet());
    assert!(!tree.notices("cat a d/b; ls -lR; touch ../beside"));
    for script in [
        "echo 1 >>d/b",
        "chmod +x d/b",
        "touch -h -d 2020-01-01 a",
        "ln -s a link",
        "rm link",
        "mkdir -p new/deep",
        "echo 1 >new/deep/c",
        "mv new moved",
        "echo 2 >moved/deep/c",
        "mv moved ../out",
        "mv ../out/deep/c d/c",
        "rm -r d; mkdir d",
        "touch d/again",
    ] {
        assert!(tree.notices(script), "{script}");
    }
    assert!(!tree.notices("touch ../out/deep/no-longer-watched"));
}

#[test]
fn a_change_during_the_scan_is_noticed() {
    let mut tree = Tree::new(FOLDERS_ONLY, "");
    let late = tree.path("d/late");
    let create = |folder: &str, _: &[_]| {
        (folder == "d").then(|| fs::create_dir(&late).unwrap());
        Ok(())
    };
    walk(&tree.path(""), &mut tree.watch, create).unwrap();
    assert!(!tree.watch.is_quiet());
}

#[test]
fn a_glance_that_gives_up_loses_no_event() {
    let mut tree = Tree::new(FOLDERS_ONLY, "");
    for reads in [1, 1000] {
        tree.settle();
        (0..reads).for_each(|_| drop([tree.path(""), tree.path("d")].map(File::open)));
        tree.run("mkdir d/new; rmdir d/new");
        assert!(!tree.watch.is_quiet_at_a_glance(0) && !tree.watch.is_quiet());
    }
}

#[test]
fn changed_files_are_named_once_unless_more_has_happened() {
    let mut tree = Tree::new(FOLDERS_ONLY, "echo 0 >../far");
    tree.settle();
    tree.run("rm a; echo 1 >d/b; ln ../far linked");
    let named = ["a", "d/b", "linked"].map(|it| tree.path(it));
    assert_eq!(tree.watch.take_changed_files(), Some(named.into()));
    assert!(tree.watch.is_quiet());
    tree.run("echo 1 >../far");
    assert_eq!(tree.watch.take_changed_files(), Some([tree.path("linked")].into()));
    for script in ["mkdir new", "rmdir new", "seq 300 | xargs touch"] {
        tree.settle();
        tree.run(script);
        assert_eq!(tree.watch.take_changed_files(), None, "{script}");
    }
}

#[test]
fn a_scan_that_was_not_finished_proves_nothing() {
    let mut tree = Tree::new(FOLDERS_ONLY, "");
    tree.settle();
    tree.watch.begin_scan(&tree.path(""));
    assert!(!tree.watch.is_quiet());
}

#[test]
fn another_folder_in_the_place_of_the_root_is_noticed_and_followed() {
    let mut tree = Tree::new(FOLDERS_ONLY, "");
    for script in ["cd ..; mv root old; mkdir root", "cd ../..; mv above old; mkdir -p above/root"]
    {
        assert!(tree.notices(script), "{script}");
        assert!(tree.notices("touch new"), "{script}");
    }
}

#[test]
fn a_write_by_a_name_outside_is_noticed() {
    assert!(Tree::new(FOLDERS_ONLY, "ln d/b ../link").notices("echo 1 >../link"));
    assert!(Tree::new(1000, "").notices("ln d/b ../link; echo 1 >../link"));
}

#[test]
fn a_silent_write_is_noticed_whenever_the_file_was_opened() {
    let mut tree = Tree::new(FOLDERS_ONLY, "mkdir ../far; for n in $(seq 99); do : >d/$n; done");
    let early = tree.open("a");
    tree.settle();
    assert!(tree.notices_write_to(&early));

    tree.settle();
    let late = tree.open("d/b");
    assert!(tree.notices_write_to(&late));

    tree.settle();
    tree.run("cat d/*");
    let in_a_crowd = tree.open("d/99");
    assert!(tree.notices_write_to(&in_a_crowd));

    let moved = tree.open("../far/c");
    for script in ["mv ../far near", "mv near nearer", "mv nearer/c c"] {
        tree.run(script);
        tree.settle();
        assert!(tree.notices_write_to(&moved), "{script}");
    }
}

#[test]
fn an_overflow_hides_neither_a_change_nor_an_open_file() {
    let queue = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let mut tree = Tree::new(FOLDERS_ONLY, "");
    tree.settle();
    let folders = [tree.path(""), tree.path("d")];
    let flood = folders.iter().cycle().take(queue.trim().parse().unwrap());
    flood.for_each(|it| drop(File::open(it)));
    let file = tree.open("a");
    tree.run("echo 1 >d/b");
    assert!(!tree.watch.is_quiet());
    tree.settle();
    assert!(tree.notices_write_to(&file));
}

#[test]
fn what_cannot_be_watched_whole_is_not_watched() {
    let mut tree = Tree::new(FOLDERS_ONLY, "mkdir 1 2 3 4 5 6");
    tree.scan();
    assert!(!tree.watch.is_active() && !tree.watch.is_quiet());

    let mut watch = Watch::with_at_most(1000);
    walk("/proc/sys/fs/inotify".as_ref(), &mut watch, |_, _| Ok(())).unwrap();
    assert!(!watch.is_active() && !watch.is_quiet());
}

#[test]
fn a_listing_has_only_the_folders_that_differ_from_the_clients() {
    let tree = Tree::new(0, "");
    let mut lister = Lister::new(Watch::with_at_most(FOLDERS_ONLY));
    let mut list = |known, trusts_watch| {
        let mut items = Vec::new();
        let version = lister.list(&tree.path(""), TreeQuery { known, trusts_watch }, |item| {
            items.push(match item {
                Listed::Entry(entry) => entry.path,
                Listed::Unchanged(folder) => format!("={folder}"),
            });
            Ok(())
        });
        items.sort();
        (version.ok(), items.join(" "))
    };
    let (first, items) = list(None, true);
    assert_eq!(items, "a d d/b");
    assert_eq!(list(first, true), (first, String::new()));
    assert_eq!(list(first, false), (first, "= =d".into()));
    tree.run("echo more >>d/b");
    let (second, items) = list(first, true);
    assert_eq!((second == first, &*items), (false, "= d/b"));
    let (third, items) = list(first, true);
    assert_eq!(items, "a d d/b");
    tree.run("rm -r a d");
    assert_ne!(list(third, true).0, third);
}

#[test]
fn a_folder_is_entered_once_though_another_name_is_shown_as_its_own() {
    let twins = r#"real=$(printf '\357\277\275'); for _ in 1 2 3; do mkdir "$(printf '\377')" "$real"; cd "$real"; done"#;
    let (tree, mut visits) = (Tree::new(0, twins), 0);
    let count = |_: &str, _: &[_]| {
        visits += 1;
        Ok(())
    };
    walk(&tree.path(""), &mut Watch::default(), count).unwrap();
    assert_eq!(visits, 2 + 3);
}
