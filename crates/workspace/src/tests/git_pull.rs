//! `pull` of commits, against real git on both sides.

use super::{LOG, NOTHING, Pair, REPOSITORY, STATUS};
use crate::Detail;
use crate::tree::selection::Selection;

const BRANCH: &str = "branch paddock/box";
const PULLED: &str = "git log --format=%s paddock/box | xargs";

async fn with_a_commit() -> Pair {
    let pair = Pair::new(REPOSITORY).await;
    pair.sandbox("echo 1 >a; git commit -qam one");
    pair
}

#[tokio::test]
async fn commits_go_to_the_branch_and_only_the_rest_to_the_working_tree() {
    let mut pair = with_a_commit().await;
    pair.sandbox("mkdir e; git mv d/c e; git commit -qm two; git tag v1; echo 1 | tee b new");
    let changes = pair.pulled(&[]).await;
    assert_eq!(super::without_reasons(changes.lines()), [BRANCH, "created new", "changed b"]);
    let branch = &changes.branches[0];
    assert_eq!(Vec::from_iter(branch.commits.iter().map(|it| &it.subject)), ["one", "two"]);
    assert_eq!(
        pair.host(&format!("{LOG}; {PULLED}; {STATUS}")),
        "first\ntwo one first\nM b ?? new"
    );
    pair.host("test ! -e e; test ! -e .git/FETCH_HEAD; test -z \"$(git tag)\"; git fsck --strict");
    assert_eq!(pair.pull().await, NOTHING);

    pair.host(branch.command.as_ref().unwrap());
    pair.host("echo 2 >a; git commit -qm mine a");
    assert_eq!(pair.pull().await, NOTHING);
    assert_eq!(pair.host("cat a e/c | xargs"), "2 0");
}

#[tokio::test]
async fn an_edit_on_top_of_a_commit_comes_once_that_is_merged_or_by_name() {
    let mut pair = with_a_commit().await;
    pair.sandbox("echo 1 >b; git commit -qam two; echo 2 | tee a b");
    assert_eq!(pair.pull().await, ["held a", "held b", BRANCH]);
    assert_eq!(pair.saved("a"), ["2"]);
    assert_eq!(pair.pull_only(&["b"]).await, ["changed b"]);
    pair.host("git checkout -q b; git merge -q paddock/box");
    assert_eq!(pair.pull().await, ["changed a", "changed b"]);
    assert_eq!(pair.host("cat a b | xargs"), "2 2");
}

#[tokio::test]
async fn going_back_to_the_first_version_after_a_merge_is_a_change() {
    let mut pair = with_a_commit().await;
    pair.sandbox("touch new; git add new; git commit -qm two");
    pair.pull().await;
    pair.host("git merge -q paddock/box");
    pair.sandbox("echo 0 >a; rm new");
    assert_eq!(pair.push().await, NOTHING);
    assert_eq!(pair.pull().await, ["changed a", "deleted new"]);
}

#[tokio::test]
async fn pulled_files_that_are_then_committed_make_way_for_the_merge() {
    let mut pair = Pair::new(REPOSITORY).await;
    pair.sandbox("echo 1 | tee a b new; rm d/c");
    pair.pull().await;
    pair.sandbox("echo 2 >a");
    pair.pull().await;
    pair.sandbox("git add -A; git commit -qm all; echo 3 >b");
    let withdrawn = ["withdrew a", "withdrew b", "withdrew d/c", "withdrew new"];
    assert_eq!(pair.pull().await, [&["held b", BRANCH][..], &withdrawn].concat());
    assert_eq!(pair.host(STATUS), "");
    assert_eq!(pair.saved("b").last().unwrap(), "3");
    assert_eq!(pair.push().await, NOTHING);
    pair.host("git merge -q paddock/box");
    assert_eq!(pair.pull().await, ["changed b"]);
}

#[tokio::test]
async fn the_users_own_edits_stay_when_the_sandbox_commits_or_stashes_them() {
    let mut pair = Pair::new(&format!("{REPOSITORY}; echo mine | tee a b d/c new")).await;
    pair.sandbox("echo more >>b");
    assert_eq!(pair.pull().await, ["changed b"]);
    pair.sandbox("git commit -qm theirs a b; git stash -qu");
    let stash = format!("{BRANCH}/stashes/{}", pair.sandbox("git rev-parse --short=12 stash"));
    let expected = ["held d/c", "held new", BRANCH, "uncommitted a", "uncommitted b", &stash];
    assert_eq!(pair.pull().await, expected);
    assert_eq!(pair.host("cat a b d/c new | xargs"), "mine mine more mine mine");
}

#[tokio::test]
async fn a_rewritten_or_abandoned_tip_stays_reachable() {
    let mut pair = with_a_commit().await;
    pair.pull().await;
    for (script, log) in [
        ("git commit -q --amend -m better", "better first"),
        ("git reset -q --hard HEAD~", "first"),
    ] {
        let former = pair.sandbox("git rev-parse HEAD");
        pair.sandbox(script);
        assert_eq!(pair.pull().await, [BRANCH, &format!("kept paddock/box/earlier/{former}")]);
        pair.host("git reflog expire --expire=now --all; git gc -q --prune=now");
        assert_eq!(pair.host(&format!("git show {former}:a; {PULLED}")), format!("1\n{log}"));
    }
    assert_eq!(pair.pull().await, NOTHING);
}

