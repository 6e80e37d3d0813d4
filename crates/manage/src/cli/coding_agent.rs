//! `agent` and `attach`.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::builder::BoolishValueParser;
use config::preset::Preset;
use config::settings::{AgentRequest, Flags, PortNumber, StartRequest};
use model::spec::{InstanceName, Span};
use report::{Hint, text};
use session::Session;
use session_protocol::{Exit, Parting};

use super::console::attached::{self, Left};
use super::{lifecycle, print};
use crate::backends;
use crate::coding_agent::{self, Assignment, Found};
use crate::instance::Instance;

/// How long a detached agent is watched, to catch one that fails at once.
const SETTLE: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
#[expect(clippy::large_enum_variant, reason = "there is one value in the whole program")]
pub(super) enum CodingAgentCommand {
    /// Put a coding agent to work on a copy of this repository
    ///
    /// Its key comes from the environment or .env, and stays outside. Run again, this returns to the
    /// folder's instance and conversation. Settings come from flags and ~/.config/paddock/agent.yaml,
    /// and never from the repository. Ctrl-\ detaches, and `pull` brings its commits.
    #[command(verbatim_doc_comment)]
    Agent(AgentArguments),
    /// Return to an agent's screen; without a terminal, print its output until it exits
    Attach {
        /// The instance
        name: InstanceName,
    },
}

#[derive(clap::Args)]
pub(super) struct AgentArguments {
    /// claude, codex, aider, custom, or a preset of your own
    preset: InstanceName,
    /// The instance [default: one for this preset and repository]
    #[arg(long)]
    name: Option<InstanceName>,
    /// Leave it at work, and print the instance's name
    #[arg(short, long)]
    detach: bool,
    /// Begin a new conversation
    #[arg(long)]
    new: bool,
    /// Copy in your own instructions and settings for it, without their logins
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    bring: Option<bool>,
    /// Install its newest release first
    #[arg(long)]
    update: bool,
    /// How long it may run [default: 8h]
    #[arg(long, value_name = "TIME")]
    ttl: Option<Span>,
    /// The port on 127.0.0.1 that leads to the `port` of its settings
    #[arg(long, value_name = "N")]
    port: Option<PortNumber>,
    /// Forget the file, the flags, `allow` and `revoke` of earlier runs, and keep the data
    #[arg(long)]
    reset: bool,
    /// Print the preset, to copy into ~/.config/paddock/agents
    #[arg(long)]
    show_preset: bool,
    /// The agent's own arguments, or for `custom` the command
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<String>,
    #[command(flatten)]
    flags: Flags,
}

impl CodingAgentCommand {
    pub(super) async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Agent(arguments) if arguments.show_preset => {
                let preset = Preset::find(&arguments.preset)?;
                print::out(text::printable_lines(preset.text.trim_end()))
                    .map(|()| ExitCode::SUCCESS)
            }
            Self::Agent(arguments) => arguments.run().await,
            Self::Attach { name } => {
                let instance = Instance::find(&backends::connect().await?, &name).await?;
                attach(&instance, &instance.session(None).await?).await
            }
        }
    }
}

impl AgentArguments {
    async fn run(self) -> Result<ExitCode> {
        let Self { preset, detach, bring: brings, update, ttl, reset, flags, .. } = self;
        let repository = match &flags.workspace {
            Some(folder) => workspace::check(folder)?,
            None => coding_agent::repository(Path::new("."))?,
        };
        let name =
            self.name.map_or_else(|| coding_agent::default_name(&preset, &repository), Ok)?;
        let agent = Some(AgentRequest { preset, repository, brings, update });
        let port = self.port.map(|port| port.0);
        let request = StartRequest { flags, ttl, port, reset, agent, ..StartRequest::default() };
        let assignment = Assignment { arguments: self.arguments, resumes: !self.new };
        let backend = backends::connect().await?;
        let interrupted = lifecycle::interrupted();
        let (instance, found) =
            coding_agent::bring_up(&backend, &name, &request, assignment, interrupted).await?;
        match found {
            Found::AtWork(session) if !detach => attach(&instance, &session).await,
            Found::Ready(session, command) if !detach => {
                if attached::has_terminal() {
                    print::note(format!("Ctrl-\\ leaves {name} at work."));
                }
                report(&name, &session, attached::begin(&session, &instance, command).await).await
            }
            Found::AtWork(session) => leave(&name, &session).await,
            Found::Ready(session, command) => {
                session.begin_detached(attached::on_a_terminal(command)).await?;
                tokio::time::sleep(SETTLE).await;
                leave(&name, &session).await
            }
        }
    }
}

async fn leave(name: &InstanceName, session: &Session) -> Result<ExitCode> {
    print::out(name.as_str())?;
    let exit = session.status().await?.job.and_then(|job| job.exit);
    report(name, session, Ok(exit.map_or(Left::Detached, |it| Left::Parted(Parting::Ended(it)))))
        .await
}

async fn attach(instance: &Instance, session: &Session) -> Result<ExitCode> {
    let name = &instance.name;
    let Some(job) = session.status().await?.job else {
        return Err(anyhow!("no agent has been begun in {name} since it started").hint(format!(
            "`manage agent` begins one; `manage exec {name} -it -- sh` is a shell"
        )));
    };
    let left = match job.exit {
        Some(exit) => Ok(Left::Parted(Parting::Ended(exit))),
        None => attached::resume(session, instance, job.has_terminal).await,
    };
    report(name, session, left).await
}

async fn report(name: &InstanceName, session: &Session, left: Result<Left>) -> Result<ExitCode> {
    let left = left.hint(format!(
        "its work is kept: `manage pull {name}` brings it, and `manage agent` goes on with it"
    ))?;
    let time = text::duration(attached::seconds_left(session).await?);
    let (why, code) = match left {
        Left::Parted(Parting::Ended(Exit { code, out_of_memory, .. })) => {
            if out_of_memory {
                print::note("error: the sandbox ran out of memory; give it more with --memory");
            }
            print::note(format!(
                "The agent exited with {code}, and {name} stays for {time}.\n\
                 `manage pull {name}` brings its work, and `manage logs {name}` shows its output."
            ));
            return Ok(code.into());
        }
        Left::Detached => ("", 0),
        Left::Signalled(signal) => ("", 128 + signal),
        Left::Parted(Parting::Replaced) => ("Another terminal has attached. ", 1),
        Left::Parted(Parting::Stalled) => ("This terminal had stopped reading. ", 1),
    };
    print::note(format!(
        "{why}{name} is at work, and ends in {time} unless you `manage extend` it.\n\
         `manage attach {name}` returns to it, and `manage pull {name}` brings its work."
    ));
    Ok(code.into())
}
