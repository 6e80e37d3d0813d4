//! The short-lived pods that do a job for an instance. Each ends by itself once nobody uses it, and only
//! a [sealed](Cluster::open_sealed) one runs any code of an app's image.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use backend::{Duplex, VOLUMES_DIR};
use model::Owner;
use model::plan::{NAME_FILES, VolumeMount};
use model::spec::InstanceName;
use serde_json::Value;
use session::Session;
use wire::layout::SUPERVISOR;

use crate::api::{Command, name_of};
use crate::disposable::Disposable;
use crate::pod::{self, App, DATA, Draft, Resources, Sealed};
use crate::{Cluster, api};

const IDLE: Duration = Duration::from_secs(30);
const HELPER: &str = "helper";
const PROCESSES: u64 = 256;
/// `fork` works on two instances, and `gc` on all.
const MAX_KEPT: usize = 2;

/// A supervisor on an instance's volumes.
pub(crate) struct SealedHelper<'a> {
    pub(crate) job: &'a str,
    pub(crate) image: &'a str,
    pub(crate) user: Owner,
    pub(crate) resources: Resources,
    pub(crate) volumes: &'a [VolumeMount],
    pub(crate) lifetime: Duration,
}

impl Cluster {
    pub(crate) async fn access_pod(&self, instance: &InstanceName) -> Result<Arc<Disposable>> {
        let _turn = self.access.starting.lock().await;
        let known = self.access.pods().remove(instance);
        if self.access.pods().len() >= MAX_KEPT {
            // Those that a program still runs in stay until it ends.
            let _others = std::mem::take(&mut *self.access.pods());
        }
        let mut kept = None;
        if let Some((known, _)) = known.filter(|(_, used)| used.elapsed() < IDLE / 2) {
            // Another command may have tidied it away.
            let now = self.api.get(api::Kind::Pods, name_of(&known.pod)).await?;
            kept = now.is_some_and(|now| pod::is_running(&now, HELPER)).then_some(known);
        }
        let access = match kept {
            Some(kept) => kept,
            None => {
                let idler = idler(&self.parts_for(instance).await?, Owner::ROOT, Resources::MEDIUM);
                let mut idler =
                    pod::with_capabilities(idler, &["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"]);
                pod::mount(&mut idler, (DATA, ""), VOLUMES_DIR, true);
                let mut draft = self.on_the_claim(instance, "volumes").await?;
                draft.add("containers", idler);
                Arc::new(self.start_disposable(draft).await.context("cannot reach its volumes")?)
            }
        };
        self.access.pods().insert(instance.clone(), (access.clone(), Instant::now()));
        Ok(access)
    }

    /// In a pod whose one container is an [`idler`]. The pod stays for as long as the output is read.
    pub(crate) async fn run_in(&self, helper: &Arc<Disposable>, argv: &[&str]) -> Result<Duplex> {
        let command = Command { pod: name_of(&helper.pod), container: HELPER, argv };
        Ok(helper.kept_by(self.api.exec(command).await?))
    }

    /// The pod ends with the session.
    pub(crate) async fn open_sealed(
        &self,
        instance: &InstanceName,
        helper: SealedHelper<'_>,
    ) -> Result<Session> {
        let until = self.api.now().await? + helper.lifetime.as_secs();
        let mut sealed = Sealed::new(
            self.on_the_claim(instance, helper.job).await?,
            &self.parts_for(instance).await?,
            until,
        );
        sealed.add_app(App {
            service: HELPER,
            container: HELPER,
            image: helper.image,
            user: helper.user,
            resources: helper.resources,
            processes: PROCESSES,
            // It has no neighbour that could take its place.
            secrets: Default::default(),
            is_owned: true,
            volumes: helper.volumes,
            ways: pod::ways(helper.volumes, &*NAME_FILES),
            tmpfs: BTreeMap::new(),
        });
        let pod = Arc::new(self.start_disposable(sealed.finish()).await?);
        self.relay(name_of(&pod.pod), HELPER, Some(pod.clone())).await
    }

    /// A pod with the instance's claim, on the node that has that mounted.
    pub(crate) async fn on_the_claim(&self, instance: &InstanceName, job: &str) -> Result<Draft> {
        let mut draft = Draft::new(instance, Some(job));
        draft.add_claim(instance);
        let pods = self.pods_of(instance).await?;
        let has_the_claim = |pod: &&Value| {
            !pod::has_ended(pod) && pod["spec"]["volumes"].to_string().contains("claimName")
        };
        if let Some(node) =
            pods.iter().filter(has_the_claim).map(pod::node_of).find(|node| !node.is_empty())
        {
            draft.keep_to(node);
        }
        Ok(draft)
    }

    /// Our own image. A command that names no registry uses the one that the instance was started from.
    pub(crate) async fn parts_for(&self, instance: &InstanceName) -> Result<String> {
        if !self.registry.is_named()
            && let Some(claim) = self.claim(instance).await?
        {
            self.registry
                .adopt(api::text_of(&claim["metadata"]["annotations"][crate::marks::REGISTRY]))?;
        }
        self.registry.parts().await
    }
}

/// A container that only waits for programs to be run in it.
pub(crate) fn idler(image: &str, user: Owner, resources: Resources) -> Value {
    pod::container(
        HELPER,
        image,
        user,
        resources,
        &[SUPERVISOR, "idle", &IDLE.as_secs().to_string()],
    )
}
