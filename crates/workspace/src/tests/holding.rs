//! Credentials on the way in, and what waits for a review on the way back.

use super::{FILES, NOTHING, Pair, store, without_reasons};
use crate::Restoration;

#[tokio::test]
async fn no_credential_goes_in_and_none_is_taken_for_deleted() {
    let script = "git init -q; git remote add origin https://me:hunter2@example.com/a; mkdir .aws
        echo hunter2 | tee .env id_rsa .aws/credentials; ln .env notes.txt
        echo machine a password hunter2 >.netrc; echo 'save=true\n_authToken=hunter2' >.npmrc";
    let mut pair = Pair::new(script).await;
    assert_eq!(pair.sandbox(FILES), "./.npmrc");
    assert_eq!(
        pair.sandbox("grep -r hunter2 . || git remote get-url origin"),
        "https://example.com/a"
    );
    let report = [".aws/credentials", ".env", ".netrc", ".npmrc", "id_rsa", "notes.txt"];
    assert_eq!(pair.run("true").await, report.map(|path| format!("skipped {path}")));

    let report = ["held .netrc", "held .npmrc", "held notes.txt"];
    assert_eq!(pair.run("rm -r .aws; echo 1 | tee -a .netrc .npmrc notes.txt").await, report);
    assert_eq!(pair.host("grep -rl hunter2 . | wc -l"), "7");
}

#[tokio::test]
async fn a_credential_that_went_in_earlier_is_taken_out_again() {
    let script = "git init -q; git remote add origin https://hunter2@example.com
        mkdir .aws; echo .aws >.gitignore; echo hunter2 | tee id_rsa .aws/credentials";
    let mut pair = Pair::new("").await;
    pair.mirror.host().include =
        ["id_rsa", ".git/config", ".aws/credentials"].map(String::from).into();
    pair.host(script);
    pair.send().await;
    assert_eq!(pair.sandbox("touch .git/own; grep -rl hunter2 . | wc -l"), "3");

    pair.mirror.host().include.clear();
    pair.mirror.host().recheck_sent_files();
    pair.send().await;
    assert_eq!(pair.sandbox("grep -rl hunter2 . | wc -l"), "0");
    assert_eq!(pair.pull().await, NOTHING);
    pair.host("test -e id_rsa");
}

#[tokio::test]
async fn what_the_host_runs_unasked_is_held_in_every_spelling() {
    let script =
        "git init -q; git config core.hooksPath tools/hooks; git config include.path ../shared.ini
        mkdir -p tools/hooks; ln -s tools/env.sh .envrc";
    let mut pair = Pair::new(script).await;
    for path in [
        ".husky/pre-commit",
        ".mcp.json",
        ".claude/settings.json",
        ".vscode/tasks.json",
        "deep/.ENVRC",
        "deep/.Husky./pre-push",
        "x\\.vscode\\tasks.json",
        "venv/site-packages/a.pth",
        "tools/hooks/pre-commit",
        "tools/env.sh",
        "shared.ini",
    ] {
        let report = pair.run(&format!("mkdir -p \"$(dirname '{path}')\"; echo 1 >'{path}'")).await;
        assert_eq!(report, [format!("held {path}")]);
        assert_eq!(pair.host(FILES), "./.envrc");
        assert_eq!(pair.saved(path), ["1"]);
    }
    assert_eq!(
        pair.run("touch tools/other model.pth").await,
        ["created model.pth", "created tools/other"]
    );
    assert_eq!(pair.run("rm .envrc").await, ["held .envrc"]);
}

#[tokio::test]
async fn no_link_gives_a_held_place_another_name() {
    let script = "mkdir -p real scripts ../.git/hooks; ln -s real .cargo; ln -s ../../host/scripts/check ../.git/hooks/pre-push";
    let mut pair = Pair::new(script).await;
    let report =
        ["held .github", "held real/config.toml", "held scripts/check", "created x/hooks/a"];
    let script =
        "mkdir -p x/hooks; touch x/hooks/a real/config.toml scripts/check; ln -s x .github";
    assert_eq!(pair.run(script).await, report);
}

#[tokio::test]
async fn a_masked_file_comes_back_with_its_login_unless_the_host_changed_it_too() {
    let mut pair =
        Pair::new("mkdir a; echo 'save=true\n_authToken=hunter2' | tee .npmrc a/.npmrc").await;
    pair.sandbox("echo fund=false | tee -a .npmrc a/.npmrc");
    pair.host("echo audit=false >>a/.npmrc");
    let report = ["conflict a/.npmrc", "changed .npmrc"];
    assert_eq!(pair.pull_only(&[".npmrc", "a/.npmrc"]).await, report);
    assert_eq!(pair.host("cat .npmrc"), "save=true\n_authToken=hunter2\nfund=false");
    pair.send().await;
    pair.sandbox("! grep -r hunter2 .");
}

#[tokio::test]
async fn only_its_own_name_releases_what_is_held() {
    let mut pair = Pair::new("").await;
    pair.sandbox("mkdir -p web/.husky; touch web/a web/.envrc web/.husky/pre-commit other");
    let report = ["held web/.envrc", "held web/.husky/pre-commit", "created web/a"];
    assert_eq!(pair.pull_only(&["web"]).await, report);
    assert_eq!(pair.pull_only(&["web/.husky"]).await, ["created web/.husky/pre-commit"]);
    assert_eq!(pair.pull_only(&[""]).await, ["held web/.envrc", "created other"]);
    assert_eq!(pair.pull_only(&["web/.envrc"]).await, ["created web/.envrc"]);
    assert_eq!(pair.pull().await, NOTHING);
}

#[tokio::test]
async fn what_is_held_can_be_pulled_after_its_sandbox_is_gone_but_no_env() {
    let mut pair = Pair::new("echo 0 | tee .envrc .mcp.json").await;
    pair.run("echo 1 | tee .envrc .mcp.json .env").await;
    pair.run("echo 2 >.envrc; mkdir src; touch src/.envrc").await;
    pair.host("echo mine >.mcp.json");
    let take = |path: &str| Restoration::in_store(&store(&pair.scratch), "box", &[path.into()]);
    let apply = |path| without_reasons(take(path).unwrap().unwrap().apply().unwrap().lines());
    assert_eq!(apply("src"), ["held src/.envrc"]);
    assert_eq!(apply(".envrc"), ["changed .envrc"]);
    assert_eq!(apply(".mcp.json"), ["conflict .mcp.json"]);
    assert_eq!(pair.host("cat .envrc .mcp.json"), "2\nmine");
    for path in [".env", ".", "typo", "../x"] {
        assert!(take(path).is_err(), "{path}");
    }
    assert_eq!(pair.saved(".env"), ["1"]);
}
