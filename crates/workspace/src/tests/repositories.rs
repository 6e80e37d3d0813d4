//! git inside, where the host keeps the repository outside the workspace.

use super::{NOTHING, Pair};

/// Makes `main` and `lib` beside the host's folder, and steps out of that.
const SETUP: &str = "cd ..; for it in main lib; do git init -q $it; cd $it; echo $it >file
    echo '*.log' >.git/info/exclude; git add .; git commit -qm $it; cd ..; done; rmdir host";
const WORK: &str = "git fsck --no-progress; git status --short; echo 1 >>file; git commit -qam work
    git log --format=%s | xargs";

/// Nothing inside may lean on the host's folders, which a real sandbox lacks.
async fn without_the_host(pair: &Pair, script: &str) -> String {
    pair.sandbox("mkdir ../away; mv ../main ../lib ../away");
    pair.sandbox(script)
}

#[tokio::test]
async fn git_works_in_a_linked_worktree() {
    for repository in ["main", "lib/bare"] {
        let script = format!(
            "{SETUP}; git clone -q --bare main lib/bare; git -C {repository} worktree add -qb topic $PWD/host"
        );
        let mut pair = Pair::new(&script).await;
        assert_eq!(pair.run("true").await, NOTHING);
        let script = format!("git branch --show-current; {WORK}; git worktree list | wc -l");
        assert_eq!(without_the_host(&pair, &script).await, "topic\nwork main\n1");
        assert_eq!(pair.run("true").await, ["skipped .git", "changed file"]);
        pair.host("test -f .git");
    }
}

#[tokio::test]
async fn a_worktree_follows_the_host_and_obeys_its_repositorys_rules() {
    let script = format!(
        "{SETUP}; git -C main remote add origin https://hunter2@example.com
        git -C main worktree add -q ../host; touch host/a.log"
    );
    let mut pair = Pair::new(&script).await;
    pair.sandbox("git status; test ! -e a.log; ! grep -r hunter2 .");
    pair.host("echo 1 >file; git commit -qam later");
    assert_eq!(pair.send().await, NOTHING);
    assert_eq!(
        without_the_host(&pair, "git status --short; git log -1 --format=%s").await,
        "later"
    );
}

#[tokio::test]
async fn a_repository_with_work_of_its_own_never_gets_the_hosts_index_or_commits() {
    let mut pair = Pair::new("git init -q; echo 0 >a; git add a; git commit -qm first").await;
    assert_eq!(pair.run("touch a; git status").await, NOTHING);
    assert_eq!(pair.run("echo 1 >a; git commit -qam inside").await, ["skipped .git", "changed a"]);
    assert_eq!(pair.run("true").await, NOTHING);
    pair.host("touch b; git add b; git commit -qm outside");
    pair.send().await;
    assert_eq!(pair.sandbox("git status --short; git log --format=%s"), "?? b\ninside\nfirst");
}

#[tokio::test]
async fn git_works_in_a_submodules_folder() {
    let script = format!(
        "{SETUP}; git -C main submodule add -q ../lib sub; mv main/sub host
        echo gitdir: ../main/.git/modules/sub >host/.git
        git config -f main/.git/modules/sub/config core.worktree ../../../../host"
    );
    let pair = Pair::new(&script).await;
    assert_eq!(without_the_host(&pair, WORK).await, "work lib");
}

#[tokio::test]
async fn git_works_in_a_submodule_of_a_worktree() {
    let script = format!(
        "{SETUP}; cd main; git submodule add -q ../lib sub; git commit -qm sub
        git worktree add -q ../host; git -C ../host submodule -q update --init"
    );
    let pair = Pair::new(&script).await;
    let script = format!("git status --short; cd sub; {WORK}; cd ..; git diff --name-only");
    assert_eq!(without_the_host(&pair, &script).await, "work lib\nsub");
}

#[tokio::test]
async fn a_git_file_cannot_fetch_another_repository_of_the_users() {
    for script in [
        "echo gitdir: ../main/.git >.git",
        "mkdir own; echo gitdir: $PWD/own >.git; echo ../../main/.git >own/commondir; echo $PWD/.git >own/gitdir",
        "git -C ../main worktree add -q ../other; cp ../other/.git .",
    ] {
        let mut pair = Pair::new(&format!("{SETUP}; mkdir host; cd host; {script}")).await;
        pair.sandbox("test -f .git");
        assert_eq!(pair.run("true").await, ["skipped .git"], "{script}");
    }
}

#[test]
fn the_identity_is_the_one_that_git_finds_from_a_folder_below_the_top() {
    let scratch = tempfile::tempdir().unwrap();
    let script = "git init -q; mkdir below; git config user.name 'A \"B\" C'
        git config user.email first@example.com; git config include.path more
        git config -f .git/more user.email second@example.com
        unset GIT_CONFIG_PARAMETERS; cd below; git config user.name; git config user.email";
    let expected = super::shell(scratch.path(), script);
    let found = crate::git_identity(&scratch.path().join("below")).unwrap();
    assert_eq!(format!("{}\n{}", found.name.unwrap(), found.email.unwrap()), expected);
}
