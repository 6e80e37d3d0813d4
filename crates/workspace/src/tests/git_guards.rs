//! Commits, repositories and a git that mean harm.

use super::{Pair, REPOSITORY, STATUS};

const ALL_OF_GIT: &str = "find .git -type f | sort | xargs cksum";

impl Pair {
    /// The sandbox's git runs `script` in place of any command with this word.
    fn fake_git(&self, word: &str, script: &str) {
        let real = self.sandbox("command -v git");
        let program = format!(
            "#!/bin/sh\ncase \"$*\" in *{word}*) {script}; exit;; esac\nexec {real} \"$@\""
        );
        self.sandbox(&format!(
            "mkdir ../bin; cat >../bin/git <<'END'\n{program}\nEND\nchmod +x ../bin/git"
        ));
    }

    /// Pulls, sees that nothing has reached the host, and returns why.
    async fn refusal(&mut self) -> String {
        let before = self.host(ALL_OF_GIT);
        let mut changes = self.pulled(&[]).await;
        assert_eq!([self.host(ALL_OF_GIT), self.host(STATUS)], [&before, ""]);
        changes.failures.remove(".git").unwrap()
    }
}

#[tokio::test]
async fn each_path_that_would_not_come_as_a_file_is_flagged() {
    let script = "printf 'dist\\nmine\\n' >.gitignore; touch mine; echo 'save=true\n_authToken=hunter2' >.npmrc";
    let mut pair = Pair::new(&format!("{script}; {REPOSITORY}")).await;
    pair.facts.placeholders.push("stand-in-1234".into());
    pair.sandbox(
        "touch .envrc; git add .envrc; git commit -qm 'in passing'; rm .envrc
        mkdir -p dist bare/objects bare/refs; touch .env sandbox.yaml dist/x bare/HEAD bare/objects/x bare/refs/x
        ln -s /etc out; ln -s a fine; echo stand-in-1234 >b; echo dist >.gitignore; echo 1 >a
        git add -Af; git commit -qm \"$(printf 'red \\033[31m')\"",
    );
    let changes = pair.pulled(&[]).await;
    let flagged = Vec::from_iter(changes.branches[0].flagged.iter().map(|it| it.path.as_str()));
    let expected = ".envrc .env .envrc .gitignore .npmrc b bare/HEAD bare/objects/x bare/refs/x dist/x out sandbox.yaml";
    assert_eq!(flagged.join(" "), expected);
    assert!(changes.lines().concat().contains(r"red \u{1b}[31m"));
    assert_eq!(pair.host(STATUS), "");
}

#[tokio::test]
async fn a_merge_cannot_bring_back_an_old_hook_unflagged() {
    let script =
        "touch .envrc; git add .; git commit -qm add; git rm -q .envrc; git commit -qm remove";
    let mut pair = Pair::new(&format!("{REPOSITORY}; {script}")).await;
    pair.sandbox("git reset -q --hard $(git commit-tree -m merge -p HEAD -p HEAD~ HEAD~^{tree})");
    assert_eq!(pair.pull().await, ["branch paddock/box", "flagged .envrc"]);
}

#[tokio::test]
async fn an_object_that_fsck_refuses_stops_the_pull() {
    for entry in [
        "040000 tree $(git rev-parse HEAD:d)\\t.GIT",
        "120000 blob $(git rev-parse HEAD:a)\\t.gitmodules",
        "100644 blob $(git config -f m -- submodule.x.url -u; git hash-object -w m)\\t.gitmodules",
    ] {
        let mut pair = Pair::new(REPOSITORY).await;
        pair.sandbox(&format!(
            "git update-ref HEAD $(git commit-tree -m bad -p HEAD $(printf \"{entry}\\n\" | git mktree))"
        ));
        let why = pair.refusal().await;
        assert!(why.contains("hasDotgit") || why.contains("gitmodules"), "{why}");
    }
}

#[tokio::test]
async fn a_git_that_lies_or_never_ends_brings_nothing() {
    // One object of 4 GiB, in blocks that are not compressed.
    let endless = r"printf '003d%s refs/heads/main\n00000008NAK\n' $(git rev-parse HEAD)
        printf 'PACK\0\0\0\2\0\0\0\1\277\377\377\377\177\170\1'
        while printf '\0\377\377\0\0' && head -c 65535 /dev/zero; do :; done";
    for (word, script, expected) in [
        ("upload-pack", endless, "sent over 8 MiB"),
        ("upload-pack", r"printf 'nonsense\033[2J'; printf '\033[2J' >&2", "git failed"),
        ("upload-pack", "true", "git failed"),
        ("rev-parse", "echo --output=x", "for an object's name"),
    ] {
        let mut pair = Pair::new(REPOSITORY).await;
        pair.sandbox("echo 1 >a; git commit -qam one");
        pair.fake_git(word, script);
        let why = pair.refusal().await;
        assert!(why.contains(expected) && !why.contains('\x1b'), "{why}");
        assert_eq!(pair.pull_only(&["a"]).await, ["skipped .git", "changed a"]);
    }
}

