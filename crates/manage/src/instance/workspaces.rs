//! An instance's files and workspaces, whether or not it runs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use backend::ToolsRequest;
use model::record::{Layout, Record};
use model::spec::{MountPath, ServiceName};
use report::{Hint, events};
use session::Session;
use session_protocol::Release;
use wire::Secret;
use workspace::{Changes, InstanceWorkspace, LazySession, Pull, Pushed, SavedWorkspace};

use crate::instance::Instance;

/// A pull that has not been made yet.
pub(crate) struct OpenPull {
    pub(crate) pull: Pull,
    state_file: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
}

impl Instance {
    /// A session for file operations. If the service does not run, none of the app's code does
    /// either, and the session may lack the volumes at the paths that come with it.
    pub(crate) async fn files(
        &self,
        service: Option<&ServiceName>,
    ) -> Result<(Session, Vec<MountPath>)> {
        if self.is_running(service) {
            return Ok((self.session(service).await?, Vec::new()));
        }
        let record = self.record().await?;
        let service = self.recorded_service(&record, service)?;
        let layout = &record.layouts[&service];
        let volumes = self.existing_volumes(layout);
        let (session, gaps) = self.backend.open_files(&self.name, layout.owner, &volumes).await?;
        let home = record
            .launch
            .as_ref()
            .and_then(|it| it.plan.service(&service)?.env.get("HOME")?.literal());
        let env =
            [("HOME".to_owned(), Secret::new(home.unwrap_or(MountPath::data_dir().as_str())))]
                .into();
        // With no command this runs nothing, and only says where paths start.
        session
            .release(Release { cwd: layout.working_dir.clone(), env, ..Release::default() })
            .await?;
        Ok((session, gaps))
    }

    /// Copies the workspace into each service that is not yet released. `is_new` tells whether a
    /// volume was only just created.
    pub(crate) async fn fill_workspaces(
        &self,
        record: &Record,
        sessions: &BTreeMap<ServiceName, Session>,
        is_new: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let Some(folder) = &record.spec.workspace else { return Ok(()) };
        if !folder.exists() {
            events::warn(format!("{} is gone, so the workspace stays as it was", folder.display()));
            return Ok(());
        }
        let (now, folder) = (self.refresh().await?, workspace::check(folder)?);
        for (service, session) in sessions {
            if !session.status().await?.released {
                let workspace = now.workspace(record, service);
                let earlier = now.read_state(&workspace.state_file()).await?;
                let sessions = (session.clone(), now.git_session(record, service, Access::Write));
                let saved = workspace.fill(sessions, &folder, earlier.as_deref(), &is_new).await?;
                now.save_workspace(&workspace.state_file(), &saved).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn open_pull(
        &self,
        service: Option<&ServiceName>,
        paths: &[PathBuf],
    ) -> Result<OpenPull> {
        let record = self.record().await?;
        let service = self.recorded_service(&record, service)?;
        let workspace = self.workspace(&record, &service);
        let state_file = workspace.state_file();
        let saved = self.read_state(&state_file).await?;
        let git = self.git_session(&record, &service, Access::Read);
        let pull = workspace.pull(saved.as_deref(), paths, self.files(Some(&service)), git).await?;
        Ok(OpenPull { pull, state_file })
    }

    pub(crate) async fn apply_pull(
        &self,
        OpenPull { pull, state_file }: OpenPull,
        reviewed: Option<&str>,
    ) -> Result<Changes> {
        let (changes, saved) = pull.apply(reviewed).await?;
        self.save_workspace(&state_file, &saved).await.map(|()| changes)
    }

    pub(crate) async fn push(&self, service: Option<&ServiceName>) -> Result<Pushed> {
        let record = self.record().await?;
        let service = self.recorded_service(&record, service)?;
        let session = self.released_session(&service).await?;
        let session = session
            .with_context(|| format!("{} is not running", self.name))
            .hint(format!("`manage start {}` starts it, and sends the changes too", self.name))?;
        let workspace = self.workspace(&record, &service);
        let saved = self.read_state(&workspace.state_file()).await?;
        let git = LazySession::new(std::future::ready(Ok(session.clone())));
        let (pushed, saved) = workspace.push((session, git), saved.as_deref()).await?;
        self.save_workspace(&workspace.state_file(), &saved).await.map(|()| pushed)
    }

    /// A session in which the service's git can run: its own, or else a helper's on its image.
    fn git_session(&self, record: &Record, service: &ServiceName, access: Access) -> LazySession {
        let (this, record, service) = (self.clone(), record.clone(), service.clone());
        LazySession::new(async move {
            if let Some(session) = this.released_session(&service).await? {
                return Ok(session);
            }
            let opened = this.open_tools(&record, &service, access).await;
            opened.hint(format!("`manage start {}`, and try again", this.name))
        })
    }

    async fn open_tools(
        &self,
        record: &Record,
        service: &ServiceName,
        access: Access,
    ) -> Result<Session> {
        let planned = record.launch()?.plan.service(service).context("the service is gone")?;
        let (layout, read_only) = (&record.layouts[service], access == Access::Read);
        let volumes = &self.existing_volumes(layout);
        let runtime = record.launch()?.plan.runtime.as_ref();
        let request =
            ToolsRequest { image: &planned.image, user: layout.owner, volumes, read_only, runtime };
        let session = self.backend.open_tools(&self.name, request).await?;
        let variable =
            |name: &str| Some((name.to_owned(), Secret::new(planned.env.get(name)?.literal()?)));
        let env = ["HOME", "PATH"].into_iter().filter_map(variable).collect();
        session.release(Release { env, ..Release::default() }).await?;
        Ok(session)
    }

    async fn released_session(&self, service: &ServiceName) -> Result<Option<Session>> {
        if !self.is_running(Some(service)) {
            return Ok(None);
        }
        let session = self.session(Some(service)).await?;
        Ok(session.status().await?.released.then_some(session))
    }

    fn existing_volumes(&self, layout: &Layout) -> Vec<(MountPath, String)> {
        let volumes =
            layout.volumes.iter().map(|(path, part)| (path.clone(), self.name.resource(part)));
        volumes.filter(|(_, name)| self.volume(name).is_some()).collect()
    }

    fn workspace<'a>(
        &'a self,
        record: &'a Record,
        service: &'a ServiceName,
    ) -> InstanceWorkspace<'a> {
        let volumes = self.volumes.iter().map(|volume| &*volume.name).collect();
        InstanceWorkspace {
            instance: &self.name,
            record,
            service,
            volumes,
            is_running: self.is_running(Some(service)),
        }
    }

    async fn save_workspace(&self, file: &str, saved: &SavedWorkspace) -> Result<()> {
        let written = self.write_state(file, &serde_json::to_vec(saved)?).await;
        written.context("cannot store the workspace's baseline")
    }

    pub(crate) fn is_running(&self, service: Option<&ServiceName>) -> bool {
        self.app(service).is_ok_and(|app| app.running)
    }
}
