//! What a review shows, and that a pull brings only that.

use serde_json::{Value, json};

use super::{Pair, REPOSITORY, STATUS, without_reasons};
use crate::Outdated;
use crate::tree::selection::Selection;

impl Pair {
    /// As a command of its own, which stores nothing.
    async fn review(&mut self) -> Value {
        let stored = json!((&self.mirror.host().baseline, &self.memory));
        let review = json!(self.exchange(&self.session.clone()).review().await.unwrap());
        self.restore(stored);
        review
    }

    /// `None` if it was refused as outdated.
    async fn pull_reviewed(&mut self, paths: &[&str], digest: &Value) -> Option<Vec<String>> {
        let stored = json!((&self.mirror.host().baseline, &self.memory));
        let selection = Selection(paths.iter().map(ToString::to_string).collect());
        match self.exchange(&self.session.clone()).pull(selection, digest.as_str()).await {
            Ok(changes) => return Some(without_reasons(changes.lines())),
            Err(error) => assert!(error.is::<Outdated>(), "{error:#}"),
        }
        self.restore(stored);
        None
    }

    fn restore(&mut self, stored: Value) {
        (self.mirror.host().baseline, self.memory) = serde_json::from_value(stored).unwrap();
    }
}

/// A line for each file: its path, its change, its caution and its lines.
fn outline(list: &Value) -> Vec<String> {
    let line = |file: &Value| {
        let hunks = file["diff"]["hunks"].as_array().into_iter().flatten();
        let lines = hunks.flat_map(|hunk| hunk["lines"].as_array().unwrap());
        let kind = Some(&file["diff"]["kind"]).filter(|kind| *kind != "lines");
        let about = [
            &file["path"],
            &file["change"],
            &file["from"],
            &file["becomes"],
            &file["caution"]["kind"],
        ];
        let words = about.into_iter().chain(kind).chain(lines).filter_map(Value::as_str);
        Vec::from_iter(words).join(" ")
    };
    list["shown"].as_array().unwrap().iter().map(line).collect()
}

#[tokio::test]
async fn files_that_stay_behind_are_marked_and_no_secret_of_the_hosts_is_shown() {
    let host =
        "echo 0 | tee a both gone; echo KEY=hunter22 >.env; echo _authToken=hunter22 >.npmrc";
    let mut pair = Pair::new(host).await;
    pair.host("echo mine >both");
    pair.sandbox(
        r"printf '1\033[2J\r2\n' >a; echo theirs >both; rm gone; printf '\0' >binary; printf x >run
        chmod +x run; echo evil | tee .envrc .env .npmrc; seq 20000 >long",
    );
    let review = pair.review().await;
    let left = [
        ".env changed skipped withheld",
        ".envrc created held +evil",
        ".npmrc changed held withheld",
        "both changed conflict -mine +theirs",
    ];
    let written = [
        "a changed -0 +1\x1b[2J\r2",
        "binary created binary",
        "gone deleted -0",
        "long created too_long",
        r"run created executable +x \no line break at the end",
    ];
    assert_eq!(
        (outline(&review["left"]), outline(&review["files"])),
        (left.map(Into::into).into(), written.map(Into::into).into())
    );
    assert!(!review.to_string().contains("hunter22"));
    let files = review["left"]["shown"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(files.iter().filter_map(|it| it["by_name"]["path"].as_str())),
        [".envrc"]
    );
    assert_eq!((&review["notes"], pair.host("cat a gone | xargs")), (&json!([]), "0 0".into()));
}

#[tokio::test]
async fn commits_are_shown_one_by_one_and_as_a_whole_whatever_their_attributes_say() {
    let mut pair = Pair::new(&format!("echo '* -diff' >.gitattributes; {REPOSITORY}")).await;
    pair.sandbox(
        "echo 1 >a; git commit -qam one -m why; echo 2 >a; echo evil >.envrc; ln -s a link; git add .
        git commit -qm two; echo draft >b",
    );
    let review = pair.review().await;
    let branch = &review["branches"][0];
    let added =
        [".envrc created flagged +evil", "link created a link +a \\no line break at the end"];
    assert_eq!(outline(&branch["files"]), [added[0], "a changed -0 +2", added[1]]);
    let [two, one] = [0, 1].map(|index| &branch["commits"][index]);
    assert_eq!(outline(&two["files"]), [added[0], "a changed -1 +2", added[1]]);
    assert_eq!(outline(&one["files"]), ["a changed -0 +1"]);
    assert_eq!(
        json!([one["message"], one["is_flagged"], two["is_flagged"]]),
        json!(["one\n\nwhy", false, true])
    );
    assert_eq!(outline(&review["files"]), ["b changed -0 +draft"]);
    assert_eq!(pair.host(&format!("git branch | xargs; {STATUS}")), "* main");
}

