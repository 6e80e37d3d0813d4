//! Tells `egress` of each probe just before it is made, so that the audit holds only the app's doings.

use backend::ControlChannel;
use model::plan::{Launch, PlannedService};
use tokio::sync::{Mutex, OnceCell};
use wire::audit::{Reason, Subject};
use wire::egress::{ControlRequest, Probe};

use crate::instance::Instance;

/// What it has announced and `egress` has not seen is forgotten when it is dropped.
pub(super) struct Announcer<'a> {
    instance: &'a Instance,
    launch: &'a Launch,
    control: OnceCell<Mutex<Option<ControlChannel>>>,
}

impl<'a> Announcer<'a> {
    pub(super) fn new(instance: &'a Instance, launch: &'a Launch) -> Self {
        Self { instance, launch, control: OnceCell::new() }
    }

    /// If `egress` does not listen, the probes are refused and recorded like any other attempt.
    pub(super) async fn expect(&self, probes: Vec<Probe>) {
        let open = async || Mutex::new(self.instance.control().await.ok());
        let mut control = self.control.get_or_init(open).await.lock().await;
        if let Some(channel) = &mut *control
            && channel.ask(&ControlRequest::Expect { probes }).await.is_err()
        {
            *control = None;
        }
    }

    /// For connections from `service`. One without a way out is turned away by its address.
    pub(super) async fn expect_refused(&self, service: &PlannedService, subjects: Vec<Subject>) {
        let addresses =
            self.launch.placement.subnets_of(service).map(|it| it.service_address(service));
        let offline =
            Vec::from_iter(addresses.map(|it| Subject::new(it.to_string(), 0, Reason::Offline)));
        let probe =
            |subject| Probe::Denial(if service.offline { offline.clone() } else { vec![subject] });
        self.expect(subjects.into_iter().map(probe).collect()).await;
    }
}
