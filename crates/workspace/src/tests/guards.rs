//! What never goes in, and what never comes back.

use super::Pair;

const NAMES: &str = "find . -mindepth 1 | sort | xargs";

#[tokio::test]
async fn no_env_goes_in_under_any_name_or_depth() {
    let script = "mkdir a b c c/.env; touch .env a/.ENV a/.env.local c/.env/x .env.example keys; ln -s ../keys b/.env";
    let mut pair = Pair::new(script).await;
    assert_eq!(pair.sandbox(NAMES), "./.env.example ./a ./b ./c");
    let report = [
        "skipped .env",
        "skipped a/.ENV",
        "skipped a/.env.local",
        "skipped b/.env",
        "skipped c/.env",
        "skipped keys",
    ];
    assert_eq!(pair.run("true").await, report);
    assert_eq!(pair.run("rmdir a b c").await, [""; 0]);
    pair.host("test -e .env -a -e a/.ENV -a -e b/.env");
}

#[tokio::test]
async fn settings_that_hold_a_password_stay_out() {
    let mut pair = Pair::new("").await;
    pair.host("echo upstream_proxy: http://a:b@example.com:1 >sandbox.yaml");
    pair.host("echo upstream_proxy: http://example.com:1 >sandbox.yml");
    pair.mirror.host().reserved.add_settings_of(&pair.scratch.path().join("host"));
    pair.send().await;
    assert_eq!(pair.sandbox(NAMES), "./sandbox.yml");
}

#[tokio::test]
async fn protected_names_are_refused_in_every_spelling() {
    let mut pair = Pair::new("mkdir deep").await;
    for name in [
        ".git",
        ".GiT",
        ".git.",
        ".git ",
        "GIT~1",
        ".git::$INDEX_ALLOCATION",
        ".g\u{200c}it",
        "x\\.git",
        ".env",
        "ENV~1",
        "sandbox.yaml",
        "Sandbox.YML",
        "\u{17f}andbox.yaml",
        "SANDBO~1.YAM",
    ] {
        let report =
            pair.run(&format!("mkdir '{name}'; touch '{name}/config' 'deep/{name}'")).await;
        assert_eq!(report.len(), 2, "{name}: {report:?}");
        assert_eq!(pair.host(NAMES), "./deep", "{name}");
    }
    let report = pair.run("mkdir .github; touch .gitignore .github/a").await;
    assert_eq!(report, ["created .github/a", "created .gitignore"]);
}

#[tokio::test]
async fn a_repository_and_the_settings_can_be_neither_changed_nor_removed() {
    let script =
        "mkdir -p .git/hooks sub; echo 0 | tee .git/config sub/.git sandbox.yaml policy.yaml";
    let mut pair = Pair::new(script).await;
    pair.run("true").await;
    pair.mirror.host().reserved.settings.insert(pair.scratch.path().join("host/policy.yaml"));
    let report =
        ["skipped .git", "skipped policy.yaml", "skipped sandbox.yaml", "skipped sub/.git"];
    assert_eq!(pair.run("echo 1 | tee .git/hooks/pre-commit sub/.git *.yaml").await, report);
    assert_eq!(pair.run("rm -r .git sub *.yaml").await, report);
    assert_eq!(pair.host("cat .git/config sub/.git *.yaml; ls .git/hooks"), "0\n0\n0\n0");
}

#[tokio::test]
async fn what_a_protected_link_points_at_is_protected() {
    let script = "mkdir -p .git/hooks tools; touch tools/check real.yaml
        ln -s ../../tools/check .git/hooks/pre-commit; ln -s ../../later/x .git/hooks/pre-push
        ln -s real.yaml step; ln -s step sandbox.yaml";
    let mut pair = Pair::new(script).await;
    let script =
        "echo 1 | tee tools/check tools/x real.yaml; ln -sf tools/x step; ln -s tools later";
    let report =
        ["held later", "skipped real.yaml", "skipped step", "held tools/check", "created tools/x"];
    assert_eq!(pair.run(script).await, report);
}

#[tokio::test]
async fn a_bare_repository_cannot_be_assembled_even_in_parts() {
    let mut pair = Pair::new("").await;
    let script = "mkdir -p bare/objects bare/refs; touch bare/HEAD bare/config";
    assert_eq!(pair.run(script).await, ["skipped bare"]);
    assert_eq!(pair.run("mkdir tree; touch tree/HEAD tree/commondir").await, ["skipped tree"]);

    assert_eq!(pair.run("mkdir objects refs; touch config").await, ["created config"]);
    let report = ["skipped HEAD", "skipped objects", "created fine"];
    assert_eq!(pair.run("rmdir objects; touch HEAD fine").await, report);
}

#[tokio::test]
async fn no_link_that_leads_out_comes_back() {
    let mut pair =
        Pair::new("mkdir a; touch .env; ln -s .. outside; ln -s outside/x indirect").await;
    pair.run("true").await;
    for target in [
        "/etc/passwd",
        "../..",
        "x/../../..",
        "../outside/y",
        "../indirect",
        "later/outside",
        "../.env",
        "../.git",
    ] {
        assert_eq!(
            pair.run(&format!("ln -sfn {target} a/link")).await,
            ["skipped a/link"],
            "{target}"
        );
    }
    assert_eq!(pair.run("ln -sfn ../a/file a/link").await, ["created a/link"]);
}

#[tokio::test]
async fn nothing_is_written_or_removed_through_a_link_on_the_host() {
    let mut pair = Pair::new(
        "mkdir ../victim folder; echo 0 | tee ../victim/a ../victim/b folder/a folder/b file",
    )
    .await;
    pair.host("rm -r folder file; ln -s ../victim folder; ln -s ../victim/a file");
    let report = ["conflict file", "conflict folder/a", "conflict folder/new"];
    assert_eq!(pair.run("echo 1 | tee file folder/a folder/new; rm folder/b").await, report);
    assert_eq!(pair.host("cd ../victim; grep '' *"), "a:0\nb:0");
}

#[tokio::test]
async fn a_link_swapped_in_after_the_plan_is_not_followed() {
    let mut pair =
        Pair::new("mkdir ../victim folder; echo 0 | tee ../victim/a folder/a edited").await;
    pair.sandbox("echo 1 | tee folder/a folder/new edited");
    let report = pair.pull_despite("rm -r folder; ln -s ../victim folder; echo mine >edited").await;
    assert_eq!(report, ["conflict edited", "conflict folder/a", "conflict folder/new"]);
    assert_eq!(pair.host("cat ../victim/* edited"), "0\nmine");
}

#[tokio::test]
async fn setuid_bits_special_files_odd_names_and_huge_files_are_left_behind() {
    let mut pair = Pair::new("touch was; chmod 4755 was").await;
    let script = r#"touch tool; chmod 6777 tool; echo 1 >was; mkfifo pipe; touch "$(printf '\377')"; truncate -s 3G huge"#;
    let report = [
        "skipped huge",
        "skipped pipe",
        "skipped tool",
        "skipped \u{fffd}",
        "created tool",
        "changed was",
    ];
    assert_eq!(pair.run(script).await, report);
    assert_eq!(pair.host("ls; find . -perm /6002 -type f"), "tool\nwas");
}
