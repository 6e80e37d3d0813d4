//! Commits both ways, in each kind of repository.

use super::{LOG, NOTHING, Pair, REPOSITORY, STATUS};

/// Makes a repository of two commits beside the host's folder, and removes that.
fn beside(then: &str) -> String {
    format!(
        "mkdir ../main; cd ../main; {REPOSITORY}; git commit -q --allow-empty -m second
        cd ..; rmdir host; {then}"
    )
}

#[tokio::test]
async fn commits_go_there_and_back() {
    for script in [
        "git init -q".to_owned(),
        REPOSITORY.replace("init -q", "init -q --object-format=sha256"),
        beside("git -C main worktree add -qb topic ../host"),
        beside("git clone -q --depth 1 file://$PWD/main host"),
        format!("{REPOSITORY}; git gc -q; git switch -q --detach"),
    ] {
        let mut pair = Pair::new(&script).await;
        pair.sandbox("echo 1 >new; git add new; git commit -qm inside; git gc -q");
        assert_eq!(pair.pull().await, ["branch paddock/box"], "{script}");
        pair.host("git merge -q paddock/box; echo 2 >new; git commit -qam outside; git fsck");
        assert_eq!(pair.push().await, ["sent 1 commit", "changed new"], "{script}");
        assert_eq!(pair.sandbox(&format!("git fsck; {LOG}; {STATUS}")), pair.host(LOG), "{script}");
        assert_eq!(pair.pull().await, NOTHING, "{script}");
    }
}

#[tokio::test]
async fn the_first_commit_reaches_a_sandbox_that_has_staged_something() {
    let mut pair = Pair::new("git init -q").await;
    pair.sandbox("echo 1 >theirs; git add theirs");
    pair.host("echo 1 >mine; git add mine; git commit -qm first");
    assert_eq!(pair.push().await, ["sent 1 commit", "created mine"]);
    assert_eq!(pair.sandbox(&format!("{LOG}; {STATUS}")), "first\nA theirs");
}

#[tokio::test]
async fn a_submodule_has_a_branch_of_its_own() {
    let script = "git init -q host; cd host; git submodule add -q ../main sub; git commit -qm top";
    let mut pair = Pair::new(&beside(script)).await;
    pair.sandbox("echo 1 >sub/a; git -C sub commit -qam inner; git commit -qam outer");
    let changes = pair.pulled(&[]).await;
    let lines = super::without_reasons(changes.lines());
    assert_eq!(lines, ["branch paddock/box", "branch paddock/box in sub"]);
    changes.branches.iter().for_each(|it| drop(pair.host(it.command.as_ref().unwrap())));
    pair.host(
        "echo 2 >sub/a; git -C sub commit -qam later; git submodule add -q ../main other
        git commit -qam later",
    );
    assert!(pair.pushed().await.files.is_complete());
    let state = pair.sandbox(&format!("{STATUS}; cat sub/a; cd other; {LOG}"));
    assert_eq!(state, "2\nsecond first");
}

#[tokio::test]
async fn a_repository_that_the_host_lacks_is_saved_as_a_bundle() {
    let mut pair = Pair::new("echo 0 >a").await;
    pair.sandbox("git init -q; echo 1 >a; git add a; git commit -qm inside");
    let changes = pair.pulled(&[]).await;
    assert_eq!(super::without_reasons(changes.lines()), ["skipped .git", "changed a"]);
    let script = format!("git clone -q {} ../copy; cd ../copy; {LOG}", changes.saved[".git"]);
    assert_eq!(pair.host(&script), "inside");
}

#[tokio::test]
async fn with_no_git_inside_the_files_travel_and_the_commits_are_a_failure() {
    let mut pair = Pair::new(REPOSITORY).await;
    pair.sandbox("mkdir ../bin; printf '#!/bin/sh\nexit 127' >../bin/git; chmod +x ../bin/git");
    pair.sandbox("echo 1 >d/c");
    pair.host("echo 1 >b; git commit -qam two");
    assert_eq!(pair.push().await, ["changed b"]);
    pair.sandbox("echo 1 >a; git commit -qm inside a");
    let changes = pair.pulled(&[]).await;
    assert!(changes.changed.contains("a") && changes.failures.contains_key(".git"));
    pair.host("git commit -qam three");
    assert_eq!(pair.push().await, ["conflict .git"]);
}

#[tokio::test]
async fn large_files_that_stay_behind_are_a_failure() {
    let mut pair = Pair::new(REPOSITORY).await;
    pair.sandbox(
        "mkdir -p .git/lfs/objects; touch .git/lfs/objects/x; git commit -qm a --allow-empty",
    );
    assert_eq!(Vec::from_iter(pair.pulled(&[]).await.failures.into_keys()), [".git/lfs/objects"]);
}

#[tokio::test]
async fn two_sandboxes_pull_at_once_and_see_nothing_of_each_other() {
    let mut one = Pair::new(REPOSITORY).await;
    let mut other = Pair::new("true").await;
    let (root, store) = (one.scratch.path().join("host"), super::store(&one.scratch));
    other.mirror = crate::Mirror::resume(&root, store, Default::default(), true).unwrap();
    other.facts.name = "other".into();
    other.send().await;
    one.sandbox("echo one >a; git commit -qam one");
    other.sandbox("echo other >a; git commit -qam other");
    let (first, second) = tokio::join!(one.pull(), other.pull());
    assert_eq!([first, second], [["branch paddock/box"], ["branch paddock/other"]]);
    assert_eq!([one.push().await, other.push().await], [NOTHING, NOTHING]);
    assert_eq!(one.host("git show main:a paddock/box:a paddock/other:a | xargs"), "0 one other");
    assert_eq!(one.sandbox("git log --all --format=%s | sort | xargs"), "first one");
}

#[tokio::test]
async fn commits_come_when_both_sides_have_moved_a_submodule() {
    let script = "git init -q host; cd host; git submodule add -q ../main sub; git commit -qm top";
    let mut pair = Pair::new(&beside(script)).await;
    pair.sandbox("echo 1 >sub/a; git -C sub commit -qam inner; git commit -qam outer");
    pair.host("echo 2 >sub/a; git -C sub commit -qam mine; git commit -qam mine");
    assert_eq!(pair.pull().await, ["branch paddock/box", "branch paddock/box in sub"]);
}
