use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use crate::apply::{ASIDE, Work};
use crate::*;

/// Paths and their content, where `>TARGET` is a link and an empty text deletes.
type Edits<'a> = &'a [(&'a str, &'a str)];

fn edit(root: &Path, edits: Edits) {
    for (name, content) in edits {
        let path = root.join(name);
        for above in path.ancestors().skip(1).take_while(|above| *above != root) {
            drop(fs::remove_file(above));
        }
        drop(fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)));
        if !content.is_empty() {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match content.strip_prefix('>') {
                Some(target) => symlink(target, path).unwrap(),
                None => fs::write(path, content).unwrap(),
            }
        }
    }
}

/// In memory, where syncing is quick.
fn tree(edits: Edits) -> TempDir {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    edit(folder.path(), edits);
    folder
}

fn listing(root: &TempDir) -> Listing {
    let entries = walkdir::WalkDir::new(root).min_depth(1).into_iter().map(Result::unwrap);
    let item = |path: &Path| match fs::symlink_metadata(path).unwrap() {
        found if found.is_dir() => Item::folder(found.mode()),
        found if found.is_file() => Item::file(found.mode(), File::open(path).unwrap()).unwrap(),
        _ => Item::link(&fs::read_link(path).unwrap()),
    };
    let name = |path: &Path| Name::new(path.strip_prefix(root).unwrap()).unwrap();
    entries.map(|entry| (name(entry.path()), item(entry.path()))).collect()
}

fn contents(root: &TempDir) -> BTreeMap<String, String> {
    let leaves = listing(root).into_iter().filter(|(_, item)| !item.is_folder());
    let read = |path: &Path| match fs::read_link(path) {
        Ok(target) => format!(">{}", target.display()),
        Err(_) => fs::read_to_string(path).unwrap(),
    };
    let entry = |name: Name| (String::from(name.clone()), read(&root.path().join(name.path())));
    leaves.map(|(name, _)| entry(name)).collect()
}

fn job(volume: &TempDir, earlier: &[&TempDir], new: &TempDir, winner: Winner) -> Job {
    Job {
        volume: volume.path().into(),
        source: new.path().into(),
        new: listing(new),
        earlier: earlier.iter().copied().map(listing).collect(),
        is_guess: false,
        winner,
        spared: Vec::new(),
        skip_if_empty: false,
    }
}

fn texts(names: Vec<Name>) -> Vec<String> {
    names.into_iter().map(String::from).collect()
}

const OLD: Edits =
    &[("code", "1"), ("gone/code", "1"), ("seed", "1"), ("conf", "1"), ("setup/code", "1")];
const NEW: Edits =
    &[("code", "2"), ("more/code", "2"), ("seed", "1"), ("conf", "2"), ("setup/code", "2")];
const WRITTEN: Edits = &[("db", "mine"), ("seed", "s"), ("conf", "c"), ("setup", "")];

fn merged(winner: Winner) -> (TempDir, Report) {
    let volume = tree(&[OLD, WRITTEN].concat());
    let report = job(&volume, &[&tree(OLD)], &tree(NEW), winner).run().unwrap();
    (volume, report)
}

#[test]
fn where_the_app_wins_its_writes_and_deletions_stay_and_those_that_hide_a_change_are_named() {
    let (volume, report) = merged(Winner::App);
    assert_eq!(listing(&volume), listing(&tree(&[NEW, WRITTEN].concat())));
    assert_eq!([texts(report.kept), texts(report.missing)], [["conf"], ["setup"]]);
    assert_eq!((report.renewed, texts(report.removed)), (2, vec!["gone/code".to_owned()]));
}

#[test]
fn where_the_image_wins_the_apps_versions_are_set_aside_and_never_overwritten() {
    let (volume, report) = merged(Winner::Image);
    assert_eq!(texts(report.set_aside), ["conf", "seed"]);
    edit(volume.path(), &[("seed", "again")]);
    let report = job(&volume, &[&tree(NEW)], &tree(NEW), Winner::Image).run().unwrap();
    assert_eq!(texts(report.asides), [".paddock-replaced-1", ".paddock-replaced-2"]);
    let aside = [
        ("db", "mine"),
        (".paddock-replaced-1/conf", "c"),
        (".paddock-replaced-1/seed", "s"),
        (".paddock-replaced-2/seed", "again"),
    ];
    assert_eq!(listing(&volume), listing(&tree(&[NEW, &aside].concat())));
}

#[test]
fn a_database_never_meets_anothers_journal() {
    let old = [("a.db", "1"), ("b.db", "1")];
    let new = [("a.db", "2"), ("b.db", "2"), ("b.db-wal", "2")];
    let written = [("a.db", "1"), ("a.db-wal", "mine"), ("b.db", "mine")];
    let aside = written.map(|(name, content)| (format!("{ASIDE}1/{name}"), content));
    let aside = aside.each_ref().map(|(name, content)| (name.as_str(), *content));
    for (winner, right) in [(Winner::App, written.into()), (Winner::Image, [new, aside].concat())] {
        let volume = tree(&written);
        job(&volume, &[&tree(&old)], &tree(&new), winner).run().unwrap();
        assert_eq!(contents(&volume), contents(&tree(&right)));
    }
}

