//! What the cluster can enforce, and what it must have.

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use backend::Platform;
use model::Owner;
use model::plan::{Purpose, Wiring};
use model::spec::{InstanceName, Spec};
use report::Hint;
use wire::disk::Disk;

use crate::api::{Kind, text_of};
use crate::pod::{DATA, Draft, Sealed};
use crate::{Cluster, claim, limits, rights};

/// It has scheduling gates, and an `exec` whose stdin can be closed.
const OLDEST_MINOR: u32 = 30;

#[async_trait]
impl Platform for Cluster {
    async fn describe(&self) -> Result<String> {
        let version = self.api.version().await?;
        let version = report::text::printable(text_of(&version["gitVersion"]));
        Ok(format!("Kubernetes {version} at {}, namespace {}", self.api.server, self.api.namespace))
    }

    fn wiring(&self) -> Wiring {
        Wiring::Pod
    }

    async fn requirements(&self) -> Vec<(&'static str, Result<String>)> {
        let (rights, admission, storage, registry) = tokio::join!(
            rights::check(&self.api),
            self.admits_a_seal(),
            self.has_storage(),
            self.registry.parts()
        );
        let registry = registry.map(|parts| format!("it has Paddock's programs, as {parts}"));
        vec![
            ("rights", rights),
            ("namespace", admission),
            ("storage", storage),
            ("registry", registry),
        ]
    }

    /// The rest shows only in the pod itself, which is judged before anything in it is released.
    async fn require_protections(&self, _: Purpose) -> Result<()> {
        let version = self.api.version().await?;
        let minor = text_of(&version["minor"]).trim_end_matches('+').parse::<u32>();
        ensure!(
            minor.context("the API server gave no version")? >= OLDEST_MINOR,
            "this needs Kubernetes 1.{OLDEST_MINOR} or later"
        );
        Ok(())
    }

    fn require_host_folders(&self) -> Result<()> {
        Err(limits::no_host_folders())
    }

    async fn fit(&self, spec: Spec) -> Result<Spec> {
        limits::refuse_spec(&spec).map(|()| spec)
    }

    async fn now(&self) -> Result<u64> {
        self.api.now().await
    }

    async fn disk(&self) -> Result<Option<Disk>> {
        Ok(None)
    }

    async fn disk_at_hand(&self) -> Option<Disk> {
        None
    }
}

impl Cluster {
    async fn admits_a_seal(&self) -> Result<String> {
        let mut sealed = Sealed::new(
            Draft::new(&nobody()?, None),
            &self.registry.parts().await.unwrap_or("paddock".into()),
            0,
        );
        sealed.draft.add_scratch(DATA, None);
        let draft = sealed.finish();
        draft.judge(&self.api.create(Kind::Pods, draft.0.clone(), true).await?)?;
        Ok(format!(
            "it admits a seal and a door as uid {}, and changes neither",
            Owner::PADDOCK.uid
        ))
    }

    async fn has_storage(&self) -> Result<String> {
        let room = Spec::instance(Vec::new()).limits.disk.bytes();
        let claim =
            self.api.create(Kind::Claims, claim::described(&nobody()?, room)?, true).await?;
        match claim["spec"]["storageClassName"].as_str() {
            Some(class) => Ok(format!("claims get the class {}", report::text::printable(class))),
            None => Err(anyhow!("the cluster has no default storage class")
                .hint("mark one with storageclass.kubernetes.io/is-default-class")),
        }
    }
}

fn nobody() -> Result<InstanceName> {
    format!("doctor-{}", host::random::suffix()).parse()
}
