//! The `FROM scratch` images that hold our own programs.

use anyhow::{Context, Result};
use backend::{Locks, VOLUMES_DIR};
use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;
use model::Owner;
use model::spec::InstanceName;
use tarball::Archive;
use wire::layout::{CONTROL_DIR, EGRESS_PROXY, FORWARD_DIR, PROGRAMS_DIR, STATE_DIR};
use wire::lending::NAME_FILES;

use crate::containers::helpers::Helpers;
use crate::engine::Engine;
use crate::engine::errors::found;
use crate::labels;

pub(crate) const ARCHITECTURE: &str = std::env::consts::ARCH;

#[derive(Debug, Clone, Copy)]
pub(crate) enum OwnImage {
    Egress,
    /// The supervisor and the probe: for most helpers.
    Helper,
    Demo,
}

impl OwnImage {
    /// Loads the image into the engine unless it is there, and returns its tag.
    pub(crate) async fn ensure(self, engine: &Engine) -> Result<String> {
        let tag = format!("{}:{}", self.repository(), engine.programs.hash);
        let is_there =
            async || anyhow::Ok(found(engine.docker.inspect_image(&tag).await)?.is_some());
        if !is_there().await? {
            let _lock = engine.lock(&tag).await?;
            if !is_there().await? {
                self.load(engine).await.with_context(|| format!("cannot load {tag}"))?;
            }
        }
        Ok(tag)
    }

    /// The helpers that run this image.
    pub(crate) async fn helpers(self, engine: &Engine, instance: &InstanceName) -> Result<Helpers> {
        Ok(Helpers { instance: instance.clone(), image: self.ensure(engine).await? })
    }

    fn repository(self) -> &'static str {
        match self {
            Self::Egress => "paddock-egress",
            Self::Helper => "paddock-helper",
            Self::Demo => "paddock-demo",
        }
    }

    async fn load(self, engine: &Engine) -> Result<()> {
        let programs = &engine.programs;
        let mut changes = vec![format!("LABEL {}={}", labels::PROGRAMS, programs.hash)];
        let mut root = Archive::new()?;
        match self {
            Self::Egress => {
                root.file(EGRESS_PROXY, Owner::ROOT, 0o755, &(programs.egress_proxy)())?;
                root.folder(PROGRAMS_DIR, Owner::ROOT, 0o755)?;
                // An empty volume takes the owner of the folder that it is mounted on.
                for (folder, mode) in
                    [(STATE_DIR, 0o700), (CONTROL_DIR, 0o755), (FORWARD_DIR, 0o700)]
                {
                    root.folder(folder, Owner::PADDOCK, mode)?;
                }
                for (file, _) in NAME_FILES {
                    root.file(format!("{CONTROL_DIR}/{file}"), Owner::PADDOCK, 0o644, b"")?;
                }
                changes.push(format!(r#"ENTRYPOINT ["{EGRESS_PROXY}"]"#));
            }
            Self::Helper => {
                layer::add_supervisor(&mut root, programs)?;
                root.folder(VOLUMES_DIR, Owner::ROOT, 0o755)?;
            }
            Self::Demo => {
                root.file("/demo", Owner::ROOT, 0o755, &(programs.demo)())?;
                changes.extend([r#"CMD ["/demo"]"#, "EXPOSE 5173"].map(String::from));
            }
        }
        let options = CreateImageOptions {
            from_src: Some("-".to_owned()),
            repo: Some(self.repository().to_owned()),
            tag: Some(programs.hash.to_owned()),
            changes,
            ..CreateImageOptions::default()
        };
        let body = bollard::body_try_stream(root.into_stream()?);
        let replies = engine.docker.create_image(Some(options), Some(body), None);
        Ok(replies.try_for_each(async |_| Ok(())).await?)
    }
}
