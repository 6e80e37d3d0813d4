//! `push`, against real git on both sides.

use super::{LOG, NOTHING, Pair, REPOSITORY, STATUS};

const SENT: &str = "sent 1 commit";

/// The sandbox has made a commit, which the host has merged.
async fn in_step() -> Pair {
    let mut pair = Pair::new(&format!("echo '*.o' >.gitignore; {REPOSITORY}")).await;
    pair.sandbox("echo 1 >a; git commit -qam one");
    pair.pull().await;
    pair.host("git merge -q paddock/box");
    pair
}

#[tokio::test]
async fn the_branch_follows_and_staged_and_uncommitted_work_stays() {
    let mut pair = in_step().await;
    pair.sandbox("echo staged >b; git add b; echo edited >b; touch new d/built.o");
    pair.host("echo 2 >a; git rm -q d/c; git commit -qam two; touch mine");
    assert_eq!(pair.push().await, [SENT, "created mine", "changed a", "deleted d/c"]);
    let state = pair.sandbox(&format!("{LOG}; {STATUS}; git show :b; cat a b; ls d; git fsck"));
    assert_eq!(state, "two one first\nMM b ?? mine ?? new\nstaged\n2\nedited\nbuilt.o");
    assert_eq!(pair.push().await, NOTHING);
    assert_eq!(pair.pull().await, ["created new", "changed b", "skipped d/built.o"]);
}

#[tokio::test]
async fn where_both_have_commits_the_report_says_how_to_merge() {
    let mut pair = in_step().await;
    pair.sandbox("echo 2 >a; git commit -qam inside");
    pair.host("echo 1 >b; git commit -qam outside; echo 2 | tee b d/c");
    let pushed = pair.pushed().await;
    assert_eq!(super::without_reasons(pushed.lines()), ["skipped b", SENT, "changed d/c"]);
    assert_eq!(pair.sandbox(&format!("{LOG}; {STATUS}")), "inside one first\nM d/c");
    pair.sandbox(pushed.commits[0].command.as_ref().unwrap());
    assert_eq!(pair.pull().await, ["branch paddock/box"]);
    assert_eq!(pair.push().await, ["changed b"]);
    assert_eq!(pair.sandbox("cat a b | xargs"), "2 2");
}

#[tokio::test]
async fn work_that_a_fast_forward_would_touch_keeps_the_branch_where_it_is() {
    for (script, status) in [
        ("echo theirs >b", "M b"),
        ("echo theirs >b; git add b; echo 0 >b", "MM b"),
        ("echo theirs >new", "?? new"),
        ("git switch -q --detach", ""),
        ("touch .git/index.lock", ""),
    ] {
        // Before the sandbox's first commit, too, when `.git` would be copied.
        for mut pair in [in_step().await, Pair::new(REPOSITORY).await] {
            let log = pair.sandbox(&format!("{script}; {LOG}"));
            pair.host("echo mine | tee b new; git add .; git commit -qm outside");
            assert!(!pair.pushed().await.commits[0].followed, "{script}");
            assert_eq!([pair.sandbox(LOG), pair.sandbox(STATUS)], [&log, status], "{script}");
            assert_eq!(pair.sandbox("git show from-host:b"), "mine");
        }
    }
}

#[tokio::test]
async fn pulled_work_that_the_user_commits_is_clean_inside_too() {
    let mut pair = in_step().await;
    pair.sandbox("echo 2 | tee a b d/c new; git add new");
    pair.pull().await;
    pair.host("echo polished | tee b new; git add .; git commit -qm taken");
    pair.sandbox("echo 3 >d/c");
    assert_eq!(pair.push().await, [SENT, "changed b", "changed new"]);
    assert_eq!(pair.sandbox(STATUS), "M d/c");
    assert_eq!(pair.pull().await, ["changed d/c"]);
}

#[tokio::test]
async fn a_pulled_file_that_the_host_threw_away_is_saved_before_it_goes() {
    let mut pair = Pair::new("echo 0 >a").await;
    pair.sandbox("echo only >new");
    pair.pull().await;
    pair.host("rm new");
    assert_eq!(pair.push().await, ["deleted new"]);
    assert_eq!(pair.saved("new"), ["only"]);
}

#[tokio::test]
async fn only_a_real_change_on_both_sides_is_a_conflict() {
    let mut pair = Pair::new("echo 0 | tee a b c").await;
    pair.sandbox("echo 0 >a; echo 1 >b; echo theirs >c");
    pair.host("echo 1 | tee a b c");
    assert_eq!(pair.push().await, ["conflict c", "changed a"]);
    assert_eq!(pair.sandbox("cat a b c | xargs"), "1 1 theirs");
}

