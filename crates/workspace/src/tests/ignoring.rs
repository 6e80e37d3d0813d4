//! Ignored paths travel neither way. Which those are is compared with git.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{FILES, NOTHING, Pair, shell};
use crate::scan::ignore_rules::{IgnoreRules, RulesCache};
use crate::scan::{HostScan, ScanExtent};
use crate::tree::listing::is_in_git;

#[tokio::test]
async fn an_environment_that_is_made_anew_stays_where_it_is_and_is_named_once() {
    let script = "git init -q; echo .venv >.gitignore; mkdir .venv; echo 0 | tee .venv/old app.py";
    let mut pair = Pair::new(script).await;
    assert_eq!(pair.sandbox(FILES), "./.gitignore ./app.py");
    assert_eq!(pair.run("true").await, ["skipped .venv"]);
    let script = "mkdir .venv; touch .venv/evil.pth; echo 1 >app.py";
    assert_eq!(pair.run(script).await, ["changed app.py", "skipped .venv"]);
    assert_eq!(pair.run("true").await, NOTHING);
    assert_eq!(pair.run("rm -r .venv").await, NOTHING);
    assert_eq!(pair.host(FILES), "./.gitignore ./.venv/old ./app.py");
}

#[tokio::test]
async fn a_virtual_environment_stays_where_it_is_though_nothing_ignores_it() {
    let mut pair = Pair::new("mkdir mine; touch mine/pyvenv.cfg mine/python").await;
    assert_eq!(pair.sandbox(FILES), "");
    let script = "mkdir mine own; touch mine/new own/pyvenv.cfg own/python";
    assert_eq!(pair.run(script).await, ["skipped mine, own"]);
}

#[tokio::test]
async fn a_tracked_file_travels_though_its_folder_is_ignored() {
    let script = "git init -q; echo dist >.gitignore; mkdir dist; touch dist/kept dist/built
        git add -f dist/kept";
    let mut pair = Pair::new(script).await;
    assert_eq!(pair.sandbox("ls dist"), "kept");
    let report = ["changed dist/kept", "skipped dist/built, dist/new"];
    assert_eq!(pair.run("echo 1 | tee dist/kept dist/new").await, report);
    assert_eq!(pair.run("rm -r dist").await, ["deleted dist/kept"]);
    assert_eq!(pair.host("ls dist"), "built");
}

#[tokio::test]
async fn include_and_a_pull_by_name_make_exceptions() {
    let mut pair = Pair::new("echo 'out\n*.log' >.gitignore").await;
    pair.mirror.host().include = vec!["out/site".into()];
    pair.host("mkdir -p out/site; touch out/site/a.log out/cache");
    pair.send().await;
    assert_eq!(pair.sandbox(FILES), "./.gitignore ./out/site/a.log");
    pair.sandbox("mkdir src; touch out/site/b out/other src/a src/a.log b.log");
    assert_eq!(
        pair.pull_only(&["src", "b.log"]).await,
        ["created b.log", "created src/a", "skipped src/a.log"]
    );
    assert_eq!(pair.pull().await, ["created out/site/b", "skipped out/other"]);
}

#[tokio::test]
async fn including_one_file_of_an_ignored_repository_sends_no_more_of_it() {
    let script = "echo vendor >.gitignore; git init -q vendor/lib; cd vendor/lib
        touch wanted tracked other; git add tracked";
    let mut pair = Pair::new(script).await;
    pair.mirror.host().include = vec!["vendor/lib/wanted".into()];
    pair.send().await;
    assert_eq!(pair.sandbox("ls -A vendor/lib"), "wanted");
}

#[tokio::test]
async fn the_sandbox_cannot_lift_the_hosts_rules() {
    for script in ["rm .gitignore", "echo '!private' >>.gitignore", "ln -sf a .gitignore"] {
        let mut pair = Pair::new("echo private >.gitignore; touch private").await;
        assert_eq!(pair.run(script).await, ["held .gitignore", "skipped private"], "{script}");
        pair.send().await;
        pair.sandbox("test ! -e private");
    }
    let mut pair = Pair::new("echo '*.key' >.gitignore; mkdir a; touch a/b.key").await;
    let report = ["held a/.gitignore", "skipped a/b.key"];
    assert_eq!(pair.run("echo '!*' >a/.gitignore").await, report);
    assert_eq!(pair.run("echo '!other.key' >>.gitignore").await, ["changed .gitignore"]);
}

#[tokio::test]
async fn two_changes_cannot_lift_a_rule_between_them() {
    let mut pair = Pair::new("mkdir a; echo key | tee .gitignore a/.gitignore a/key").await;
    let report = ["held .gitignore", "held a/.gitignore", "skipped a/key"];
    assert_eq!(pair.run("echo other | tee .gitignore a/.gitignore").await, report);
}

#[tokio::test]
async fn what_became_ignored_after_it_was_sent_is_not_deleted() {
    let mut pair = Pair::new("mkdir cache; touch cache/a").await;
    pair.host("echo cache/ >.gitignore");
    pair.send().await;
    pair.sandbox("test -e cache/a");
    assert_eq!(pair.run("rm -r cache").await, NOTHING);
    pair.host("test -e cache/a");
}

