//! `start`, `stop`, `extend` and `rm`.

use std::process::ExitCode;

use anyhow::{Error, Result, anyhow, bail};
use backend::SharedBackend;
use config::settings::{Flags, PortNumber, StartRequest};
use config::stack::ConsentNeeded;
use futures_util::FutureExt;
use model::record::FlagValue;
use model::spec::{InstanceName, Span};
use report::{Hint, error, text};

use crate::cli::print;
use crate::instance::{self, Instance};
use crate::status::Summary;
use crate::{backends, launch};

#[derive(clap::Subcommand)]
#[expect(clippy::large_enum_variant, reason = "there is one value in the whole program")]
pub(super) enum LifecycleCommand {
    /// Start an instance, and print its URL once the app answers
    ///
    /// Settings come from flags, then the environment, then .env, then sandbox.yaml.
    /// If none names an app, this runs the folder's Compose file, or its Dockerfile, or the demo.
    /// An instance that exists reads its own files again, from any folder, and remembers its flags.
    /// On a running instance, this repairs whatever is down.
    #[command(verbatim_doc_comment)]
    Start(StartArguments),
    /// Stop an instance, and keep its data
    Stop {
        /// The instance
        name: InstanceName,
    },
    /// Move a running instance's deadline further off
    Extend {
        /// The instance
        name: InstanceName,
        /// The time to add, such as 30m
        by: Span,
    },
    /// Stop an instance, and delete its data for good
    Rm {
        /// The instance
        name: InstanceName,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub(super) struct StartArguments {
    /// Lower-case letters, digits and hyphens
    name: InstanceName,
    /// How long it may run [default: 1h]
    #[arg(long, value_name = "TIME")]
    ttl: Option<Span>,
    /// The port on 127.0.0.1 that leads to the app [default: 15173, or the next free one]
    #[arg(long, value_name = "N")]
    port: Option<PortNumber>,
    /// How long to wait for the app to answer [default: 60s, and no limit on a stack's depends_on]
    #[arg(long, value_name = "TIME")]
    wait: Option<Span>,
    /// Read none of the folder's files: sandbox.yaml, .env, its Compose file or its Dockerfile
    #[arg(long, conflicts_with = "file")]
    no_config: bool,
    /// Forget the file, the flags, `allow` and `revoke` of earlier starts, and keep the data
    #[arg(long)]
    reset: bool,
    /// Print the instance as `ls --json` does, in place of its URL
    #[arg(long)]
    json: bool,
    /// The app's command [default: the image's own]
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
    #[command(flatten)]
    flags: Flags,
}

impl LifecycleCommand {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let backend = backends::connect().await?;
        match self {
            Self::Start(arguments) => start(&backend, arguments).await,
            Self::Stop { name } => stop(&backend, &name).await,
            Self::Extend { name, by } => extend(&backend, &name, by).await,
            Self::Rm { name, yes } => remove(&backend, &name, yes).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn start(backend: &SharedBackend, arguments: StartArguments) -> Result<()> {
    let StartArguments { name, ttl, port, wait, no_config, reset, json, command, flags } =
        arguments;
    let port = port.map(|port| port.0);
    let mut request =
        StartRequest { flags, ttl, port, command, no_config, reset, ..StartRequest::default() };
    let instance = loop {
        match launch::start(backend, &name, &request, wait, interrupted()).await {
            Ok(instance) => break instance,
            Err(error) => request.answers.extend(ask(error)?),
        }
    };
    let summary = Summary::of(&instance, backend.now().await?);
    print::note(match summary.seconds_left {
        Some(left) => format!(
            "{name} runs for {}. `manage verify {name}` checks its isolation.",
            text::duration(left)
        ),
        None => format!("{name} has already finished; `manage logs {name}` shows its output"),
    });
    if summary.needs_forward {
        print::note(format!("`manage forward {name}` serves its ports on this machine."));
    }
    if json { print::json(&summary) } else { summary.urls.iter().try_for_each(print::out) }
}

pub(super) async fn interrupted() -> Error {
    match host::signals::stop_requested() {
        Ok(signalled) => signalled.map(|_| anyhow!("interrupted")).await,
        Err(error) => error.into(),
    }
}

/// Gives the error back, unless it is a question that somebody at a terminal answers with yes.
fn ask(error: Error) -> Result<Vec<FlagValue>> {
    let question = error::find::<ConsentNeeded>(&error).filter(|_| print::has_a_reader());
    let Some(question) = question else { return Err(error) };
    print::note(format!("To run as under Compose, {question}"));
    match print::confirm("Give it these values, each only where it names them?")? {
        Some(true) => Ok(question.answer.clone()),
        _ => Err(anyhow!("nothing was started")
            .hint("`--env NAME=VALUE` overrules a value, but is stored and reaches every service")),
    }
}

async fn stop(backend: &SharedBackend, name: &InstanceName) -> Result<()> {
    print::note(instance::stop(backend, name).await?.words(name));
    Ok(())
}

async fn extend(backend: &SharedBackend, name: &InstanceName, by: Span) -> Result<()> {
    let (left, record) = instance::extend(backend, name, by).await?;
    for token in record.iter().flat_map(|record| record.spec.tokens()) {
        print::note(format!(
            "{} is renewed wherever its forward carries it unencrypted",
            token.env
        ));
    }
    print::note(format!("{name} now runs for {}", text::duration(left)));
    Ok(())
}

async fn remove(backend: &SharedBackend, name: &InstanceName, yes: bool) -> Result<()> {
    if !yes {
        Instance::find(backend, name).await?;
        match print::confirm(&format!("Delete {name} and all of its data?"))? {
            Some(true) => {}
            Some(false) => bail!("nothing was deleted"),
            None => {
                return Err(anyhow!("this deletes the data of {name} for good")
                    .hint("add --yes to go ahead"));
            }
        }
    }
    instance::delete(backend, name).await?;
    print::note(format!("{name} and its data are deleted"));
    Ok(())
}