#[tokio::test]
async fn after_a_squash_later_commits_are_rebased_and_not_taken_twice() {
    let mut pair = Pair::new(REPOSITORY).await;
    pair.sandbox("for it in 1 2; do echo $it >a; git commit -qam $it; done");
    pair.pull().await;
    pair.host(
        "git merge -q --squash paddock/box; git commit -qm both; echo 3 >a; git commit -qam 3",
    );
    pair.sandbox("echo 4 >b; git commit -qam 4");
    let pulled = pair.pulled(&[]).await;
    assert_eq!(pulled.branches[0].commits.len(), 1);
    assert!(pulled.branches[0].command.as_ref().unwrap().starts_with("git cherry-pick"));
    let pushed = pair.pushed().await;
    pair.sandbox(pushed.commits[0].command.as_ref().unwrap());
    assert_eq!(pair.sandbox(LOG), "4 3 both first");
    pair.pull().await;
    assert_eq!(pair.host(&format!("git merge -q --ff-only paddock/box; {STATUS}")), "");
}

#[tokio::test]
async fn the_branch_follows_a_rewrite_but_never_drops_the_sandboxs_commits() {
    let mut pair = in_step().await;
    pair.host("echo 1 >b; git commit -qam draft");
    pair.push().await;
    pair.host("echo 2 >b; git commit -qa --amend -m final");
    assert!(pair.pushed().await.commits[0].earlier.is_some());
    assert_eq!(pair.sandbox(&format!("{LOG}; {STATUS}")), "final one first");

    let mut pair = in_step().await;
    pair.host("git reset -q --hard HEAD~");
    assert_eq!(pair.push().await, NOTHING);
    assert_eq!(pair.sandbox(&format!("{LOG}; {STATUS}")), "one first");
}

#[tokio::test]
async fn an_unused_repository_follows_the_host_to_another_branch() {
    let mut pair = Pair::new(REPOSITORY).await;
    pair.sandbox("echo 1 >a; git status");
    pair.host("git switch -qc topic; echo 1 >b; git commit -qam two");
    assert_eq!(pair.push().await, [SENT, "changed b"]);
    assert_eq!(pair.sandbox(&format!("git branch --show-current; {STATUS}")), "topic\nM a");
}

#[tokio::test]
async fn a_committed_login_goes_in_masked_as_at_the_start() {
    let mut pair = in_step().await;
    pair.host(
        "echo 'save=true\n_authToken=hunter2' >.npmrc; echo A=hunter2 >.env; git add .; git commit -qm keys
        git remote add origin https://hunter2@example.com",
    );
    assert!(pair.pushed().await.commits[0].followed);
    assert_eq!(pair.sandbox("ls .npmrc; grep -rl hunter2 . || true"), ".npmrc");
}

#[tokio::test]
async fn a_login_in_gits_own_records_is_no_conflict() {
    let url = "https://hunter2@example.com";
    let mut pair = Pair::new(&format!("{REPOSITORY}; git remote add origin {url}")).await;
    pair.sandbox("git config user.name Agent; git commit -q --allow-empty -m inside");
    pair.host(&format!(
        "git config a.b c; GIT_REFLOG_ACTION={url} git commit -q --allow-empty -m two"
    ));
    assert_eq!(pair.push().await, [SENT]);
    assert_eq!(pair.sandbox("git config --local user.name; grep -rl hunter2 . || true"), "Agent");
}

#[tokio::test]
async fn half_a_rebase_on_the_host_does_not_go_in() {
    let mut pair = in_step().await;
    pair.host("echo 1 >b; git commit -qam two; ! git rebase -x false HEAD~; echo half >d/c");
    assert_eq!(pair.push().await, ["skipped .git", "skipped d/c"]);
    assert_eq!(pair.sandbox(&format!("{LOG}; {STATUS}")), "one first");
}

#[tokio::test]
async fn git_inside_does_not_take_a_masked_or_withheld_file_for_a_change() {
    let logins = "echo 'save=true\n_authToken=hunter2' >.npmrc; echo A=hunter2 >.env";
    let mut pair = Pair::new(&format!("{logins}; {REPOSITORY}")).await;
    pair.push().await;
    pair.mirror.host().notes = Default::default();
    pair.host("echo 1 >b; git commit -qam two");
    pair.push().await;
    assert_eq!(pair.sandbox(STATUS), "");
    pair.sandbox("echo 1 >a; git add -A; git commit -qm inside; git reset -q --hard");
    assert_eq!(pair.sandbox("git show --format= --name-only; grep -rl hunter2 . || true"), "a");
    assert_eq!(pair.pull().await, ["branch paddock/box"]);

    pair.host("git merge -q paddock/box; echo save=false >.npmrc; git commit -qam plain");
    assert_eq!(pair.push().await, [SENT, "changed .npmrc"]);
    assert_eq!(pair.sandbox(&format!("echo a=b >>.npmrc; {STATUS}")), "M .npmrc");
}