#[tokio::test]
async fn no_link_comes_back_that_leads_out_through_an_ignored_folder() {
    let mut pair = Pair::new("echo env >.gitignore; mkdir env; ln -s /etc env/out").await;
    let report = ["skipped bad", "created fine", "skipped env"];
    assert_eq!(pair.run("ln -s env/out/passwd bad; ln -s env/file fine").await, report);
}

#[test]
fn every_kind_of_index_and_every_source_of_patterns_is_read() {
    for (init, setting) in [
        ("", "true"),
        ("--object-format=sha256", "true"),
        ("", "git add -Nf d/other.x"),
        ("", "git update-index --index-version 4"),
        ("", "git update-index --split-index; git add -f d/other.x"),
        ("", "git config core.ignoreCase true"),
        ("", "git config core.excludesFile ../mine; echo plain >../mine"),
        ("", "git config includeIf.gitdir:tree/.path ../../a; git config includeIf.gitdir:other/.path ../../b
            for it in a b; do git config -f ../$it core.excludesFile ../$it.ignore; done; echo plain >../a.ignore"),
("", "mv .gitignore .git/info/exclude"),
        ("", "git init -q d/inner; touch d/inner/own.x"),
    ] {
        let scratch = tempfile::tempdir().unwrap();
        let long = "n".repeat(200);
        let script = format!(
            "git init -q {init} tree; cd tree; echo '*.x' >.gitignore; mkdir -p d/{long}
            touch plain a.x d/UPPER.X d/other.x d/{long}/a.x d/z.x; git add -f a.x d/{long} d/z.x
            {setting}"
        );
        shell(scratch.path(), &script);
        for folder in ["tree", "tree/d"].map(|it| scratch.path().join(it)) {
            // git names a repository in another, and not its files.
            let expected =
                seen_by_git(&folder).iter().map(|it| it.replace("inner/", "inner/own.x")).collect();
            assert_eq!(travelling(&folder), expected, "{init} {setting}");
        }
    }
}

#[test]
fn a_workspace_that_the_repository_around_it_ignores_still_has_its_files() {
    let scratch = tempfile::tempdir().unwrap();
    shell(scratch.path(), "git init -q; echo '*' >.gitignore; mkdir -p a/b; touch a/b/file");
    assert_eq!(Vec::from_iter(travelling(&scratch.path().join("a/b"))), ["file"]);
}

fn travelling(folder: &Path) -> BTreeSet<String> {
    let root = folder.canonicalize().unwrap();
    let scan = HostScan::of(
        &root,
        IgnoreRules::default(),
        ScanExtent::Workspace,
        &mut RulesCache::default(),
        &mut tree_watch::Watch::default(),
    )
    .unwrap();
    let files = scan.listing.iter().map(|(path, _)| path).filter(|it| scan.listing.is_file(it));
    files.filter(|it| !is_in_git(it) && !scan.ignored.contains(*it)).map(String::from).collect()
}

fn seen_by_git(folder: &Path) -> BTreeSet<String> {
    let listed = shell(folder, "printf .; git ls-files -z --cached --others --exclude-standard");
    listed[1..].split_terminator('\0').map(String::from).collect()
}

fn patterns() -> impl Strategy<Value = String> {
    let piece = select(vec![
        "a",
        "a",
        "b",
        "b",
        "/",
        "/",
        "/",
        "*",
        "*",
        "**",
        "?",
        ".x",
        "[ab]",
        "[!a]",
        "[a-c]",
        "[[:alpha:]]",
        "{a,b}",
        "\\",
        "\\ ",
        " ",
        "#",
        "!",
        "é",
    ]);
    let line = (
        select(vec!["", "", "", "!"]),
        prop::collection::vec(piece, 1..5),
        select(vec!["\n", "\n", "\n", "\r\n", "[\n"]),
    );
    let line = line.prop_map(|(start, pieces, end)| format!("{start}{}{end}", pieces.concat()));
    // Versions of git disagree on `a**/b`.
    let line = line.prop_filter("stars glued to a name", |line| {
        !line.contains('/')
            || line.match_indices("**").all(|(at, _)| {
                matches!(&line[..at], "" | "!")
                    || line[..at].ends_with('/') && !line[..at].ends_with("\\/")
            })
    });
    prop::collection::vec(line, 0..6).prop_map(|lines| lines.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_travels_is_what_git_sees(texts in [patterns(), patterns(), patterns()], tracked in 0..9_usize) {
        const FOLDERS: [&str; 7] = ["", "a/", "b/", "a/a/", "a/b/", "b/a.x/", "a/a/b/"];
        const NAMES: [&str; 9] = ["ab", "b.x", "{a,b}", "c", "[", "a ", "#", "!a", "é"];
        let scratch = tempfile::tempdir()?;
        let root = scratch.path();
        for folder in FOLDERS {
            fs::create_dir_all(root.join(folder))?;
            NAMES.iter().try_for_each(|name| fs::write(root.join(folder).join(name), ""))?;
        }
        let script = format!("git init -q --template=; mkdir .git/info; git --literal-pathspecs add 'a/b/{}'", NAMES[tracked]);
        shell(root, &script);
        for (file, text) in [".gitignore", "a/.gitignore", ".git/info/exclude"].iter().zip(&texts) {
            fs::write(root.join(file), text)?;
        }
        let (ours, gits) = (travelling(root), seen_by_git(root));
        prop_assert_eq!(Vec::from_iter(ours.symmetric_difference(&gits)), Vec::<&String>::new());
    }
}
