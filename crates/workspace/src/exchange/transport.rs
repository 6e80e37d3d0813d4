//! git's own protocol, between the host's git and the sandbox's, over a session.

use std::collections::HashSet;
use std::future;

use anyhow::{Context, Result, ensure};
use session::{Output, Process, ProcessOutput};
use session_protocol::{CHUNK, Sender, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};

use super::inside::SandboxGit;
use crate::git::host_git::{HostGit, complaint, in_time};
use crate::git::runner::{Git, Ran, as_text};

/// Where the host's `HEAD` arrives in the sandbox.
pub(super) const FROM_HOST: &str = "refs/remotes/from-host";
const REMOTE: &str = "fd::3,4";
/// The most that the sandbox may send at once. Tests reach it sooner.
const MAX_BYTES: u64 = if cfg!(test) { 8 << 20 } else { 2 << 30 };
const MAX_WANTED: usize = 1000;
/// How far each side looks for commits that both have, and how many of those are offered.
const RECENT: &str = "--max-count=100000";
const MAX_OFFERED: usize = 200;

/// Gets what the host lacks of these commits, checked, into its folder for new objects.
pub(super) async fn fetch(host: &HostGit, inside: &SandboxGit, tips: &[String]) -> Result<()> {
    const WHOLE: [&str; 4] = ["--objects", "--quiet", "--not", "--all"];
    if host.walk(tips, &WHOLE).await.is_ok() {
        return Ok(());
    }
    let names = tips.join("\n") + "\n";
    let found = as_text(&host.feed(&["cat-file", "--batch-check"], names.as_bytes()).await?);
    let mut wanted = Vec::from_iter(found.lines().filter_map(|it| it.strip_suffix(" missing")));
    // The first is `HEAD`, of which the host may have kept only a part.
    wanted.extend(tips.first().map(String::as_str));
    ensure!(wanted.len() <= MAX_WANTED, "the sandbox has over {MAX_WANTED} new refs");
    let fetch =
        ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"];
    // git would name each of the host's commits, and a sandbox could make one the parent of its own.
    let shared = shared_commits(host, inside, &names).await?;
    let offers = Vec::from_iter(shared.iter().map(|it| format!("--negotiation-tip={it}")));
    let offers = Vec::from_iter(offers.iter().map(String::as_str));
    let silence: &[_] =
        if offers.is_empty() { &["-c", "fetch.negotiationAlgorithm=noop"] } else { &[] };
    let arguments = [silence, &fetch, &offers, &[REMOTE], &wanted].concat();
    converse(host, &arguments, inside.serve("upload-pack")?).await?;
    // git only warns of a history that ends where the host's does not.
    host.walk(tips, &WHOLE).await.map(drop).context("the sandbox's history is not whole")
}

pub(super) async fn send(host: &HostGit, inside: &SandboxGit, commit: &str) -> Result<()> {
    let refspec = format!("+{commit}:{FROM_HOST}");
    let push = ["push", "--quiet", "--no-verify", "--recurse-submodules=no", REMOTE, &refspec];
    converse(host, &push, inside.serve("receive-pack")?).await
}

/// The newest of the host's commits that the sandbox names in the history of `tips`, one a line.
async fn shared_commits(host: &HostGit, inside: &SandboxGit, tips: &str) -> Result<Vec<String>> {
    let theirs = inside.feed(&["rev-list", "--stdin", RECENT], tips.as_bytes()).await?;
    let ours = HashSet::<_>::from_iter(host.walk(&[], &["--all", RECENT]).await?);
    let theirs = as_text(&theirs);
    Ok(theirs.lines().filter_map(|it| ours.get(it).cloned()).take(MAX_OFFERED).collect())
}

async fn converse(host: &HostGit, arguments: &[&str], service: Process) -> Result<()> {
    let mut child = host.connect(arguments)?;
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((stdin, stdout), stderr) = pipes.context("git has no pipes")?;
    let mut said_inside = Vec::new();
    let talk = async {
        let relay = async {
            let outward = pass_out(service.output, stdin, &mut said_inside);
            tokio::try_join!(outward, pass_in(stdout, service.input))?;
            future::pending().await
        };
        tokio::select! {
            status = child.wait() => Ok(status?),
            failure = relay => failure,
        }
    };
    let (status, said) = in_time(async { tokio::try_join!(talk, complaint(stderr)) }).await?;
    let stderr = [said_inside, said].concat();
    let ran = Ran { code: status.code().unwrap_or(-1), stdout: Vec::new(), stderr };
    ran.succeeded(HostGit::PLACE).map(drop)
}

async fn pass_out(mut from: ProcessOutput, mut to: ChildStdin, said: &mut Vec<u8>) -> Result<()> {
    let mut total = 0;
    while let Output::Data(stream, data) = from.next().await? {
        total += data.len() as u64;
        ensure!(total <= MAX_BYTES, "the sandbox's git sent over {} MiB", MAX_BYTES >> 20);
        if stream == Stream::Stderr {
            said.extend(data.iter().take(200_usize.saturating_sub(said.len())));
        } else if to.write_all(&data).await.is_err() {
            // The host's git says why it stopped reading.
            break;
        }
    }
    Ok(())
}

async fn pass_in(mut from: ChildStdout, to: Sender) -> Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK);
    while from.read_buf(&mut chunk).await? > 0 {
        // What a service that has ended no longer takes is dropped, so that git can end too.
        let _ = to.send(Stream::Stdin, &chunk).await;
        chunk.clear();
    }
    to.end_input();
    Ok(())
}