#[tokio::test]
async fn a_refs_name_cannot_lead_to_the_users_branch() {
    let mut pair = Pair::new(REPOSITORY).await;
    let commit = pair.sandbox("git commit-tree -m other -p HEAD HEAD^{tree}");
    pair.fake_git("for-each-ref", &format!("echo refs/heads/../../../heads/main {commit}"));
    assert_eq!(pair.pull().await, [format!("branch paddock/box/commits/{commit:.12}")]);
    assert_eq!(pair.host(super::LOG), "first");
}

#[tokio::test]
async fn nothing_that_the_repositorys_settings_name_runs_on_the_host() {
    let mut pair =
        Pair::new(&format!("echo '* filter=x diff=x merge=x' >.gitattributes; {REPOSITORY}")).await;
    pair.sandbox("echo 1 | tee a b");
    pair.pull().await;
    pair.sandbox("git commit -qam one");
    pair.host(
        "echo 2 >d/c; git commit -qm mine d/c; touch d/c
        printf '#!/bin/sh\necho $0 >>%s/../ran; exit 1' $PWD >../trap; chmod +x ../trap; mkdir -p .git/hooks
        for it in reference-transaction pre-push post-index-change; do cp ../trap .git/hooks/$it; done
        for it in core.fsmonitor core.alternateRefsCommand filter.x.clean filter.x.smudge \
            diff.x.textconv diff.external merge.x.driver; do git config $it $PWD/../trap; done
        git config url.ext::$PWD/../trap.insteadOf fd::; git config protocol.ext.allow always",
    );
    let session = pair.session.clone();
    let preview =
        pair.exchange(&session).preview(Default::default(), crate::Detail::Lines, |_| Ok(()));
    preview.await.unwrap();
    assert_eq!(pair.pull().await, ["branch paddock/box", "withdrew a", "withdrew b"]);
    assert_eq!(pair.push().await, ["sent 1 commit"]);
    pair.undo().await;
    // The user's own git does run them.
    pair.host("test ! -e ../ran; git status || true; test -e ../ran");
}

#[tokio::test]
async fn no_history_goes_in_from_a_repository_that_is_only_borrowed() {
    for script in [
        "git clone -q --shared ../private .",
        "git init -q; echo ../../private/.git >.git/commondir",
    ] {
        let private = format!("mkdir ../private; (cd ../private; {REPOSITORY})");
        let mut pair = Pair::new(&format!("{private}; {script}")).await;
        pair.sandbox("rm -rf .git; git init -q");
        pair.host("touch new");
        assert!(pair.pushed().await.commits.is_empty());
        assert_eq!(pair.sandbox("git cat-file --batch-all-objects --batch-check"), "");
    }
}

#[tokio::test]
async fn no_history_goes_in_from_a_repository_whose_files_stay_out() {
    for (folder, include) in [(".env", ""), (".ssh", ""), ("own", ""), ("own", "own/a")] {
        let nested = format!("echo own >.gitignore; mkdir {folder}; cd {folder}; {REPOSITORY}");
        let mut pair = Pair::new(&format!("{REPOSITORY}; {nested}")).await;
        pair.mirror.host().include.extend((!include.is_empty()).then(|| include.to_owned()));
        pair.push().await;
        if !pair.sandbox(&format!("find {folder}/.git/objects -type f || true")).is_empty() {
            continue;
        }
        pair.sandbox(&format!("git init -q {folder}"));
        pair.host("touch new");
        pair.push().await;
        let objects = format!("git -C {folder} cat-file --batch-all-objects --batch-check");
        assert_eq!(pair.sandbox(&objects), "", "{folder} {include}");
    }
}

#[tokio::test]
async fn no_withdrawal_opens_the_hosts_ignored_files_to_a_push() {
    let mut pair = Pair::new(REPOSITORY).await;
    pair.sandbox("echo private >.gitignore");
    pair.pull().await;
    pair.host("echo mine >private");
    pair.sandbox("git add .; git commit -qm ignore");
    assert_eq!(pair.pull().await, ["branch paddock/box", "uncommitted .gitignore"]);
    pair.push().await;
    pair.sandbox("test ! -e private");
}

