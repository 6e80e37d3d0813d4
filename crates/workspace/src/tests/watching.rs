//! A mirror that watches must do what one that scans does, and nothing while nothing happens.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{NOTHING, Pair, REPOSITORY};

const TREE: &str = r"find . -name .git -prune -o -printf '%p %y %l\n' | sort
    grep -r --exclude-dir=.git '' . | sort";
const PATH: &str = "[ab](/[ab]){0,2}";

impl Pair {
    pub(super) async fn watching(script: &str) -> Self {
        let mut pair = Self::new(script).await;
        pair.mirror.watch();
        pair.settle().await;
        pair
    }

    async fn call(&mut self, script: &str) -> Vec<String> {
        self.send().await;
        self.run(script).await
    }

    /// Makes calls until one opens the folder of neither side.
    async fn settle(&mut self) {
        for _ in 0..50 {
            if !self.is_opened_by_a_call(&["host", "sandbox"]).await {
                return;
            }
        }
        panic!("every call scans");
    }

    async fn is_opened_by_a_call(&mut self, folders: &[&str]) -> bool {
        let opens = inotify::init(CreateFlags::CLOEXEC).unwrap();
        let once = WatchFlags::OPEN | WatchFlags::ONESHOT;
        let watch = |it| inotify::add_watch(&opens, self.scratch.path().join(it), once).unwrap();
        let watches = Vec::from_iter(folders.iter().map(watch));
        self.call("").await;
        watches.into_iter().any(|it| inotify::remove_watch(&opens, it).is_err())
    }
}

#[tokio::test]
async fn what_stays_behind_for_good_does_not_keep_calls_scanning() {
    let mut pair = Pair::watching(&format!("{REPOSITORY}; echo out >.gitignore; mkdir out")).await;
    let script = "mkdir out; touch out/made .envrc; echo 1 >a; git commit -qam inside";
    assert_eq!(
        pair.call(script).await,
        ["held .envrc", "skipped .git", "changed a", "skipped out"]
    );
    pair.host("git commit -q --allow-empty -m outside");
    pair.settle().await;
    assert_eq!(pair.send().await, [".git"]);
    assert_eq!(pair.run("").await, NOTHING);
}

#[tokio::test]
async fn the_files_that_came_back_cost_the_next_call_no_scan() {
    let mut pair = Pair::watching("mkdir other; touch a b").await;
    assert_eq!(
        pair.call("echo 1 | tee a new; rm b").await,
        ["created new", "changed a", "deleted b"]
    );
    assert!(!pair.is_opened_by_a_call(&["host/other"]).await);
}

#[tokio::test]
async fn whatever_else_happens_to_a_file_that_came_back_goes_in() {
    let key = "echo '-----BEGIN PRIVATE KEY-----' >b.pem; seq 100 >>b.pem; chmod 644 b.pem";
    for (inside, on_host, outcome) in [
        ("echo 1 >a", "cp -p a ../old; echo 2 >a; touch -r ../old a", "grep 2 a"),
        ("echo 1 >a", "touch -d 2100-01-01 a", "stat -c %y a | grep ^2100"),
        ("echo 1 >a", "rm a", "test ! -e a"),
        ("rm a", "echo 2 >a", "grep 2 a"),
        (key, "chmod 600 b.pem", "test ! -e b.pem"),
    ] {
        let mut pair = Pair::watching("touch a").await;
        pair.call(inside).await;
        pair.host(on_host);
        pair.send().await;
        pair.sandbox(outcome);
    }
}

#[tokio::test]
async fn a_rule_that_changes_outside_the_watched_folders_takes_effect() {
    let around = "git init -q ..";
    let linked = format!("mkdir ../main; cd ../main; {REPOSITORY}; git worktree add -q ../host");
    let named = "git init -q; git config core.excludesFile $PWD/../rules; echo x >../rules";
    for (start, change) in [
        (format!("{around}; echo x >../.gitignore"), "rm ../.gitignore"),
        (format!("{around}; echo x >../.gitignore"), "git add -f x"),
        (format!("{around}; echo x >../.gitignore"), "mv ../.git ../gone"),
        (format!("{around}; echo x >../.git/info/exclude"), "echo y >../.git/info/exclude"),
        (format!("{linked}; echo x >.git/info/exclude"), "echo y >../main/.git/info/exclude"),
        (format!("{linked}; echo x >.git/info/exclude"), "git add -f x"),
        (named.into(), "echo y >../rules"),
        (
            format!("{named}; git config include.path $PWD/../more"),
            "git config -f ../more core.excludesFile /dev/null",
        ),
        ("mkdir x; touch x/pyvenv.cfg".into(), "rm x/pyvenv.cfg"),
    ] {
        let mut pair = Pair::watching(&format!("({start}); touch x")).await;
        pair.sandbox("test ! -e x");
        pair.host(change);
        pair.send().await;
        assert_eq!(pair.sandbox("ls -d x || true"), "x", "{start}; {change}");
    }
}

