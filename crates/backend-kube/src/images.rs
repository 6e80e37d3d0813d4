//! From the image that a user names to one that nodes can pull: its layers and ours, in the user's registry.

use anyhow::{Context, Result};
use async_trait::async_trait;
use backend::{ImageOptions, Images};
use layer::LayerSettings;
use model::plan::ImageFacts;
use model::spec::{InstanceName, MountPath, Spec};
use renewal::Listing;
use serde_json::Map;

use crate::api::Kind;
use crate::{Cluster, limits, locks, marks};

#[async_trait]
impl Images for Cluster {
    async fn prepare_images(
        &self,
        instance: &InstanceName,
        spec: &Spec,
        options: &ImageOptions,
    ) -> Result<Vec<ImageFacts>> {
        limits::refuse_spec(spec)?;
        let needs_the_claim = !options.one_off && (!options.rebuild || !self.registry.is_named());
        let claim =
            if needs_the_claim { self.claim(instance).await? } else { None }.unwrap_or_default();
        self.registry
            .adopt(crate::api::text_of(&claim["metadata"]["annotations"][marks::REGISTRY]))?;
        let (registry, mut sources, mut all) = (&self.registry, Vec::new(), Vec::new());
        // Here, pushing it does not count against the instance's time.
        registry.parts().await?;
        for service in &spec.services {
            let key = marks::key(marks::BUILT, service.name.as_str());
            let earlier =
                claim["metadata"]["annotations"][&key].as_str().filter(|_| !options.rebuild);
            let source = registry.source(instance, spec, service, options, earlier).await?;
            if source.is_the_instances_own && !options.one_off {
                registry.note_build(instance, key, &source.image.digest);
            }
            all.push(
                registry
                    .prepared(&source, &LayerSettings::new(spec, service, options.one_off))
                    .await?,
            );
            sources.push(source);
        }
        let drafts = Vec::from_iter(all.iter().map(|facts| facts.layout.clone()));
        for (index, facts) in all.iter_mut().enumerate() {
            if let Some(settings) = layer::settle(spec, options, &drafts, index) {
                *facts = registry.prepared(&sources[index], &settings).await?;
            }
            layer::tell_of_left_out(&spec.services[index].name, &facts.layout);
        }
        if !options.one_off {
            limits::refuse_shared_ports(spec, &all)?;
        }
        if spec.services.len() > 1 {
            report::events::note(
                "note: in a pod, each service reaches the others as localhost, whom a server may trust",
            );
        }
        Ok(all)
    }

    async fn list_image(
        &self,
        _: &InstanceName,
        image: &str,
        folder: &MountPath,
    ) -> Result<Option<Listing>> {
        self.registry.list(image, folder).await
    }

    /// Only volumes of the first release need them, and none of those was made here.
    async fn built_images(&self, _: &InstanceName) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn share_images(&self, from: &InstanceName, to: &InstanceName) -> Result<()> {
        let (from, to) = tokio::try_join!(self.claim(from), self.claim(to))?;
        let (from, to) = from.zip(to).context("a claim is gone")?;
        let built = marks::annotations_under(&from, marks::BUILT)
            .map(|(key, value)| (key.clone(), value.clone()));
        self.annotate(Kind::Claims, &to, Map::from_iter(built)).await
    }

    /// Their names went with the claim.
    async fn forget_images(&self, _: &InstanceName) -> Result<()> {
        Ok(())
    }

    /// Other namespaces may use any image of the registry, whose own rules must expire them. `gc` calls
    /// this last, so the leases that nobody has taken over are left-overs too.
    async fn remove_unused_images(&self) -> Result<Vec<String>> {
        locks::remove_abandoned(&self.api).await.map(|()| Vec::new())
    }
}