#[tokio::test]
async fn a_branch_that_the_user_has_a_stake_in_is_not_moved() {
    for script in [
        "git switch -q paddock/box; touch mine; git add mine; git commit -qm mine; git switch -q -",
        "git switch -q paddock/box",
        "git worktree add -q ../review paddock/box",
        "git worktree add -q ../review paddock/box; ! git -C ../review rebase -x false main",
        "git branch -qD paddock/box; git branch paddock",
    ] {
        let mut pair = with_a_commit().await;
        pair.pull().await;
        let branches = pair.host(&format!("{{ {script}; }} >/dev/null; git show-ref --heads"));
        pair.sandbox("echo 2 >b; git commit -qam two");
        let changes = pair.pulled(&[]).await;
        assert!(!changes.is_complete(), "{script}");
        assert_eq!(changes.branches[0].name, "paddock/box/head");
        assert_eq!(pair.host("git show-ref --heads"), branches, "{script}");
        assert_eq!(pair.host(&format!("git show paddock/box/head:b; {STATUS}")), "2");
    }
}

#[tokio::test]
async fn every_commit_that_the_sandbox_holds_on_to_comes() {
    let mut pair = Pair::new(&format!(
        "{REPOSITORY}; git switch -qc old; git commit -qm old --allow-empty; git switch -q main"
    ))
    .await;
    pair.host("git branch -qD old");
    pair.sandbox(
        "for name in x/y tagged detached; do git switch -qc $name main; echo $name >a
            git commit -qam $name; done
        git tag -am v v tagged; git switch -q --detach; git branch -qD tagged detached",
    );
    let expected = [BRANCH, "branch paddock/box/branches/x/y", "branch paddock/box/tags/v"];
    assert_eq!(pair.pull().await, expected);
    assert_eq!(pair.host(&format!("{PULLED}; {STATUS}")), "detached first");
    pair.sandbox(
        "git branch -m x/y x; git switch -q x; git commit -qm on --allow-empty; git switch -q main",
    );
    pair.pull().await;
    assert_eq!(
        pair.host("git log --all --format=%s | sort | xargs"),
        "detached first on tagged x/y"
    );
}

#[tokio::test]
async fn half_a_rebase_reaches_neither_the_branch_nor_the_working_tree() {
    let mut pair = with_a_commit().await;
    pair.sandbox(
        "git switch -qc side main~; echo 2 | tee a b; git commit -qam side; ! git rebase main",
    );
    let lines = pair.pull().await;
    assert_eq!(lines, ["held a", "held b", BRANCH, "branch paddock/box/branches/main"]);
    assert_eq!(pair.host(&format!("{PULLED}; {STATUS}")), "side first");
    pair.host("echo mine >d/c");
    assert_eq!(pair.push().await, ["skipped d/c"]);
    pair.sandbox("git rebase --abort");
    assert_eq!(pair.push().await, ["changed d/c"]);
}

#[tokio::test]
async fn a_history_that_only_the_host_has_rewritten_is_not_the_sandboxs_work() {
    let mut pair = Pair::new(REPOSITORY).await;
    pair.host("echo 1 >a; git commit -qa --amend -m better");
    pair.sandbox("echo 1 >b; git add b");
    assert_eq!(pair.pull().await, ["changed b"]);
    assert_eq!(pair.host("git for-each-ref | wc -l"), "1");
}

#[tokio::test]
async fn a_preview_shows_the_commits_and_changes_nothing() {
    let mut pair = with_a_commit().await;
    let before = pair.host("find . -type f | sort | xargs cksum");
    for (detail, expected) in [(Detail::Lines, "-0\n+1"), (Detail::Counts, "a | 2 +-")] {
        let (session, mut shown) = (pair.session.clone(), String::new());
        let show = |text: &str| {
            shown += text;
            Ok(())
        };
        let preview = pair.exchange(&session).preview(Selection::default(), detail, show);
        assert_eq!(super::without_reasons(preview.await.unwrap().lines()), [BRANCH]);
        assert!(shown.contains(expected), "{shown}");
    }
    assert_eq!(pair.host("find . -type f | sort | xargs cksum"), before);
}

#[tokio::test]
async fn undo_moves_the_branch_back_and_the_next_pull_brings_it_again() {
    let mut pair = with_a_commit().await;
    pair.sandbox("echo 1 >b");
    pair.pull().await;
    pair.sandbox("git commit -q --allow-empty -m two");
    pair.pull().await;
    assert_eq!(pair.undo().await, [BRANCH]);
    assert_eq!(pair.host(&format!("{PULLED}; {STATUS}")), "one first\nM b");
    assert_eq!(pair.undo().await, [BRANCH, "changed b"]);
    assert_eq!(pair.host("git branch --format='%(refname:short)'"), "main");
    pair.pull().await;
    assert_eq!(pair.host(PULLED), "two one first");
    pair.host("git branch -f paddock/box main");
    assert_eq!(pair.undo().await, ["conflict paddock/box"]);
}
