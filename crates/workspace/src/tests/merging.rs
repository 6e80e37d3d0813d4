//! Changes on either side, and on both.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use session_protocol::{Failure, FailureKind, FileOperation};

use super::{NOTHING, Pair, perform, stand_in};
use crate::receive::diff::{self, Detail};

const EVERYTHING: &str = r"find . -printf '%p %y %l\n' | sort; grep -r '' . | sort";

#[tokio::test]
async fn files_folders_links_and_the_executable_bit_come_back() {
    let mut pair =
        Pair::new("mkdir old; echo 1 | tee a b old/c same tool; ln -s ./old/./c link").await;
    assert_eq!(pair.run("touch same").await, NOTHING);
    let script =
        "echo 2 >a; rm -r b old; mkdir -p new/empty; echo 3 >new/d; chmod +x tool; ln -sf a link";
    let report = [
        "created new/d",
        "changed a",
        "changed link",
        "changed tool",
        "deleted b",
        "deleted old/c",
    ];
    assert_eq!(pair.run(script).await, report);
    assert_eq!(pair.host(EVERYTHING), pair.sandbox(EVERYTHING));
    pair.host("test -x tool");
}

#[tokio::test]
async fn a_change_that_keeps_the_size_and_the_time_is_seen_on_both_sides() {
    let mut pair = Pair::new("echo 1 >a; echo 2 >b; touch -d 2020-01-01 a b").await;
    assert_eq!(pair.run("cp -p a b").await, ["changed b"]);
    pair.host("echo 3 >a; touch -d 2020-01-01 a");
    pair.send().await;
    assert_eq!(pair.sandbox("cat a"), "3");
}

#[tokio::test]
async fn a_file_that_is_rewritten_keeps_its_mode() {
    let mut pair = Pair::new("echo 1 >key; chmod 600 key").await;
    assert_eq!(pair.run("rm key; echo 2 >key; chmod 666 key").await, ["changed key"]);
    assert_eq!(pair.host("stat -c %a key"), "600");
}

#[tokio::test]
async fn only_what_changed_is_sent_again() {
    let mut pair = Pair::new("echo 1 | tee kept restated edited gone").await;
    let inodes = "stat -c '%i %z' kept restated";
    let before = pair.sandbox(inodes);
    pair.host("chmod g+w restated; echo 2 >edited; rm gone; echo 3 >new");
    pair.send().await;
    assert_eq!(pair.sandbox(inodes), before);
    assert_eq!(pair.host(EVERYTHING), pair.sandbox(EVERYTHING));
    assert_eq!(pair.run("true").await, NOTHING);
}

#[tokio::test]
async fn the_host_wins_every_conflict_and_the_sandbox_then_follows() {
    let mut pair = Pair::new("echo 0 | tee both deleted-here deleted-there alike").await;
    pair.host("echo host | tee both deleted-there new; rm deleted-here; echo 1 >alike");
    let before = pair.host(EVERYTHING);
    let script = "echo sandbox | tee both deleted-here new; rm deleted-there; echo 1 >alike";
    let report =
        ["conflict both", "conflict deleted-here", "conflict deleted-there", "conflict new"];
    assert_eq!(pair.run(script).await, report);
    assert_eq!(pair.host(EVERYTHING), before);
    pair.send().await;
    assert_eq!(pair.sandbox(EVERYTHING), before);
}

#[tokio::test]
async fn work_that_was_not_pulled_is_never_overwritten() {
    let mut pair = Pair::new("mkdir folder .git; echo 0 | tee both folder/a .git/HEAD other").await;
    pair.sandbox("echo sandbox | tee both folder/new .git/HEAD");
    pair.host("echo host | tee both other .git/index; rm -r folder");
    assert_eq!(pair.send().await, [".git", "both", "folder"]);
    assert_eq!(pair.sandbox("cat both folder/new other; ls .git"), "sandbox\nsandbox\nhost\nHEAD");
    assert_eq!(pair.pull().await, ["conflict both", "skipped .git", "created folder/new"]);
    assert_eq!(pair.pull().await, ["conflict both", "skipped .git"]);
    pair.sandbox("echo host >both");
    assert_eq!(pair.pull().await, ["skipped .git"]);
}

#[tokio::test]
async fn a_folder_stays_while_the_host_has_something_in_it() {
    let mut pair = Pair::new("mkdir a b; touch a/old b/old").await;
    pair.host("touch a/mine b/mine");
    assert_eq!(
        pair.run("rm -r a b; touch b").await,
        ["conflict b", "deleted a/old", "deleted b/old"]
    );
    pair.send().await;
    assert_eq!(pair.sandbox("ls */*"), "a/mine\nb/mine");
}

#[tokio::test]
async fn what_cannot_be_read_is_not_taken_for_deleted() {
    let mut pair = Pair::new("mkdir folder; touch folder/a file").await;
    assert_eq!(pair.run("chmod 0 folder file").await, ["skipped file", "skipped folder"]);
    pair.host("test -e folder/a -a -e file");
    assert_eq!(pair.run("chmod 700 folder; rm -r folder").await, ["deleted folder/a"]);
}