#[tokio::test]
async fn the_repository_of_a_linked_worktree_is_followed() {
    let script = format!("mkdir ../main; cd ../main; {REPOSITORY}; git worktree add -q ../host");
    let mut pair = Pair::watching(&script).await;
    for change in
        ["git tag new", "echo 1 >../main/.git/worktrees/host/NOTE", "touch ../main/.git/shallow"]
    {
        pair.host(change);
        pair.settle().await;
        pair.sandbox(&format!(
            "test -e .git/refs/tags/new; ls .git/{}",
            change.rsplit_once('/').map_or("", |it| it.1)
        ));
    }
}

#[tokio::test]
async fn what_the_host_stops_ignoring_comes_back_from_a_quiet_sandbox() {
    let mut pair = Pair::watching("git init -q; echo made >.git/info/exclude").await;
    assert_eq!(pair.call("touch made").await, ["skipped made"]);
    pair.settle().await;
    pair.host("echo other >.git/info/exclude");
    assert_eq!(pair.call("").await, ["created made"]);

    assert_eq!(pair.call("echo x >.gitignore").await, ["created .gitignore"]);
    assert_eq!(pair.call("touch x").await, ["skipped x"]);
    pair.settle().await;
    assert_eq!(pair.call("rm .gitignore").await, ["deleted .gitignore"]);
    assert_eq!(pair.call("").await, ["created x"]);

    pair.host("echo late >.git/info/exclude");
    assert_eq!(pair.call("touch late").await, ["skipped late"]);
    pair.settle().await;
    pair.host("rm .git/info/exclude");
    assert_eq!(pair.run("").await, ["created late"]);
}

#[tokio::test]
async fn the_version_of_a_quiet_host_goes_in_after_a_conflict() {
    let mut pair = Pair::watching("echo 0 >a").await;
    pair.sandbox("echo sandbox >a");
    pair.host("echo host >a");
    assert_eq!(pair.call("").await, ["conflict a"]);
    pair.send().await;
    assert_eq!(pair.sandbox("cat a"), "host");
}

#[tokio::test]
async fn a_change_that_no_watch_sees_is_not_overwritten_and_is_in_the_last_copy() {
    let mut pair = Pair::new("echo 0 | tee a b").await;
    let few = tree_watch::Lister::new(tree_watch::Watch::with_at_most(7));
    pair.session = super::watching_stand_in(pair.scratch.path().join("sandbox"), few).await;
    pair.mirror.watch();
    pair.settle().await;
    pair.sandbox("ln a ../a; echo sandbox >../a");
    pair.host("echo host >a");
    assert_eq!(pair.call("").await, ["conflict a"]);
    pair.settle().await;
    pair.sandbox("ln b ../b; echo sandbox >../b");
    pair.mirror.stop_watching();
    assert_eq!(pair.run("").await, ["changed b"]);
}

/// `OUT` is a folder beside that of the side.
fn edits() -> impl Strategy<Value = String> {
    let edit = (PATH, PATH, 0..12, 0..3).prop_map(|(path, other, kind, text)| {
        let clear = format!("rm -rf {path}; mkdir -p $(dirname {path})");
        let edit = match kind {
            0 | 1 => format!("{clear}; echo {text} >{path}"),
            2 => format!("{clear}; mkdir {path}"),
            3 => format!("{clear}; ln -s nowhere{text} {path}"),
            4 => format!("rm -r {path}"),
            5 => format!("find . -name '[ab]' -type f -exec sh -c 'echo {text} >>$0' {{}} ';'"),
            6 => format!("mv -T {path} {other}"),
            7 => format!("rm -rf OUT/away; mv {path} OUT/away"),
            8 => format!("{clear}; mv OUT/away {path}"),
            9 => format!("{clear}; ln OUT/linked {path}"),
            10 => format!("echo {text} >>OUT/linked"),
            _ => format!("echo {path} >.gitignore"),
        };
        format!("(mkdir -p OUT; test -e OUT/linked || touch OUT/linked; {edit}) || true;")
    });
    prop::collection::vec(edit, 0..3).prop_map(|edits| edits.concat().replace("OUT", "$PWD-out"))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, max_shrink_iters: 40, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_mirror_that_watches_does_what_one_that_scans_does(
        calls in prop::collection::vec(([edits(), edits(), edits()], any::<bool>()), 5),
    ) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let start = "mkdir -p a/a b; echo 0 | tee a/a/a a/b b/a";
            let mut pairs = [Pair::new(start).await, Pair::watching(start).await];
            for ([before, during, inside], rests) in calls {
                let mut outcomes = Vec::new();
                for pair in &mut pairs {
                    pair.host(&before);
                    let kept = pair.send().await;
                    let sent = pair.sandbox(TREE);
                    if !rests {
                        pair.host(&during);
                    }
                    let mut report = pair.run(&inside).await;
                    for _ in 0..if rests { 2 } else { 0 } {
                        report.extend(pair.call("").await);
                    }
                    // A path may be skipped or kept for its times, which differ between the pairs.
                    report.retain(|line| !line.starts_with("skipped"));
                    outcomes.push((kept, sent, report, pair.host(TREE), pair.sandbox(TREE)));
                }
                assert_eq!(outcomes[0], outcomes[1]);
            }
        });
    }
}
