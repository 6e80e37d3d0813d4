//! Saves the commits and stashes of a container that will go. Nothing under `.git` comes back, and
//! what is only on another branch or in a stash is not in the working tree either.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use memchr::memmem;
use report::error;
use session::Session;
use session_protocol::Exec;
use wire::layout::WORKSPACE_DIR;

use crate::{Changes, Mirror, git};

const BUNDLE: &str = "commits.bundle";
const MAX_BYTES: u64 = 256 << 20;
const MAX_REPOSITORIES: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(60);
/// What a remote has is not lost, and would be the whole history of a new clone.
const RANGE: &str = "--ignore-missing --all --stdin --not --remotes";

impl Mirror {
    /// Adds to the report where each repository's new commits are, or that they are not saved.
    pub async fn save_commits(&self, session: &Session, changes: &mut Changes) {
        self.save_commits_by(Ok(session), changes).await;
    }

    pub(crate) async fn save_commits_by(
        &self,
        session: Result<&Session, &Error>,
        changes: &mut Changes,
    ) {
        for (index, path) in std::mem::take(&mut changes.committed).into_iter().enumerate() {
            let saved = async {
                ensure!(index < MAX_REPOSITORIES, "over {MAX_REPOSITORIES} repositories changed");
                self.save_bundle(session.map_err(|why| anyhow!("{why}"))?, &path).await
            };
            match saved.await {
                Ok(file) => changes.saved.extend(file.map(|file| (path, file))),
                Err(why) => {
                    let why = error::describe(&why);
                    changes.fail(&path, &format!("its commits are not saved: {why}"));
                }
            }
        }
    }

    async fn save_bundle(&self, session: &Session, path: &str) -> Result<Option<String>> {
        let (root, store) = {
            let host = self.host();
            (host.root.clone(), host.store.clone())
        };
        let known = git::tips(&root, path);
        let stashes = "rev-list --walk-reflogs --ignore-missing refs/stash --";
        let stashes = String::from_utf8(run_git(session, path, stashes, "").await?)?;
        let older = stashes.lines().enumerate().skip(1).filter(|(_, it)| !known.contains(*it));
        let (wanted, refs): (String, String) = older
            .map(|(number, it)| (format!("{it}\n"), format!("{it} refs/stashes/{number}\n")))
            .unzip();
        let revisions = wanted + &String::from_iter(known.iter().map(|it| format!("^{it}\n")));

        let any = format!("rev-list --max-count=1 {RANGE}");
        if run_git(session, path, &any, &revisions).await?.is_empty() {
            return Ok(None);
        }
        let bundle =
            run_git(session, path, &format!("bundle create - {RANGE}"), &revisions).await?;
        // git packs the older stashes, but lists only what has a ref.
        let end = memmem::find(&bundle, b"\n\n").context("git wrote no bundle")? + 1;
        let dir = store.begin([bundle.len() as u64].into_iter())?;
        dir.save(BUNDLE, bundle[..end].chain(refs.as_bytes()).chain(&bundle[end..]))?;
        Ok(Some(dir.file(BUNDLE).display().to_string()))
    }
}

async fn run_git(session: &Session, folder: &str, words: &str, input: &str) -> Result<Vec<u8>> {
    let folder = format!("--git-dir={WORKSPACE_DIR}/{folder}");
    let exec = Exec {
        argv: ["git", &folder].into_iter().chain(words.split(' ')).map(String::from).collect(),
        cwd: Some(WORKSPACE_DIR.to_owned()),
        timeout: Some(TIMEOUT),
        output_limit: Some(MAX_BYTES),
        ..Exec::default()
    };
    let ran = session.execute(exec, input.as_bytes()).await?;
    ensure!(!ran.truncated, "they take more than {} MiB", MAX_BYTES >> 20);
    ensure!(ran.exit_code == 0, "git failed: {:.500}", String::from_utf8_lossy(&ran.stderr).trim());
    Ok(ran.stdout)
}
