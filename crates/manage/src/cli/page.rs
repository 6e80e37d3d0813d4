//! `ui`.

use std::process::ExitCode;

use anyhow::Result;
use host::signals::stop_requested;
use tokio::task::LocalSet;

use crate::backends;
use crate::cli::print;
use crate::page::{PagePort, Server};

#[derive(clap::Subcommand)]
pub(super) enum PageCommand {
    /// Serve a live page of all instances on 127.0.0.1, and print its URL
    ///
    /// It shows usage, traffic, logs and changes, and can allow, revoke, extend, stop and pull.
    /// The URL holds a token for this run, and whoever has that can do the same.
    #[command(verbatim_doc_comment)]
    Ui {
        /// One of the ports that no app is given, from 61700 to 61799 [default: the first free one]
        #[arg(long, value_name = "N")]
        port: Option<PagePort>,
    },
}

impl PageCommand {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let Self::Ui { port } = self;
        host::lock::never_share_with_children();
        let server = Server::bind(backends::connect().await?, port).await?;
        let stop = stop_requested()?;
        print::out(server.url())?;
        print::note(
            "Open this URL, and keep it to yourself. Ctrl-C ends the page, and no instance.",
        );
        let serving = async {
            let unfinished = server.serve_until(stop).await;
            if !unfinished.is_empty() {
                print::note("Finishing what the page began. Ctrl-C again cuts that short.");
            }
            tokio::select! {
                () = unfinished.wait() => Ok(ExitCode::SUCCESS),
                _ = stop_requested()? => Ok(ExitCode::FAILURE),
            }
        };
        LocalSet::new().run_until(serving).await
    }
}
