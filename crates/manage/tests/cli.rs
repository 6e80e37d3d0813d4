//! The real binary, as typed, with no engine to talk to.

use std::process::Command;

fn manage(line: &str) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_manage"))
        .args(line.split_whitespace())
        .env_clear()
        .env("DOCKER_HOST", "unix:///nonexistent/docker.sock")
        .output()
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let code = output.status.code().unwrap();
    format!("$ manage {line}\nexit code {code}\n--- stdout\n{stdout}--- stderr\n{stderr}\n")
}

/// Commands and flags are promised to stay, so a change here needs a second look.
#[test]
fn every_command_has_its_help() {
    let commands = "start verify stop rm ls status logs config extend doctor gc completions egress \
        allow revoke exec run fs cp pull repl mcp export import fork forward ui";
    let files = ["ls", "read", "write", "edit", "grep", "glob"].map(|verb| format!("fs {verb}"));
    let all =
        [""].into_iter().chain(commands.split_whitespace()).chain(files.iter().map(String::as_str));
    insta::assert_snapshot!(
        all.map(|command| manage(&format!("{command} --help"))).collect::<String>()
    );
}

#[test]
fn bad_usage_exits_with_2_and_says_what_to_write() {
    let lines = [
        "start My_App",
        "start demo --ttl 60",
        "start demo --memory 0",
        "start demo --pids 0",
        "start demo --port 70000",
        "start demo --allow *.example.com",
        "start demo --allow https://api.example.com/v1",
        "start demo --env KEY",
        "extend demo soon",
        "ui --port 8080",
    ];
    insta::assert_snapshot!(lines.map(manage).concat());
}

#[test]
fn without_an_engine_nothing_runs_and_the_remedy_is_given() {
    insta::assert_snapshot!(
        ["start demo", "ls", "run -- true", "exec demo -- true"].map(manage).concat()
    );
}

#[test]
fn bad_settings_of_mcp_fail_before_the_engine_is_needed() {
    for (line, code, said) in [
        ("mcp --workspace /", 1, "whole machine"),
        ("mcp name --image x", 2, "cannot be used with"),
        ("mcp name --fresh", 2, "cannot be used with"),
    ] {
        let outcome = manage(line);
        assert!(
            outcome.contains(&format!("exit code {code}")) && outcome.contains(said),
            "{outcome}"
        );
    }
}
