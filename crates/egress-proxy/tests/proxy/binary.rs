//! The shipped program, running alone. It is asked only for names that it will not look up.

#![expect(clippy::disallowed_methods, reason = "it runs the proxy itself")]

use std::net::SocketAddr;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::rig::{assert_refusal, connect, eventually, rest, send, soon};

/// `prelude` is shell that runs before it.
fn command(prelude: &str, hosts: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("{prelude} exec \"$0\" --listen 127.0.0.1:0")])
        .arg(env!("CARGO_BIN_EXE_egress-proxy"))
        .env("SANDBOX_EGRESS_HOSTS", hosts)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    command
}

async fn start(prelude: &str, hosts: &str) -> (Child, SocketAddr, String) {
    let mut child = command(prelude, hosts).spawn().unwrap();
    let mut ready = String::new();
    soon(BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut ready)).await.unwrap();
    let address = ready.split([' ', ';']).nth(2).unwrap().parse().expect(&ready);
    (child, address, ready)
}

async fn assert_denied(address: SocketAddr, host: &str) {
    let answer = rest(&mut send(address, connect(host).as_bytes()).await).await;
    assert_refusal(&String::from_utf8(answer).unwrap(), 403, host);
}

fn terminate(child: &Child) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
}

#[tokio::test]
async fn it_takes_names_and_files_logs_to_stdout_and_ends_on_term() {
    let list = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&list, "# reviewed\nb.invalid\nc.invalid # why\n").unwrap();
    let hosts = format!("a.invalid, @{},", list.path().display());
    let (child, address, ready) = start("", &hosts).await;
    assert!(ready.ends_with("hosts allowed: 3\n"), "{ready}");
    assert_denied(address, "d.invalid").await;
    terminate(&child);
    let output = soon(child.wait_with_output()).await.unwrap();
    assert!(output.status.success());
    let record: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&record["host"], &record["reason"]), (&"d.invalid".into(), &"not_listed".into()));
}

#[tokio::test]
async fn a_bad_list_keeps_it_from_starting() {
    for (hosts, words) in [
        ("a.invalid,*.invalid", "no wildcards"),
        ("a.invalid; b.invalid", "an entry of its own"),
        ("@/no/such/list", "/no/such/list"),
    ] {
        let output = soon(command("", hosts).output()).await.unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(
            error.starts_with("error: SANDBOX_EGRESS_HOSTS: ") && error.contains(words),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_blocked_or_closed_stdout_neither_stalls_it_nor_its_exit() {
    let (mut blocked, address, _) = start("", "").await;
    // Several times what a pipe holds.
    for number in 0..1500 {
        assert_denied(address, &format!("{number}.{}.invalid", "x".repeat(60))).await;
    }
    terminate(&blocked);
    assert!(soon(blocked.wait()).await.unwrap().success());

    let (mut closed, address, _) = start("", "").await;
    drop(closed.stdout.take());
    assert_denied(address, "a.invalid").await;
    terminate(&closed);
    assert!(soon(closed.wait()).await.unwrap().success());
}

#[tokio::test]
async fn it_outlives_running_out_of_descriptors() {
    let (child, address, _) = start("ulimit -n 32;", "").await;
    let mut hoard = Vec::new();
    for _ in 0..64 {
        hoard.push(send(address, b"CONN").await);
    }
    let last = format!("/proc/{}/fd/31", child.id().unwrap());
    eventually(|| std::fs::read_link(&last).ok()).await;
    drop(hoard);
    assert_denied(address, "a.invalid").await;
}
