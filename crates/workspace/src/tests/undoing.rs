//! The undo store, and `undo`.

use std::fs;

use super::{NOTHING, Pair, shell, store, without_reasons};
use crate::History;
use crate::undo::rewind;

const EVERYTHING: &str = r"find . -printf '%p %y %m %l\n' | sort; grep -r '' . | sort";

impl Pair {
    pub(super) fn history(&self) -> History {
        History::in_store(store(&self.scratch), &self.scratch.path().join("host")).unwrap()
    }

    pub(super) async fn undo(&self) -> Vec<String> {
        without_reasons(self.history().undo().await.unwrap().1.lines())
    }
}

#[tokio::test]
async fn each_undo_takes_back_one_transfer() {
    let script = "mkdir d; echo 0 | tee a d/b key; chmod 600 key; chmod 666 a; ln -s a link";
    let mut pair = Pair::new(script).await;
    let first = pair.host(EVERYTHING);
    pair.run("rm -r a d key link; echo 1 | tee d link; mkdir -p new/deep; touch new/deep/c").await;
    let second = pair.host(EVERYTHING);
    pair.run("echo 2 >d; chmod +x d").await;

    assert_eq!(pair.undo().await, ["changed d"]);
    assert_eq!(pair.host(EVERYTHING), second);
    pair.undo().await;
    assert_eq!(pair.host(EVERYTHING), first);
    assert!(pair.history().undo().await.is_err());
    assert_eq!(pair.saved("link"), ["1"]);
}

#[tokio::test]
async fn undo_leaves_what_was_edited_since_and_names_the_earlier_version() {
    let mut pair = Pair::new("echo 0 | tee a b").await;
    pair.run("echo 1 | tee a b new; mkdir d").await;
    pair.host("echo mine | tee a new d/mine");
    let (_, changes) = pair.history().undo().await.unwrap();
    assert_eq!(without_reasons(changes.lines()), ["conflict a", "conflict new", "changed b"]);
    assert_eq!(pair.host("cat a b new d/mine"), "mine\n0\nmine\nmine");
    assert_eq!(fs::read_to_string(&changes.saved["a"]).unwrap(), "0\n");
}

#[tokio::test]
async fn undo_reaches_into_an_ignored_folder() {
    let mut pair = Pair::new("echo dist/ >.gitignore").await;
    pair.sandbox("mkdir dist; touch dist/out");
    pair.pull_only(&["dist"]).await;
    assert_eq!(pair.undo().await, ["deleted dist/out"]);
    pair.host("test ! -e dist");
}

#[tokio::test]
async fn a_conflict_is_a_failure_that_names_the_saved_version() {
    let mut pair = Pair::new("echo 0 >f").await;
    pair.host("echo host >f");
    pair.sandbox("echo sandbox >f");
    let changes = pair.mirror.apply_back(&pair.session).await.unwrap();
    let error = changes.ensure_applied().unwrap_err().to_string();
    let (_, file) = error.split_once("saved as ").unwrap();
    assert_eq!(fs::read_to_string(file).unwrap(), "sandbox\n");
    assert_eq!(shell(pair.scratch.path(), "find store -perm /077"), "");
}

#[tokio::test]
async fn a_rename_of_case_alone_whose_write_fails_can_be_undone() {
    let mut pair = Pair::new("echo only >name").await;
    pair.sandbox("mv name NAME");
    assert_eq!(pair.pull_despite("mkdir NAME").await, ["conflict NAME", "deleted name"]);
    pair.host("rmdir NAME");
    assert_eq!(pair.undo().await, ["created name"]);
    assert_eq!(pair.host("grep -r ."), "name:only");
}

#[tokio::test]
async fn nothing_is_destroyed_while_the_store_cannot_be_written() {
    let mut pair = Pair::new("echo 0 | tee a b both").await;
    shell(pair.scratch.path(), "rmdir store; touch store; echo host >host/both");
    pair.sandbox("echo 1 | tee a both new; rm b");
    let changes = pair.mirror.apply_back(&pair.session).await.unwrap();
    assert!(changes.ensure_applied().unwrap_err().to_string().starts_with("3 of the changes"));
    pair.send().await;
    assert_eq!(pair.host("cat a b both new"), "0\n0\nhost\n1");
    assert_eq!(pair.sandbox("cat a both"), "1\n1");
}

#[tokio::test]
async fn a_pull_that_was_undone_can_be_made_again() {
    let mut pair = Pair::new("echo 0 | tee a b").await;
    pair.sandbox("echo 1 | tee a new; rm b");
    let report = pair.pull().await;
    pair.undo().await;
    let time = rewind(&mut pair.mirror.host(), 0).unwrap();
    assert_eq!(pair.send().await, NOTHING);
    assert_eq!(pair.pull().await, report);
    rewind(&mut pair.mirror.host(), time).unwrap();
    assert_eq!(pair.pull().await, NOTHING);
}

#[tokio::test]
async fn a_draft_that_was_left_behind_is_removed_and_never_sent() {
    let mut pair = Pair::new("touch .paddock-0123456789abcdef .paddock-notes").await;
    assert_eq!(pair.sandbox("ls -A"), ".paddock-notes");
    assert_eq!(pair.run("touch a .paddock-fedcba9876543210").await, ["created a"]);
    assert_eq!(pair.host("ls -A | sort | xargs"), ".paddock-notes a");
}

#[tokio::test]
async fn a_record_of_version_one_is_undone_and_an_old_one_is_dropped() {
    let pair = Pair::new("").await;
    let record = include_str!("../../../manage/tests/formats/undo-v1.json");
    let record = record.replace("/project", pair.mirror.host().root.to_str().unwrap());
    let script = format!(
        "echo 1 >host/a; cd store; mkdir 1-1; new=$(date +%s%N)-1; mkdir -p $new/files
        echo 0 >$new/files/a; echo '{record}' >$new/record.json"
    );
    shell(pair.scratch.path(), &script);
    assert_eq!(pair.undo().await, ["created link", "changed a"]);
    assert_eq!(pair.host("cat link; test ! -e ../store/1-1"), "0");
}