#[test]
fn a_store_of_many_files_goes_one_way_once_the_app_has_written_to_it() {
    let store = |folder: &str, files: &[(&str, &str)]| {
        let root = tree(&[]);
        fs::create_dir_all(root.path().join(folder)).unwrap();
        edit(&root.path().join(folder), files);
        root
    };
    let old = [("PG_VERSION", "15"), ("base/catalog", "1"), ("base/table", "1")];
    let new = [("PG_VERSION", "17"), ("base/table", "2")];
    let written = [old[0], old[1], ("base/table", "mine")];
    for folder in ["", "db"] {
        let merged = |files: &[_], winner| {
            let volume = store(folder, files);
            job(&volume, &[&store(folder, &old)], &store(folder, &new), winner).run().unwrap();
            contents(&volume)
        };
        let mut right = contents(&store(folder, &new));
        assert_eq!(merged(&old, Winner::App), right);
        assert_eq!(merged(&written, Winner::App), contents(&store(folder, &written)));
        right.extend(contents(&store(&format!("{ASIDE}1/{folder}"), &written)));
        assert_eq!(merged(&written, Winner::Image), right);
    }
}

#[test]
fn files_are_not_deleted_because_the_image_no_longer_has_the_folders_content() {
    let volume = tree(&[("uploads/a", "1")]);
    job(&volume, &[&tree(&[("uploads/a", "1")])], &tree(&[]), Winner::App).run().unwrap();
    assert_eq!(listing(&volume), listing(&tree(&[(".paddock-replaced-1/uploads/a", "1")])));
}

#[test]
fn nothing_is_written_through_a_link_or_into_a_spared_folder() {
    let outside = tree(&[("code", "1")]);
    let link = format!(">{}", outside.path().display());
    for winner in [Winner::App, Winner::Image] {
        let volume = tree(&[OLD, &[("setup", &link), ("gone", &link)]].concat());
        let spared = vec![Name::new("more").unwrap()];
        Job { spared, ..job(&volume, &[&tree(OLD)], &tree(NEW), winner) }.run().unwrap();
        assert_eq!(contents(&outside), [("code".into(), "1".into())].into());
        assert!(!volume.path().join("more").exists());
    }
}

#[test]
fn a_mode_is_the_new_images_unless_the_app_chose_one() {
    let files = [("same", "1"), ("chosen", "1")];
    let (old, volume, new) = (tree(&files), tree(&files), tree(&[("same", "1"), ("chosen", "2")]));
    let set = |root: &TempDir, name, mode| {
        fs::set_permissions(root.path().join(name), Permissions::from_mode(mode)).unwrap();
    };
    set(&new, "same", 0o751);
    set(&volume, "chosen", 0o400);
    job(&volume, &[&old], &new, Winner::App).run().unwrap();
    set(&new, "chosen", 0o400);
    assert_eq!(listing(&volume), listing(&new));
}

#[test]
fn any_name_survives_json_and_none_leads_out() {
    let name = Name::new(OsStr::from_bytes(b"a/\xff\n\xc3\xa9")).unwrap();
    let json = serde_json::to_string(&name).unwrap();
    assert_eq!(serde_json::from_str::<Name>(&json).unwrap(), name);
    for bad in ["", "/a", "../a", "a/../../b", "."] {
        assert!(Name::try_from(bad.to_owned()).is_err(), "{bad}");
    }
}

/// Few names and contents, so that the sides often meet.
fn edits(contents: &'static [&str]) -> impl Strategy<Value = Vec<(&'static str, &'static str)>> {
    const PATHS: &[&str] = &["a", "b", "c", "a/a", "a/b", "b/a", "a/a/a", "a/a/b"];
    prop::collection::vec((prop::sample::select(PATHS), prop::sample::select(contents)), 0..6)
}

fn overlap(one: &str, other: &str) -> bool {
    Path::new(one).starts_with(other) || Path::new(other).starts_with(one)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), cases: 1000, ..Default::default() })]

    #[test]
    fn after_a_kill_at_any_step_and_any_next_image_code_is_the_images_and_data_the_apps(
        images in [(); 3].map(|()| edits(&["1", "2", "33", ">nowhere"])),
        written in edits(&["x", "yy", ">mine", ""]),
        winner in prop::sample::select(&[Winner::App, Winner::Image][..]),
        kill: prop::sample::Index,
    ) {
        let volume = tree(&[&images[0][..], &written].concat());
        let [old, cut_short, new] = images.map(|edits| tree(&edits));
        let is_apps = |content: &String| ["x", "yy", ">mine"].contains(&content.as_str());
        let mut data = contents(&volume);
        data.retain(|_, content| is_apps(content));

        let first = job(&volume, &[&old], &cut_short, winner);
        let (steps, mut report) = decide::steps(&first).unwrap();
        let mut work = Work::stage(&first, &steps, &mut report).unwrap();
        for (index, step) in steps.iter().enumerate().take(kill.index(steps.len() + 1)) {
            work.take(index, step).unwrap();
        }
        let report = job(&volume, &[&old, &cut_short], &new, winner).run().unwrap();
        prop_assert!(report.refused.is_empty());

        let (after, code) = (contents(&volume), contents(&new));
        for (path, content) in &data {
            let asides = [1, 2].map(|number| format!("{ASIDE}{number}/{path}"));
            let asides = asides.iter().filter(|_| winner == Winner::Image);
            prop_assert!(asides.chain([path]).any(|path| after.get(path) == Some(content)));
        }
        for (path, content) in after.iter().filter(|(path, it)| !is_apps(it) && !path.starts_with(ASIDE)) {
            prop_assert_eq!(code.get(path), Some(content), "{} is stale", path);
        }
        for (path, content) in &code {
            // Writing or deleting `a/b` takes the place of a file `a`, and so of the images' `a/a`.
            let top = path.split('/').next().unwrap();
            let was_touched = written.iter().any(|(written, _)| overlap(written, top));
            if winner == Winner::Image || !was_touched {
                prop_assert_eq!(after.get(path), Some(content), "{} is not the image's", path);
            }
        }
    }
}
