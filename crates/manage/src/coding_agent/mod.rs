//! `manage agent`: an instance for a repository, in which a preset's agent runs as the job.

mod home;
mod place;

use anyhow::{Context, Error, Result, anyhow};
use backend::SharedBackend;
use config::preset::Preset;
use config::settings::{MergedSettings, StartRequest};
use model::record::Record;
use model::spec::{InstanceName, Span};
use report::{Hint, error, events};
use session::Session;
use session_protocol::{Exec, Status};
use wire::Secret;

pub(crate) use self::place::{default_name, repository};
use crate::instance::{self, Instance};
use crate::{backends, launch};

pub(crate) enum Found {
    /// The agent runs already.
    AtWork(Session),
    /// The instance runs, has the host's files, and waits for this command.
    Ready(Session, Exec),
}

pub(crate) struct Assignment {
    pub(crate) arguments: Vec<String>,
    /// Whether to go on with the last conversation.
    pub(crate) resumes: bool,
}

/// `request` names an agent.
pub(crate) async fn bring_up(
    backend: &SharedBackend,
    name: &InstanceName,
    request: &StartRequest,
    assignment: Assignment,
    interrupted: impl Future<Output = Error>,
) -> Result<(Instance, Found)> {
    let wanted = request.agent.as_ref().context("no agent is named")?;
    let preset = Preset::find(&wanted.preset)?;
    // A second command must not take the instance for idle before this one has begun its agent.
    let _turn = backend.lock(&name.resource("agent")).await?;
    let before = Instance::look_up(backend, name).await?;
    let record = before.stored().await?.map(|stored| stored.record);
    if let Some(record) = record.as_ref().filter(|_| !request.reset) {
        place::ensure_same_agent(name, record, &wanted.preset)?;
    }

    let mut is_kept = false;
    if let Some(((session, status), record)) = look_inside(&before).await.zip(record) {
        if status.job.is_some_and(|job| job.exit.is_none()) {
            if !assignment.arguments.is_empty() || !assignment.resumes {
                return Err(anyhow!("{name} is still at work, so nothing new was begun").hint(
                    format!(
                        "`manage attach {name}` shows it, and --name puts a second agent beside it"
                    ),
                ));
            }
            // This mends a proxy that is down, and takes a changed key. The agent goes on.
            if let Err(error) = launch::start(backend, name, request, None, interrupted).await {
                events::warn(error::describe(&error));
            }
            return Ok((before, Found::AtWork(session)));
        }
        // A new start brings new settings, files and time. But it would end a shell or a server
        // there, and forget a key that this shell cannot give again.
        let MergedSettings { spec, variables, .. } =
            MergedSettings::for_instance(request, Some(&record), backends::READ_COMPOSE).await?;
        let lacks_a_key = spec.outside_keys().any(|key| variables.get(key.as_str()).is_none());
        is_kept = !status.is_idle || lacks_a_key;
        if !is_kept {
            instance::stop(backend, name).await?;
        }
    }
    let instance = launch::start(backend, name, request, None, interrupted).await?;
    let (session, record) = tokio::try_join!(instance.session(None), instance.record())?;
    if is_kept {
        renew(backend, name, &record).await?;
    }
    home::furnish(&session, &record, &preset).await?;
    Ok((instance, Found::Ready(session, command(&wanted.preset, preset, assignment))))
}

async fn look_inside(instance: &Instance) -> Option<(Session, Status)> {
    let session = instance.session(None).await.ok()?;
    let status = session.status().await.ok()?;
    Some((session, status))
}

/// What a start would have done: a full ttl, and the host's changes.
async fn renew(backend: &SharedBackend, name: &InstanceName, record: &Record) -> Result<()> {
    let (instance, _lock) = Instance::lock(backend, name).await?;
    let wanted = backend.now().await? + record.spec.ttl.seconds();
    if let Some(short @ 1..) = wanted.checked_sub(instance.deadline().unwrap_or(wanted)) {
        instance.extend(Span::from_secs(short)).await?;
    }
    match instance.push(None).await {
        Ok(pushed) => {
            pushed.lines().into_iter().chain(pushed.files.whereabouts()).for_each(events::note)
        }
        Err(error) => events::warn(format!("your changes are not sent in, since {error:#}")),
    }
    Ok(())
}

fn command(name: &InstanceName, preset: Preset, assignment: Assignment) -> Exec {
    let shell = ["sh".to_owned(), "-ec".to_owned(), preset.run, name.to_string()];
    let resumes = Secret::new(if assignment.resumes { "1" } else { "" });
    Exec {
        argv: shell.into_iter().chain(assignment.arguments).collect(),
        env: [("PADDOCK_RESUME".to_owned(), resumes)].into(),
        ..Exec::default()
    }
}
