//! The back end itself.

use std::sync::Arc;

use anyhow::Result;
use backend::{Builder, Programs};

use crate::access::AccessPods;
use crate::api::Api;
use crate::lease::HeldLeases;
use crate::registry::Registry;

/// What the user chose. The kubeconfig has the rest.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Target {
    pub context: Option<String>,
    pub namespace: Option<String>,
    /// `[http://]HOST[/PATH]`.
    pub registry: Option<String>,
}

#[derive(Clone)]
pub struct Cluster {
    pub(crate) api: Arc<Api>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) leases: Arc<HeldLeases>,
    pub(crate) access: Arc<AccessPods>,
}

impl Cluster {
    /// It asks the cluster nothing yet.
    pub async fn connect(
        target: &Target,
        programs: Programs,
        builder: Box<dyn Builder>,
    ) -> Result<Self> {
        Ok(Self {
            api: Api::shared(target.context.as_deref(), target.namespace.as_deref()).await?,
            registry: Arc::new(Registry::new(target.registry.as_deref(), programs, builder)?),
            leases: Arc::default(),
            access: Arc::default(),
        })
    }
}
