//! `egress` as part of an instance: it keeps the state and the deadline, and serves nobody until
//! `manage` has provisioned it.

mod borrowing;
pub mod control;
mod host_changes;
mod listeners;
mod store;

use std::collections::BTreeSet;
use std::env;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use egress_intercept::{Interceptor, Keyring};
use egress_policy::{Allowlist, Hostname, Rule};
use tokio::sync::Mutex;
use wire::Secret;
use wire::audit::AUDIT_FILE;
use wire::egress::{ControlRequest, Description, Ending, Provision};
use wire::layout::{CONTROL_DIR, FORWARD_DIR, STATE_DIR};

pub use self::borrowing::Borrower;
use self::listeners::Listeners;
use self::store::Store;
use crate::audit::{Announcer, Audit, AuditTail};
use crate::deadline::{Alarm, DeadlineFile};
use crate::dial::Avoiding;
use crate::forward::Tokens;
use crate::upstream::Upstream;
use crate::{
    Dial, Direct, Ended, Hosts, Proxy, ProxyLimits, Questions, Resolver, Server, lock, unix_time,
};

/// `root` is `/` in a container. With a `borrower`, it serves on the app's sockets and no others.
pub async fn run(
    root: &Path,
    until: u64,
    borrower: Option<Borrower>,
    audit: Arc<Audit>,
    stop: impl Future<Output = ()>,
) -> Result<Ended> {
    let store = Store::new(root);
    let (deadline, alarm) = (store.open_deadline(until)?, Alarm::new()?);
    if deadline.has_passed() {
        store.write_ending(Ending { expired: true, at: deadline.get() })?;
        return Ok(Ended::Expired);
    }
    store.clear_ending()?;

    let instance = Arc::new(Egress {
        store,
        deadline,
        alarm,
        borrower,
        hosts: Arc::default(),
        interceptor: Arc::default(),
        questions: Arc::default(),
        upstream_credentials: Arc::default(),
        tokens: Tokens::default(),
        audit,
        server: Mutex::default(),
        served_ports: OnceLock::new(),
    });
    let listener = control::listen(root).context("cannot open the control socket")?;

    let stopped = tokio::select! {
        () = instance.deadline.passed(&instance.alarm) => false,
        () = stop => !instance.deadline.has_passed(),
        never = control::serve(listener, &instance) => match never {},
    };
    // Written first, as the drain may be cut short by KILL.
    let written =
        instance.store.write_ending(Ending { expired: !stopped, at: unix_time().as_secs() });
    if stopped && let Some(server) = &mut *instance.server.lock().await {
        tokio::select! {
            () = server.drain() => {}
            () = instance.deadline.passed(&instance.alarm) => {}
        }
    }
    // The exit code says the same, so a full disk must not change it.
    written.ok();
    Ok(if stopped { Ended::Stopped } else { Ended::Expired })
}

struct Egress {
    store: Store,
    deadline: DeadlineFile,
    alarm: Alarm,
    borrower: Option<Borrower>,
    hosts: Arc<Hosts>,
    interceptor: Arc<Interceptor>,
    questions: Arc<Questions>,
    upstream_credentials: Arc<std::sync::Mutex<Option<Secret>>>,
    tokens: Tokens,
    audit: Arc<Audit>,
    /// `None` until provisioned. Its lock also makes requests take turns.
    server: Mutex<Option<Server>>,
    served_ports: OnceLock<BTreeSet<u16>>,
}

