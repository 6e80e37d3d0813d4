//! `doctor`, `gc` and `completions`.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use report::text;
use serde_json::json;

use crate::backends;
use crate::cli::print;
use crate::upkeep::doctor::{self, Health};
use crate::upkeep::gc;

#[derive(clap::Subcommand)]
pub(super) enum UpkeepCommand {
    /// Say what this host or cluster has and lacks
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Print only the namespace and the Role that a cluster needs, for `kubectl apply -f -`
        #[arg(long, conflicts_with = "json")]
        manifest: bool,
    },
    /// Remove the containers, networks and images that ended instances left, but never data
    Gc {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl UpkeepCommand {
    pub(super) async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Doctor { manifest: true, .. } => {
                print::bytes(backends::manifest().await?.as_bytes())?
            }
            Self::Doctor { json, .. } => return examine(json).await,
            Self::Gc { json } => collect(json).await?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut super::Cli::command(), "manage", &mut script);
                print::bytes(&script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn examine(json: bool) -> Result<ExitCode> {
    let findings = doctor::examine().await;
    let ok = findings.iter().all(|finding| finding.status != Health::Fail);
    if json {
        print::json(&json!({"ok": ok, "checks": findings}))?;
    } else {
        let rows = findings.iter().flat_map(|finding| {
            let status = format!("{:?}", finding.status).to_lowercase();
            let remedy = finding
                .remedy
                .iter()
                .map(|remedy| [String::new(), String::new(), format!("hint: {remedy}")]);
            [[status, finding.check.to_owned(), finding.detail.clone()]].into_iter().chain(remedy)
        });
        print::out(text::table(rows))?;
        let is_lacking = |it: &doctor::Finding| {
            it.status == Health::Fail && ["rights", "namespace"].contains(&it.check)
        };
        if findings.iter().any(is_lacking) {
            print::out(format!("\n{}", backends::manifest().await?.trim_end()))?;
        }
    }
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn collect(json: bool) -> Result<()> {
    let removed = gc::collect(&backends::connect().await?).await?;
    if json {
        return print::json(&removed);
    }
    let gc::Removed { containers, networks, volumes, images } = removed;
    let kinds =
        [("container", containers), ("network", networks), ("volume", volumes), ("image", images)];
    let rows = kinds.into_iter().flat_map(|(kind, names)| {
        names.into_iter().map(move |name| [format!("removed {kind}"), name])
    });
    let table = text::table(rows);
    if table.is_empty() {
        print::note("nothing was left over");
        return Ok(());
    }
    print::out(table)
}