#[tokio::test]
async fn a_pull_brings_what_was_reviewed_or_nothing() {
    let mut pair = Pair::new(REPOSITORY).await;
    pair.sandbox("echo 1 >a; git commit -qam one; echo 1 >b");
    for swap in [
        "echo 2 >b",
        "chmod +x b",
        "touch new",
        "mkdir folder",
        "rm d/c",
        "git commit -q --amend -m other",
    ] {
        let review = pair.review().await;
        pair.sandbox(swap);
        assert_eq!(pair.pull_reviewed(&[], &review["digest"]).await, None, "{swap}");
        assert_eq!(pair.host(&format!("git branch | xargs; {STATUS}")), "* main");
    }
    let review = pair.review().await;
    pair.sandbox("touch b .git/HEAD");
    let pulled = pair.pull_reviewed(&[], &review["digest"]).await.unwrap();
    assert_eq!(pulled, ["branch paddock/box", "created new", "changed b", "deleted d/c"]);
}

#[tokio::test]
async fn a_held_file_comes_as_it_was_shown_whatever_else_changes() {
    const HOOK: &str = ".husky/pre-commit";
    let mut pair = Pair::new(REPOSITORY).await;
    let digest = |review: Value| review["left"]["shown"][0]["by_name"]["digest"].clone();
    pair.sandbox(&format!("mkdir .husky; echo fine | tee {HOOK} .husky/pre-push"));
    let shown = digest(pair.review().await);
    pair.sandbox(&format!("echo evil >{HOOK}"));
    assert_eq!(pair.pull_reviewed(&[HOOK], &shown).await, None);
    pair.sandbox(&format!("rm {HOOK}; mkdir {HOOK}; echo evil >{HOOK}/x"));
    assert_eq!(pair.pull_reviewed(&[HOOK], &shown).await, None);
    pair.sandbox(&format!("rm -r {HOOK}; echo fine >{HOOK}; echo 1 >a"));
    assert_eq!(pair.pull_reviewed(&[HOOK], &shown).await.unwrap(), [format!("created {HOOK}")]);
    assert_eq!(pair.host("cat .husky/* a | xargs"), "fine 0");
}

#[tokio::test]
async fn what_was_shown_as_left_behind_does_not_come_when_its_obstacle_goes() {
    let obstacles = [
        ("rm a b; truncate -s 3G big", "rm big"),
        (
            "echo 1 | tee a b; git commit -qm one --allow-empty; git rev-parse @ >.git/MERGE_HEAD",
            "rm .git/MERGE_HEAD",
        ),
    ];
    for (work, clear) in obstacles {
        let mut pair = Pair::new(REPOSITORY).await;
        pair.sandbox(work);
        let review = pair.review().await;
        assert_eq!((outline(&review["left"]).len(), outline(&review["files"]).len()), (2, 0));
        pair.sandbox(clear);
        assert_eq!(pair.pull_reviewed(&[], &review["digest"]).await, None, "{work}");
        assert_eq!(pair.host(STATUS), "");
    }
}

#[tokio::test]
async fn a_file_in_a_held_folders_place_is_not_offered() {
    let mut pair = Pair::new("mkdir .husky; echo mine >.husky/pre-commit").await;
    pair.sandbox("rm -r .husky; echo x >.husky");
    let left = pair.review().await["left"].take();
    assert_eq!(outline(&left), [".husky created held +x", ".husky/pre-commit deleted held -mine"]);
    assert_eq!(left["shown"][0]["by_name"], Value::Null);
}

#[tokio::test]
async fn neither_list_crowds_out_the_other() {
    let mut pair = Pair::new("mkdir .husky").await;
    pair.sandbox("seq 1600 | xargs touch; cd .husky; seq 800 | xargs touch");
    let review = pair.review().await;
    let counts =
        ["files", "left"].map(|it| json!([outline(&review[it]).len(), review[it]["more"]]));
    assert_eq!(counts, [json!([1500, 100]), json!([750, 50])]);
}

#[tokio::test]
async fn a_login_that_the_host_has_gained_since_is_not_shown() {
    let mut pair = Pair::new("echo registry=https://example.com >.npmrc").await;
    pair.host("echo _authToken=hunter22 >>.npmrc");
    pair.sandbox("echo fund=false >>.npmrc");
    assert_eq!(outline(&pair.review().await["left"]), [".npmrc changed conflict withheld"]);
}

