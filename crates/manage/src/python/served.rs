//! One open sandbox, with the calls that are under way in it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::pin::pin;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use config::Environment;
use report::{error, events};
use tokio::sync::RwLock;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::feed::Feed;
use super::messages::{Caller, Reply};
use super::opening::Opened;
use crate::agent::{AgentSandbox, HEAD_START, Place, SandboxSource, warn_if_left};
use crate::instance;
use crate::ports::Ports;

pub(super) const CLOSED: &str = "the sandbox is closed";

pub(super) struct Served {
    pub(super) sandbox: AgentSandbox,
    pub(super) source: SandboxSource,
    pub(super) place: Place,
    pub(super) ports: Ports,
    environment: Environment,
    pub(super) is_temporary: bool,
    /// By the number of the call that writes to each.
    feeds: RefCell<HashMap<u64, Rc<Feed>>>,
    closing: CancellationToken,
    /// Each call holds this for reading, so that the end can wait for their changes.
    busy: RwLock<()>,
}

impl Served {
    pub(super) fn new(
        Opened { sandbox, source, place, environment, is_temporary }: Opened,
    ) -> Self {
        Self {
            ports: Ports::new(sandbox.tools.session().clone()),
            sandbox,
            source,
            place,
            environment,
            is_temporary,
            feeds: RefCell::default(),
            closing: CancellationToken::new(),
            busy: RwLock::new(()),
        }
    }

    /// Runs a call, which closing the sandbox cancels and waits for.
    pub(super) async fn attend(
        &self,
        caller: &Caller,
        work: impl Future<Output = Result<Reply>>,
    ) -> Result<Reply> {
        let _busy = self.busy.try_read().context(CLOSED)?;
        let mut work = pin!(self.environment.scope(work));
        if let Some(done) = self.closing.run_until_cancelled(&mut work).await {
            return done;
        }
        caller.cancel.cancel();
        work.await.map_err(|error| anyhow!("{CLOSED}: {}", error::describe(&error)))
    }

    pub(super) async fn stay_open(&self, cancel: &CancellationToken) {
        if cancel.run_until_cancelled(sleep(HEAD_START)).await.is_some()
            && let Err(error) = self.sandbox.mark_deadline().await
        {
            events::warn(format!("`manage ls` cannot show a sandbox's deadline: {error:#}"));
        }
        cancel.cancelled().await;
    }

    pub(super) async fn close(&self) -> Result<Reply> {
        self.closing.cancel();
        self.ports.close();
        let _idle = self.busy.write().await;
        self.environment.scope(self.sandbox.apply_last_changes()).await;
        self.sandbox.close().await;
        if self.is_temporary {
            warn_if_left(instance::discard(&self.place.backend, &self.place.name).await);
        }
        let not_arrived = self.source.ensure_all_arrived().err();
        // A program that was killed, or that never calls `close`, reads no reply.
        not_arrived.iter().map(error::describe).for_each(events::warn);
        Ok(Reply { not_arrived, ..Reply::default() })
    }

    pub(super) fn add_feed(&self, writer: &Caller, feed: Feed) -> Rc<Feed> {
        self.feeds.borrow_mut().entry(writer.id).insert_entry(feed.into()).get().clone()
    }

    pub(super) fn feed(&self, writer: u64) -> Result<Rc<Feed>> {
        self.feeds.borrow().get(&writer).cloned().context("the process did not start")
    }

    pub(super) fn forget_feed(&self, writer: u64) {
        self.feeds.borrow_mut().remove(&writer).inspect(|feed| feed.abandon());
    }
}
