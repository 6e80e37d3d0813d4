//! Reaches the files of a service that does not run.

use anyhow::Result;
use model::plan::NestedMount;
use model::record::Record;
use model::spec::{MountPath, ServiceName};
use session::Session;
use session_protocol::Release;
use wire::Secret;

use crate::compose::{Container, Mount};
use crate::instance::{Instance, choose_service};
use crate::runtime;
use super::oneoff::attach_supervisor;

const LIFETIME_SECONDS: u64 = 24 * 3600;

impl Instance {
    /// A session for file operations. If the service does not run, it leads to a supervisor on the
    /// service's volumes, in our own image, so none of the app's code runs.
    pub(crate) async fn data_session(&self, service: Option<&ServiceName>) -> Result<Session> {
        Ok(self.data_session_with_gaps(service).await?.0)
    }

    /// The same, with the paths of the volumes that it lacks, since a link lies on the way to them.
    pub(crate) async fn data_session_with_gaps(
        &self,
        service: Option<&ServiceName>,
    ) -> Result<(Session, Vec<MountPath>)> {
        if self.app(service).is_ok_and(|app| app.running) {
            return Ok((self.session(service).await?, Vec::new()));
        }
        let Record { layouts, launch, .. } = self.record().await?;
        let names: Vec<_> = layouts.keys().map(ServiceName::as_str).collect();
        let service = choose_service(&self.name, &names, service)?.parse()?;
        let layout = &layouts[&service];
        let volumes =
            layout.volumes.iter().map(|(path, part)| (path.clone(), self.name.resource(part)));
        let exists = |name: &String| self.volumes.iter().any(|volume| volume.name == *name);
        let volumes: Vec<(MountPath, String)> = volumes.filter(|(_, name)| exists(name)).collect();
        let mounts: Vec<_> = volumes.iter().map(|(path, name)| (path, name.as_str())).collect();
        let nested = NestedMount::among(&mounts, &[]);
        let unsafe_paths = super::nested::behind_links(&self.engine, &self.name, &nested).await?;

        let image = runtime::Image::Helper.ensure(&self.engine).await?;
        let until = (self.engine.now().await? + LIFETIME_SECONDS).to_string();
        let mut container =
            Container::helper(&self.name, "files", &image, &["init", "--until", &until]);
        container.user = layout.owner.to_string();
        let (gaps, safe): (Vec<_>, Vec<_>) = volumes
            .iter()
            .partition(|(path, _)| unsafe_paths.iter().any(|bad| path.is_within(bad)));
        let mounts = safe.iter().map(|(path, name)| Mount::volume(name, path.as_str()));
        container.volumes = mounts.map(Mount::without_copy).collect();
        let session = attach_supervisor(&self.engine, container).await?;
        let home =
            launch.as_ref().and_then(|it| it.plan.service(&service)?.env.get("HOME")?.literal());
        let env =
            [("HOME".to_owned(), Secret::new(home.unwrap_or(MountPath::data_dir().as_str())))]
                .into();
        // With no command this runs nothing, and only says where paths start.
        session
            .release(Release { cwd: layout.working_dir.clone(), env, ..Release::default() })
            .await?;
        Ok((session, gaps.into_iter().map(|(path, _)| path.clone()).collect()))
    }
}