#[tokio::test]
async fn a_preview_is_a_diff_of_plain_text_and_changes_nothing() {
    let pair = Pair::new(r"printf 'one\ntwo\n' >a; echo x >gone").await;
    let before = pair.host(EVERYTHING);
    pair.sandbox(r"printf 'one\n\033[2J\r\n' >a; rm gone; printf '\0' >binary");
    let (plan, folder) = pair.plan().await;
    let mut printed = String::new();
    diff::show_each(&plan, &folder, Detail::Lines, |text| {
        printed.push_str(text);
        Ok(())
    })
    .unwrap();
    insta::assert_snapshot!(printed, @r"
    diff --git a/a b/a
    --- a/a
    +++ b/a
    @@ -1,2 +1,2 @@
     one
    -two
    +\u{1b}[2J\r
    diff --git a/binary b/binary
    new file mode 100644
    Binary files /dev/null and b/binary differ
    diff --git a/gone b/gone
    deleted file mode 100644
    --- a/gone
    +++ /dev/null
    @@ -1 +0,0 @@
    -x
    ");
    assert_eq!(pair.host(EVERYTHING), before);
}

#[tokio::test]
async fn a_file_that_shrinks_while_it_is_fetched_costs_no_other_change() {
    let mut pair = Pair::new("").await;
    let (inside, failed) = (pair.scratch.path().join("sandbox"), Arc::new(AtomicBool::new(false)));
    pair.session = stand_in(move |operation, input, output| {
        if matches!(operation, FileOperation::Pack { .. }) && !failed.swap(true, Ordering::Relaxed)
        {
            return Err(Failure::new(FailureKind::Other, "log: it shrank while it was read"));
        }
        perform(&inside, operation, input, output)
    })
    .await;
    assert_eq!(pair.run("touch log work").await, ["created log", "created work"]);
}

fn edits() -> impl Strategy<Value = String> {
    let edit = ("[ab](/[ab]){0,2}", 0..4, 0..3).prop_map(|(path, kind, text)| {
        let make = match kind {
            0 => format!("echo {text} >{path}"),
            1 => format!("mkdir {path}"),
            2 => format!("ln -s nowhere{text} {path}"),
            _ => "true".to_owned(),
        };
        format!("(rm -rf {path}; mkdir -p $(dirname {path}); {make}) || true;")
    });
    prop::collection::vec(edit, 0..4).prop_map(|edits| edits.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_sides_converge_and_the_host_loses_no_edit(start in edits(), rounds in [[edits(), edits()], [edits(), edits()]], watches: bool) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut pair = if watches { Pair::watching(&start).await } else { Pair::new(&start).await };
            for [on_host, in_sandbox] in rounds {
                let files = "grep -r '' . || true";
                let agreed = pair.host(files);
                pair.host(&on_host);
                let edited = pair.host(files);
                pair.run(&in_sandbox).await;
                let after = pair.host(files);
                for line in edited.lines().filter(|line| !agreed.contains(line)) {
                    assert!(after.contains(line), "{line} was lost");
                }
                pair.send().await;
                pair.run("true").await;
                assert_eq!(pair.host(EVERYTHING), pair.sandbox(EVERYTHING));
            }
        });
    }
}

#[tokio::test]
async fn a_move_whose_new_half_stays_behind_deletes_nothing() {
    for damage in ["truncate -s 3G new/a", "chmod 0 new/a", r#"mv new/a "new/$(printf '\377')""#] {
        let mut pair = Pair::new("mkdir old; echo 0 | tee old/a old/b").await;
        let report = pair.run(&format!("mv old new; {damage}")).await;
        assert!(report.contains(&"skipped old/a".to_owned()), "{report:?}");
        assert_eq!(pair.host("cat old/a old/b new/b"), "0\n0\n0");
    }
}

#[tokio::test]
async fn a_move_onto_a_protected_or_disputed_name_keeps_only_that_file() {
    for (script, problem) in [
        ("mv a .env", "skipped .env"),
        ("mv a disputed", "conflict disputed"),
        ("mv a .env; echo other >a", "skipped .env"),
        ("rmdir full; mv a full", "conflict full"),
    ] {
        let mut pair = Pair::new("echo moved >a; echo 0 >b; mkdir full").await;
        pair.host("echo mine | tee disputed full/mine");
        let report = pair.run(&format!("{script}; rm b")).await;
        assert_eq!(report, [problem, "skipped a", "deleted b"]);
        pair.send().await;
        assert_eq!([pair.host("cat a"), pair.sandbox("cat a")], ["moved"; 2]);
    }
}

#[tokio::test]
async fn a_chain_of_moves_that_ends_on_a_disputed_name_loses_no_link() {
    let mut pair = Pair::new("mkdir d full; echo a >d/a; echo bb >b; echo ccc >c").await;
    pair.host("touch full/mine");
    let report = pair.run("rmdir full; mv c full; mv b c; mv d/a b; rmdir d").await;
    assert_eq!(report, ["conflict full", "skipped b", "skipped c", "skipped d/a"]);
    assert_eq!(pair.host("cat d/a b c"), "a\nbb\nccc");
}

#[tokio::test]
async fn a_move_destroys_its_source_only_after_its_new_half_is_written() {
    for start in ["true", "echo old >b"] {
        for reuse in ["true", "echo other >a", "ln -s b a", "mkdir a"] {
            let mut pair = Pair::new(&format!("echo 0 >a; {start}")).await;
            pair.sandbox(&format!("mv a b; {reuse}"));
            assert_eq!(
                pair.pull_despite("echo mine >b").await,
                ["conflict b", "skipped a"],
                "{reuse}"
            );
            assert_eq!(pair.host("cat a b"), "0\nmine");
        }
    }
}

#[tokio::test]
async fn a_name_can_change_its_case_alone() {
    let mut pair = Pair::new("mkdir dir; echo 0 >dir/a").await;
    assert_eq!(pair.run("mv dir Dir").await, ["created Dir/a", "deleted dir/a"]);
    assert_eq!(pair.host("grep -r ."), "Dir/a:0");
}
