//! The programs that run inside containers, and the `FROM scratch` images that hold them.

use anyhow::{Context, Result};
use bollard::query_parameters::CreateImageOptions;
use embedded::Program;
use futures_util::TryStreamExt;
use wire::layout::{
    CONTROL_DIR, EGRESS_PROXY, FORWARD_DIR, PROBE, RUNTIME_DIR, STATE_DIR, SUPERVISOR,
};

use crate::engine::{Engine, Holder, found, labels};
use crate::lock::Lock;
use crate::owner::Owner;
use crate::tarball::Archive;

/// Changes whenever one of the programs does.
pub(crate) const HASH: &str = embedded::HASH;
pub(crate) const ARCHITECTURE: &str = std::env::consts::ARCH;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Image {
    Egress,
    /// The supervisor and the probe: for the seal, canaries and holders.
    Helper,
    Demo,
}

impl Image {
    /// Loads the image into the engine unless it is there, and returns its tag.
    pub(crate) async fn ensure(self, engine: &Engine) -> Result<String> {
        let tag = format!("{}:{HASH}", self.repository());
        let is_there =
            async || anyhow::Ok(found(engine.docker.inspect_image(&tag).await)?.is_some());
        if !is_there().await? {
            let _lock = Lock::acquire(engine, &tag).await?;
            if !is_there().await? {
                self.load(engine).await.with_context(|| format!("cannot load {tag}"))?;
            }
        }
        Ok(tag)
    }

    fn repository(self) -> &'static str {
        match self {
            Self::Egress => "paddock-egress",
            Self::Helper => "paddock-helper",
            Self::Demo => "paddock-demo",
        }
    }

    async fn load(self, engine: &Engine) -> Result<()> {
        let mut changes = vec![format!("LABEL {}={HASH}", labels::RUNTIME)];
        let mut root = Archive::new()?;
        match self {
            Self::Egress => {
                let [proxy] = embedded::programs([Program::EgressProxy]);
                root.file(EGRESS_PROXY, Owner::ROOT, 0o755, &proxy)?;
                root.folder(RUNTIME_DIR, Owner::ROOT, 0o755)?;
                // An empty volume takes the owner of the folder that it is mounted on.
                for (folder, mode) in
                    [(STATE_DIR, 0o700), (CONTROL_DIR, 0o755), (FORWARD_DIR, 0o700)]
                {
                    root.folder(folder, Owner::PADDOCK, mode)?;
                }
                changes.push(format!(r#"ENTRYPOINT ["{EGRESS_PROXY}"]"#));
            }
            Self::Helper => {
                add_supervisor(&mut root)?;
                root.folder(Holder::ROOT, Owner::ROOT, 0o755)?;
            }
            Self::Demo => {
                let [demo] = embedded::programs([Program::Demo]);
                root.file("/demo", Owner::ROOT, 0o755, &demo)?;
                changes.extend([r#"CMD ["/demo"]"#, "EXPOSE 5173"].map(String::from));
            }
        }
        let options = CreateImageOptions {
            from_src: Some("-".to_owned()),
            repo: Some(self.repository().to_owned()),
            tag: Some(HASH.to_owned()),
            changes,
            ..CreateImageOptions::default()
        };
        let body = bollard::body_try_stream(root.into_stream()?);
        let replies = engine.docker.create_image(Some(options), Some(body), None);
        Ok(replies.try_for_each(async |_| Ok(())).await?)
    }
}

/// Adds the folder that every app container gets.
pub(crate) fn add_supervisor(archive: &mut Archive) -> Result<()> {
    let [supervisor, probe] = embedded::programs([Program::Supervisor, Program::Probe]);
    archive.folder(RUNTIME_DIR, Owner::ROOT, 0o755)?;
    archive.file(SUPERVISOR, Owner::ROOT, 0o755, &supervisor)?;
    archive.file(PROBE, Owner::ROOT, 0o755, &probe)
}