#[tokio::test]
async fn a_hook_that_only_the_merge_itself_would_change_is_flagged() {
    // git follows the host's rename.
    let script =
        "seq 20 >setup; git add .; git commit -qm add; git mv setup .envrc; git commit -qm move";
    let mut pair = Pair::new(&format!("{REPOSITORY}; {script}")).await;
    pair.sandbox("git reset -q --hard HEAD~; echo more >>setup; git commit -qam edit");
    assert_eq!(pair.pull().await, ["branch paddock/box", "flagged .envrc"]);
    pair.host("git merge -q paddock/box; grep -q more .envrc");
}

#[tokio::test]
async fn a_second_merge_base_cannot_bring_back_an_old_hook_unflagged() {
    // Of two bases, git names the later.
    let script = "touch .envrc; git add .; git commit -qm add; git switch -qc side
        git rm -q .envrc; git commit -qm remove; git switch -q main; echo 1 >a
        GIT_COMMITTER_DATE=\"$(($(date +%s) + 60)) +0000\" git commit -qam later; git merge -q side";
    let mut pair = Pair::new(&format!("{REPOSITORY}; {script}")).await;
    pair.sandbox("git reset -q --hard $(git commit-tree -m again -p HEAD^ -p side HEAD^^{tree})");
    assert_eq!(pair.pull().await, ["branch paddock/box", "flagged .envrc"]);
    pair.host("git merge -q paddock/box; test -e .envrc");
}

#[tokio::test]
async fn a_file_in_the_place_of_a_folder_with_ignored_files_is_flagged() {
    let script = "printf 'data/\\n*.db\\n' >.gitignore; mkdir data; touch data/only d/only.db";
    let mut pair = Pair::new(&format!("{REPOSITORY}; {script}")).await;
    pair.sandbox("git rm -qr d; rm -rf d; touch d data; git add d data; git commit -qm files");
    let lines = pair.pull().await;
    assert_eq!(lines, ["branch paddock/box", "flagged d", "flagged data"]);
}

#[tokio::test]
async fn a_pull_names_no_commit_that_the_sandbox_lacks() {
    let mut pair = Pair::new(REPOSITORY).await;
    let shared = pair.host("git rev-parse HEAD");
    let private = pair.host("echo mine >b; git stash -q; git rev-parse stash");
    pair.sandbox("echo 1 >a; git commit -qam one");
    let real = pair.sandbox("command -v git");
    pair.fake_git("upload-pack", &format!("GIT_TRACE_PACKET=$HOME/heard {real} \"$@\""));
    assert_eq!(pair.pull().await, ["branch paddock/box"]);
    let heard = pair.sandbox("grep have ../heard");
    assert!(heard.contains(&shared) && !heard.contains(&private), "{heard}");

    pair.sandbox(
        "git switch -q --orphan other; git commit -qm alone --allow-empty; git branch -qD main",
    );
    assert!(pair.pulled(&[]).await.is_complete());
    pair.sandbox(&format!("! grep {private} ../heard"));
}

#[tokio::test]
async fn many_refs_to_one_commit_take_no_longer_than_one() {
    let mut pair = Pair::new(REPOSITORY).await;
    pair.sandbox("echo 1 >a; git commit -qam one");
    pair.pull().await;
    pair.sandbox("seq -f \"$(git rev-parse HEAD) refs/tags/%g\" 50000 >.git/packed-refs");
    let pull = tokio::time::timeout(std::time::Duration::from_secs(20), pair.pull());
    assert_eq!(pull.await.unwrap(), super::NOTHING);
}

#[tokio::test]
async fn paths_that_would_fill_the_memory_stop_the_pull() {
    for last in ["$deep", "HEAD^{tree}"] {
        let mut pair = Pair::new(REPOSITORY).await;
        pair.sandbox(&format!(
            "deep=$(git rev-parse HEAD:d)
            for it in $(seq 80); do deep=$(printf '040000 tree %s\\t%02000d\\n' $deep 0 | git mktree); done
            git update-ref HEAD $(git commit-tree -m last -p $(git commit-tree -m deep -p HEAD $deep) {last})"
        ));
        assert!(pair.refusal().await.contains("too many or too long"));
    }
}

#[tokio::test]
async fn a_submodule_in_the_place_of_a_folder_with_held_files_is_flagged() {
    let mut pair = Pair::new(REPOSITORY).await;
    let add = "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD)";
    pair.sandbox(&format!("{add},.cargo; {add},plain; git commit -qm submodules"));
    assert_eq!(pair.pull().await, ["branch paddock/box", "flagged .cargo"]);
}