impl Egress {
    async fn handle(
        &self,
        request: ControlRequest,
        announcer: &Announcer,
        tail: &mut AuditTail,
    ) -> Result<Description> {
        let (mut server, mut audit) = (self.server.lock().await, None);
        match request {
            ControlRequest::Provision(provision) => self.provision(*provision, &mut server).await?,
            ControlRequest::Describe => {}
            ControlRequest::Audit => {
                let part = tail.next(&self.store.path(AUDIT_FILE));
                audit = Some(part.context("cannot read the audit")?);
            }
            ControlRequest::Expect { probes } => announcer.expect(probes),
            ControlRequest::Allow { hosts } => self.allow(parse(&hosts)?).await?,
            ControlRequest::Revoke { hosts } => self.revoke(parse(&hosts)?).await?,
            ControlRequest::Extend { seconds, tokens } => {
                let deadline = self.deadline.get().saturating_add(seconds);
                self.tokens.renew(&tokens, deadline, || self.deadline.extend(seconds))?;
            }
        }
        let seen = self.audit.seen();
        let rules = self.interceptor.rules().into_iter();
        let rules =
            rules.map(|(host, all)| (host.to_string(), all.iter().map(Rule::to_string).collect()));
        Ok(Description {
            provisioned: server.is_some(),
            deadline: self.deadline.get(),
            hosts: self.hosts.list().iter().map(Hostname::to_string).collect(),
            host_changes: self.store.read_changes().ok().map(|changes| changes.to_string()),
            record: self.store.read_record()?,
            denied: seen.denied.into(),
            reached: seen.reached.into_iter().collect(),
            served_ports: self.served_ports.get().cloned().unwrap_or_default(),
            rules: rules.collect(),
            asks: self.questions.is_on(),
            waiting: self.questions.waiting(),
            audit,
        })
    }

    /// Whatever can be refused comes before whatever takes effect.
    async fn provision(&self, mut provision: Provision, server: &mut Option<Server>) -> Result<()> {
        let is_first = server.is_none();
        ensure!(is_first || provision.one_off_until.is_none(), "the app has its deadline already");
        // A host may have been allowed or revoked since `manage` made the list.
        let changes = self.store.read_changes()?;
        let hosts = changes.over(parse(&provision.hosts)?.iter());
        let unserved = match server {
            Some(_) => None,
            None => {
                let lent = self.borrower.as_ref().map(Borrower::take).transpose()?;
                Some((Listeners::bind(&provision, lent)?, self.proxy(&provision)?))
            }
        };
        let keyring = match &provision.interception {
            Some(interception) => Keyring::new(
                interception,
                &self.store.path(STATE_DIR),
                &self.store.path(CONTROL_DIR),
                &mut provision.published_files,
            )?,
            None => Keyring::default(),
        };
        if let Some(deadline) = provision.one_off_until {
            self.deadline.replace(deadline, &self.alarm)?;
            self.store.stop_syncing();
        }
        self.tokens
            .renew(&provision.tokens, 0, || self.store.publish(&provision.published_files))?;
        self.store.write_changes(&changes)?;
        self.store.show_hosts(&hosts)?;
        // With nothing in between, so that no host is ever listed without its rules.
        let newly_ruled = self.interceptor.install(keyring);
        self.hosts.replace_and_interrupt(hosts, &newly_ruled).await;
        self.questions.configure(provision.ask, changes.revoked().cloned().collect());
        self.questions.release(&self.hosts.list());
        self.store.write_record(&provision.record)?;
        *lock(&self.upstream_credentials) = provision.upstream_proxy.and_then(|it| it.credentials);
        if let Some((listeners, proxy)) = unserved {
            self.served_ports.get_or_init(|| listeners.served_ports());
            *server = Some(listeners.serve(&proxy, &self.store.path(FORWARD_DIR), &self.tokens));
        }
        Ok(())
    }

    fn proxy(&self, provision: &Provision) -> Result<Arc<Proxy>> {
        let limits = ProxyLimits::default();
        let resolver = Arc::new(Resolver::system(&provision.dns, limits.dns)?);
        let mut dialler: Box<dyn Dial> = match &provision.upstream_proxy {
            Some(upstream) => Box::new(Upstream {
                host: upstream.host.clone(),
                port: upstream.port,
                credentials: Arc::clone(&self.upstream_credentials),
                resolver: Arc::clone(&resolver),
            }),
            None => Box::new(Direct),
        };
        if let Some(api_server) =
            env::var("KUBERNETES_SERVICE_HOST").ok().and_then(|it| it.parse().ok())
        {
            dialler = Box::new(Avoiding(api_server, dialler));
        }
        Ok(Arc::new(Proxy {
            hosts: Arc::clone(&self.hosts),
            resolver,
            dialler,
            interceptor: Arc::clone(&self.interceptor),
            questions: Arc::clone(&self.questions),
            audit: Arc::clone(&self.audit),
            limits,
        }))
    }
}

fn parse(hosts: &[String]) -> Result<Allowlist> {
    Ok(hosts.iter().map(|host| host.parse::<Hostname>()).collect::<Result<_, _>>()?)
}
