//! One instance of the built-in demo, driven through the seam alone.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use backend::{
    ImageOptions, Parts, PlacementRequest, Predecessor, Reservation, SharedBackend, Snapshot,
    Unreleased,
};
use model::plan::{Launch, Plan, Purpose};
use model::spec::{Image, InstanceName, Service, ServiceName, Spec};
use session::Session;
use session_protocol::Release;
use wire::egress::{ControlRequest, Provision};

pub(super) const APP: &str = "app";

pub(super) struct TestInstance<'a> {
    pub(super) backend: &'a SharedBackend,
    pub(super) name: InstanceName,
}

impl TestInstance<'_> {
    pub(super) async fn plan(&self, purpose: Purpose) -> Result<Plan> {
        let spec = Spec::instance(vec![Service::new(ServiceName::app(), Image::Demo)]);
        self.backend.require_protections(purpose).await?;
        let spec = self.backend.fit(spec).await?;
        let options =
            ImageOptions { one_off: purpose == Purpose::OneOff, ..ImageOptions::default() };
        let images = self.backend.prepare_images(&self.name, &spec, &options).await?;
        Plan::new(&self.name, purpose, &spec, &images)
    }

    /// For a launch that outlasts any case.
    pub(super) async fn request(&self) -> Result<PlacementRequest<'static>> {
        let deadline = self.backend.now().await? + 600;
        Ok(PlacementRequest {
            deadline,
            host_port: None,
            refused_ports: &[],
            is_server: false,
            has_upstream_proxy: false,
            predecessor: Predecessor::None,
        })
    }

    pub(super) async fn bring_up(
        &self,
        plan: &Plan,
        request: PlacementRequest<'_>,
    ) -> Result<(Launch, Unreleased)> {
        let Reservation { placement, locks: _locks, head_start } =
            self.backend.place(plan, request).await?;
        let launch = Launch { plan: plan.clone(), placement };
        let unreleased = self.backend.ensure(&launch, head_start, &|_| Ok(())).await?;
        Ok((launch, unreleased))
    }

    /// Provisions `egress` with the record `stored`, and releases the app with `argv`.
    pub(super) async fn start(&self, argv: &[&str]) -> Result<(Launch, Session)> {
        let (launch, mut unreleased) =
            self.bring_up(&self.plan(Purpose::Instance).await?, self.request().await?).await?;
        let uplink = launch.placement.uplink.context("there is no uplink")?;
        let provision = Provision {
            record: "stored".to_owned(),
            hosts: Vec::new(),
            internal: launch.placement.internal.values().map(|it| it.egress_address()).collect(),
            offline: Vec::new(),
            uplink: uplink.egress_address(),
            gateway: uplink.gateway(),
            ingress: Vec::new(),
            forwards: Vec::new(),
            tokens: BTreeMap::new(),
            transparent: false,
            ask: false,
            dns: Vec::new(),
            upstream_proxy: None,
            interception: None,
            published_files: BTreeMap::new(),
            one_off_until: None,
        };
        let control = unreleased.control.as_mut().context("there is no way to egress")?;
        control.ask(&ControlRequest::Provision(provision.into())).await?;
        let session = unreleased
            .sessions
            .remove(&ServiceName::app())
            .context("there is no way to the app")?;
        let argv = argv.iter().map(ToString::to_string).collect();
        // An app that ends at once may take its supervisor's answer along.
        let _answer =
            session.release(Release { argv, cwd: "/".to_owned(), ..Release::default() }).await;
        Ok((launch, session))
    }

    pub(super) async fn observe(&self) -> Result<Snapshot> {
        self.backend.observe(&self.name, Parts::All).await
    }

    pub(super) async fn state(&self) -> Result<backend::State> {
        Ok(self.observe().await?.state(self.backend.now().await?))
    }

    /// Whether `egress` is provisioned, and whether the app is released.
    pub(super) async fn is_at_work(&self) -> Result<(bool, bool)> {
        let egress =
            self.backend.open_control(&self.name).await?.ask(&ControlRequest::Describe).await?;
        let app = self.backend.open_session(&self.name, APP).await?.status().await?;
        Ok((egress.provisioned, app.released))
    }

    pub(super) async fn stop(&self) -> Result<()> {
        self.backend.halt(&self.observe().await?).await?;
        self.backend.tidy(&self.observe().await?).await
    }

    pub(super) async fn has_networks(&self) -> Result<bool> {
        Ok(self.backend.networks().await?.iter().any(|(owner, _)| *owner == self.name))
    }
}

pub(super) async fn read(session: &Session, path: &str) -> Result<String> {
    let mut content = Vec::new();
    session.read(path, &mut content).await?;
    Ok(String::from_utf8(content)?)
}
