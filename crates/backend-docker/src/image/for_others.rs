//! Builds images for a back end that has no builder of its own.

use std::fs::File;
use std::io::{Seek, Write};

use anyhow::{Context, Result};
use async_trait::async_trait;
use backend::{Builder, ImageOptions, Programs};
use futures_util::TryStreamExt;
use model::spec::{Image, InstanceName, Service, Spec};
use tokio::sync::OnceCell;

use crate::engine::Engine;

/// The engine that `docker` would use. It is not asked for anything until an image is.
pub struct LocalBuilder {
    programs: Programs,
    engine: OnceCell<Engine>,
}

impl LocalBuilder {
    pub fn new(programs: Programs) -> Self {
        Self { programs, engine: OnceCell::new() }
    }

    async fn engine(&self) -> Result<&Engine> {
        let connected = self.engine.get_or_try_init(|| Engine::connect(self.programs)).await;
        connected.context("this image must be built, and only Docker can do that")
    }
}

#[async_trait]
impl Builder for LocalBuilder {
    fn toolbox_name(&self) -> String {
        super::build::toolbox_name()
    }

    async fn build(
        &self,
        instance: &InstanceName,
        spec: &Spec,
        service: &Service,
        options: &ImageOptions,
    ) -> Result<String> {
        // As a one-off's, it cannot displace the image of an instance of that name on the engine.
        let options = ImageOptions { one_off: true, rebuild: true, ..options.clone() };
        let engine = self.engine().await?;
        if let Image::Named(name) = &service.image {
            super::obtain(engine, name.as_str(), !service.is_never_pulled).await?;
        }
        let _lock = super::lock_build(engine, service, &options).await?;
        Ok(super::source(engine, instance, spec, service, &options).await?.id)
    }

    async fn save(&self, image: &str) -> Result<File> {
        let (docker, mut file) = (self.engine().await?.bulk(), tempfile::tempfile()?);
        let mut chunks = std::pin::pin!(docker.export_image(image));
        while let Some(chunk) = chunks.try_next().await.context("the engine cannot export it")? {
            file.write_all(&chunk)?;
        }
        file.rewind()?;
        Ok(file)
    }
}
