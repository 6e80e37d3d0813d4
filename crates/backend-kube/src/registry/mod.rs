//! The one repository that the user names. Every tag in it is a hash of what it was made from.

mod files;
mod prepare;
mod source;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result, ensure};
use backend::{Builder, Programs};
use model::Owner;
use model::plan::ImageLayout;
use model::spec::InstanceName;
use oci::{Blob, Image, Reference, Repository};
use report::{Hint, Step};
use serde_json::{Map, Value, json};
use tarball::Archive;
use tokio::sync::OnceCell;
use wire::layout::EGRESS_PROXY;
use wire::pod::CLOSED_DIR;

use crate::marks;

pub(crate) struct Registry {
    /// As the user wrote it, and what that names.
    named: OnceLock<(String, Repository)>,
    programs: Programs,
    builder: Box<dyn Builder>,
    parts: OnceCell<String>,
    /// By prepared image, of those that this command has met.
    layouts: Mutex<BTreeMap<String, ImageLayout>>,
    /// Annotations for claims that may not exist yet.
    builds: Mutex<BTreeMap<InstanceName, Map<String, Value>>>,
}

impl Registry {
    pub(crate) fn new(
        name: Option<&str>,
        programs: Programs,
        builder: Box<dyn Builder>,
    ) -> Result<Self> {
        let (named, parts, layouts, builds) = Default::default();
        let registry = Self { named, programs, builder, parts, layouts, builds };
        registry.adopt(name.unwrap_or_default()).map(|()| registry)
    }

    pub(crate) fn is_named(&self) -> bool {
        self.named.get().is_some()
    }

    /// The first name that is not empty holds.
    pub(crate) fn adopt(&self, name: &str) -> Result<()> {
        if !name.is_empty() && !self.is_named() {
            let repository = repository(name).hint(
                "--registry takes HOST or HOST/PATH, such as registry.example.com/team/paddock",
            )?;
            self.named.get_or_init(|| (name.to_owned(), repository));
        }
        Ok(())
    }

    /// For a claim, so that later commands need not name it.
    pub(crate) fn annotation(&self) -> Map<String, Value> {
        self.named
            .get()
            .map(|(name, _)| (marks::REGISTRY.to_owned(), json!(name)))
            .into_iter()
            .collect()
    }

    /// The same, with what was just built for the instance.
    pub(crate) fn builds_of(&self, instance: &InstanceName) -> Map<String, Value> {
        let built = lock(&self.builds).get(instance).cloned().unwrap_or_default();
        built.into_iter().chain(self.annotation()).collect()
    }

    /// The image of the supervisor, the probe and `egress`, by its digest.
    pub(crate) async fn parts(&self) -> Result<String> {
        let find = async || {
            let image = self.own_image("parts", json!({}), |root| {
                layer::add_supervisor(root, &self.programs)?;
                root.folder(CLOSED_DIR, Owner::ROOT, 0o700)?;
                root.file(EGRESS_PROXY, Owner::ROOT, 0o755, &(self.programs.egress_proxy)())
            });
            self.name_of(&image.await?)
        };
        self.parts.get_or_try_init(find).await.cloned()
    }

    /// Whether it is one of this repository's, by its digest. An imported record may name anything.
    pub(crate) fn has_prepared(&self, image: &str) -> bool {
        self.digest_of(image).is_some()
    }

    fn digest_of(&self, image: &str) -> Option<String> {
        let reference: Reference = image.parse().ok().filter(|_| image.contains('@'))?;
        reference.is_beside(&self.repository().ok()?.name).then_some(reference.version)
    }

    fn repository(&self) -> Result<&Repository> {
        let named = self
            .named
            .get()
            .context("the cluster's nodes need a registry to pull Paddock's images from");
        Ok(&named.hint("name one that you can push to, with --registry or SANDBOX_REGISTRY")?.1)
    }

    fn name_of(&self, image: &Image) -> Result<String> {
        Ok(self.repository()?.name.at(&image.digest).to_string())
    }

    /// A `FROM scratch` image, which is pushed unless it is there.
    async fn own_image(
        &self,
        kind: &str,
        settings: Value,
        fill: impl FnOnce(&mut Archive) -> Result<()>,
    ) -> Result<Image> {
        let (repository, tag) = (self.repository()?, format!("{kind}-{}", self.programs.hash));
        let pushed = async {
            if let Some(image) = Image::find(repository, &tag).await? {
                return Ok(image);
            }
            let (_step, mut root) =
                (Step::begin(format!("Pushing {}", repository.name.at(&tag))), Archive::new()?);
            fill(&mut root)?;
            let (layer, diff_id) = Blob::layer(root.into_file()?)?;
            repository.upload(&layer, None).await?;
            let mut config = Image::bare_config(&[diff_id]);
            config["config"] = settings;
            Image::push(
                repository,
                &tag,
                config.to_string().as_bytes(),
                vec![layer.descriptor],
                BTreeMap::new(),
            )
            .await
        };
        pushed.await.context("cannot put Paddock's programs in the registry")
    }

    fn layouts(&self) -> MutexGuard<'_, BTreeMap<String, ImageLayout>> {
        lock(&self.layouts)
    }

    pub(crate) fn note_build(&self, instance: &InstanceName, key: String, digest: &str) {
        lock(&self.builds).entry(instance.clone()).or_default().insert(key, digest.into());
    }
}

fn repository(name: &str) -> Result<Repository> {
    let place =
        name.trim_start_matches("https://").trim_start_matches("http://").trim_end_matches('/');
    let whole = if place.contains('/') { place.to_owned() } else { format!("{place}/paddock") };
    let reference: Reference = whole.parse()?;
    // Docker would take any other first word for an account on its Hub, and the images would go there.
    ensure!(
        whole.to_ascii_lowercase().starts_with(&reference.registry),
        "{name:?} does not begin with a registry's host"
    );
    ensure!(whole.ends_with(&reference.repository), "{name:?} has a tag");
    Ok(Repository::new(reference, name.starts_with("http://")))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_is_a_host_with_or_without_a_path() {
        for (written, path) in [("r.example.com", "paddock"), ("https://r.example.com/a/b/", "a/b")]
        {
            assert_eq!(
                repository(written).unwrap().name.to_string(),
                format!("r.example.com/{path}:latest")
            );
        }
        for written in ["team", "team/paddock", "r.example.com/a:1", "r.example.com/a b"] {
            assert!(repository(written).is_err(), "{written}");
        }
    }
}
