//! Days of work in turns, in whatever way the user takes the commits.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{NOTHING, Pair, REPOSITORY};

/// Each adds the line `WORD` to a file, so that whatever is lost or comes twice shows.
const EDITS: [&str; 5] = [
    "echo WORD >>a",
    "echo WORD >>b",
    "mkdir -p WORD/below; echo WORD >WORD/below/file",
    "mv d*/c moving; rmdir d*; mkdir dWORD; mv moving dWORD/c; echo WORD >>dWORD/c",
    "if [ -d e ]; then mv e/f/g moving; rm -r e; mv moving e; echo WORD >>e
        else touch e; mv e moving; mkdir -p e/f; mv moving e/f/g; echo WORD >>e/f/g; fi",
];
const WAYS_TO_TAKE: [&str; 5] = [
    "git merge -q paddock/box",
    "git merge -q --no-ff paddock/box",
    "git merge -q --squash paddock/box; git commit -qm squashed",
    "git cherry-pick -x ..paddock/box",
    "git rebase -qf main paddock/box; git switch -q main; git merge -q paddock/box",
];
const STATE: &str = "git rev-parse HEAD; git status --short
    find . -name .git -prune -o -type f -print | sort | xargs grep ''";

#[derive(Debug, Clone)]
struct Day {
    /// Each with whether it is pulled before it is committed.
    commits: Vec<(usize, bool)>,
    /// The file that the agent leaves edited.
    leaves: Option<usize>,
    user_commits_meanwhile: bool,
    pushes_early: bool,
    way_to_take: usize,
    deletes_the_branch: bool,
    user_edit: usize,
}

fn day() -> impl Strategy<Value = Day> {
    let commits = prop::collection::vec((0..EDITS.len(), prop::bool::weighted(0.3)), 1..3);
    let (leaves, choices) = (prop::option::of(0..2_usize), any::<[bool; 3]>());
    (commits, leaves, choices, 0..WAYS_TO_TAKE.len(), 0..EDITS.len()).prop_map(
        |(commits, leaves, [meanwhile, early, deletes], way_to_take, user_edit)| Day {
            commits,
            leaves,
            user_commits_meanwhile: meanwhile,
            pushes_early: early,
            way_to_take,
            deletes_the_branch: deletes,
            user_edit,
        },
    )
}

async fn live(days: Vec<Day>) {
    let (mut pair, mut words) = (Pair::new(REPOSITORY).await, Vec::new());
    let mut edit = |script: &str| {
        words.push(format!("w{:02}", words.len()));
        script.replace("WORD", &words[words.len() - 1])
    };
    for day in days {
        for (index, is_pulled) in day.commits {
            pair.sandbox(&edit(EDITS[index]));
            if is_pulled {
                pair.pulled(&[]).await.ensure_applied().unwrap();
            }
            pair.sandbox("git add -A; git commit -qm agent");
        }
        day.leaves.iter().for_each(|index| drop(pair.sandbox(&edit(EDITS[*index]))));
        if day.user_commits_meanwhile {
            pair.host(&edit("echo WORD >>mine; git add mine; git commit -qm meanwhile mine"));
        }
        if day.pushes_early {
            pair.pushed().await.files.ensure_applied().unwrap();
        }
        pair.pulled(&[]).await.ensure_applied().unwrap();
        let take = WAYS_TO_TAKE[day.way_to_take];
        pair.host(&format!("git stash -qu; {take}; if git stash show; then git stash pop; fi"));
        if day.deletes_the_branch {
            pair.host("git branch -qD paddock/box");
        }
        if day.leaves.is_some() {
            let changes = pair.pulled(&[]).await;
            assert!(changes.is_complete() && changes.held.is_empty(), "{changes:?}");
        }
        pair.host(&format!("{}; git add -A; git commit -qm user", edit(EDITS[day.user_edit])));
        let pushed = pair.pushed().await;
        assert!(pushed.files.is_complete(), "{pushed:?}");
        assert_eq!(pair.sandbox(STATE), pair.host(STATE), "{pushed:?}");
        assert_eq!(pair.pull().await, NOTHING);
    }
    assert_eq!(pair.host("git grep -h ^w | sort | xargs"), words.join(" "));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn nothing_conflicts_is_lost_or_comes_twice(days in prop::collection::vec(day(), 3)) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(live(days));
    }
}
