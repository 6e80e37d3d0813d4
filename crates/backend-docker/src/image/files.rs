//! Looks at an image's files through a container that is never started. None of its code runs.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use layer::{ImageFiles, PathKind, SurveyRequest};
use model::Owner;
use tarball::Archive;
use tokio::io::AsyncReadExt;
use wire::survey::Survey;

use crate::containers::helpers::Helpers;
use crate::engine::{Engine, Lifetime};

pub(super) struct ContainerFiles<'a> {
    pub(super) engine: &'a Engine,
    /// They run the image.
    pub(super) helpers: &'a Helpers,
    pub(super) container: &'a str,
}

#[async_trait]
impl ImageFiles for ContainerFiles<'_> {
    async fn stat(&self, path: &Path) -> Result<Option<PathKind>> {
        self.engine.stat(self.container, &path.to_string_lossy()).await
    }

    async fn save(&self, path: &Path, most: u64) -> Result<Option<File>> {
        self.engine.save(self.container, &path.to_string_lossy(), most).await
    }

    /// Runs our own program in a second container. The engine could only send all the files' content.
    async fn survey(&self, request: SurveyRequest<'_>) -> Result<Survey> {
        let helper = self.helpers.survey(request.user, request.for_root, request.volumes);
        let engine = self.engine;
        let container = engine.create(&helper, Lifetime::WhileAttached).await?;
        let surveyed = async {
            let (mut programs, mut answer) = (Archive::new()?, Vec::new());
            layer::add_supervisor(&mut programs, &engine.programs)?;
            // The runtime opens these, and would wait on a pipe for good.
            for name in ["passwd", "group"] {
                programs.file(request.etc.join(name), Owner::ROOT, 0o644, b"")?;
            }
            engine.upload(&container, "/", programs.into_stream()?).await?;
            let mut stream = engine.start_attached(&container, true).await?;
            stream.reader.read_to_end(&mut answer).await?;
            Ok(serde_json::from_slice(&answer)?)
        };
        engine.then_remove(&container, surveyed.await).await
    }
}