#[tokio::test]
async fn a_held_file_that_cannot_come_alone_is_not_offered() {
    let mut pair = Pair::new("echo 0 >a").await;
    pair.sandbox("rm a; mkdir a; echo x >a/.envrc");
    let left = pair.review().await["left"].take();
    assert_eq!(outline(&left), ["a/.envrc created held +x"]);
    assert_eq!(left["shown"][0]["by_name"], Value::Null);
}

#[tokio::test]
async fn a_file_that_has_only_moved_is_shown_so_unless_its_new_place_is_flagged() {
    let mut pair =
        Pair::new(&format!("seq 2 >e; seq 3 >f; seq 4 >g; seq 5 >h; {REPOSITORY}")).await;
    pair.sandbox("git mv e .envrc; git mv f ff; git commit -qm one; mv g gg; sed 1d h >hh; rm h");
    let review = pair.review().await;
    let committed = [".envrc created flagged +1 +2", "e deleted -1 -2", "ff moved f"];
    assert_eq!(outline(&review["branches"][0]["files"]), committed);
    let files = ["gg moved g", "h deleted -1 -2 -3 -4 -5", "hh created +2 +3 +4 +5"];
    assert_eq!(outline(&review["files"]), files);
}

#[tokio::test]
async fn only_a_plain_file_with_the_same_mode_and_bytes_has_moved() {
    let host = r"echo 1 >e; seq 2 >f; chmod +x e f; ln -s a g; printf 3 >h; printf '\0' >i";
    let work = r"mv e ee; mv f ff; chmod -x ff; mv g d/g; rm h; mv i ii
        printf '3\n\\no line break at the end\n' >hh";
    let mut pair = Pair::new(&format!("{host}; {REPOSITORY}")).await;
    let moved = |list| Vec::from_iter(outline(list).into_iter().filter(|it| it.contains(" moved")));
    pair.sandbox(work);
    let uncommitted = pair.review().await;
    pair.sandbox("git add .; git commit -qm one");
    let committed = pair.review().await;
    for list in [&uncommitted["files"], &committed["branches"][0]["files"]] {
        assert_eq!(moved(list), ["ee moved e", "ii moved i"]);
    }
}

#[tokio::test]
async fn what_a_merge_would_do_is_shown_too_where_it_meets_another_version() {
    let host = "seq 9 >a; git commit -qam old; echo fix >>a; git commit -qam fix";
    let mut pair = Pair::new(&format!("{REPOSITORY}; {host}")).await;
    pair.sandbox("echo 1 >b; git commit -qam one");
    assert_eq!(outline(&pair.review().await["branches"][0]["merged"]), [""; 0]);

    pair.sandbox("git checkout -q @~2 a; git commit -qam two");
    pair.host("sed -i 1d a; git commit -qam mine");
    let branch = pair.review().await["branches"][0].take();
    assert_eq!(outline(&branch["files"]), ["a changed  7  8  9 -fix", "b changed -0 +1"]);
    assert_eq!(outline(&branch["merged"]), ["a changed  7  8  9 -fix"]);
}

#[tokio::test]
async fn committed_files_whose_names_look_the_same_are_both_shown() {
    let mut pair = Pair::new(REPOSITORY).await;
    pair.sandbox(
        r#"echo fine >"$(printf 'x\376')"; echo evil >"$(printf 'x\377')"; git add .
        git commit -qm "$(seq -s ' ' 2000)"; rm x*"#,
    );
    let branch = pair.review().await["branches"][0].take();
    for list in [&branch["files"], &branch["commits"][0]["files"]] {
        assert_eq!(outline(list), ["x\u{fffd} created +fine", "x\u{fffd} created +evil"]);
    }
    assert!(branch["commits"][0]["message"].as_str().unwrap().ends_with('…'));
}

#[tokio::test]
async fn a_held_file_comes_without_the_commits_which_stay_to_be_reviewed() {
    let mut pair = Pair::new(REPOSITORY).await;
    pair.sandbox("echo 1 >a; git commit -qam one; echo x >.envrc");
    let digest = pair.review().await["left"]["shown"][0]["by_name"]["digest"].take();
    pair.sandbox("echo 2 >a; git commit -qam two");
    assert_eq!(pair.pull_reviewed(&[".envrc"], &digest).await.unwrap(), ["created .envrc"]);
    assert_eq!(pair.host("git for-each-ref --format='%(refname:short)'"), "main");
    let review = pair.review().await;
    assert_eq!(outline(&review["branches"][0]["files"]), ["a changed -0 +2"]);
    assert_eq!(pair.pull_reviewed(&[], &review["digest"]).await.unwrap(), ["branch paddock/box"]);
}
