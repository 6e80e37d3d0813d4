//! The other end of the Python package: serves all of a program's sandboxes over stdin and stdout.
//!
//! Each call runs in a task of its own. One that opens a sandbox or a pool lasts as long as that
//! does: it replies when that is ready, its number stands for it in later calls, and cancelling it
//! closes it.

mod feed;
mod managing;
mod messages;
mod opening;
mod served;
mod tools;

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use config::Environment;
use config::settings::Grants;
use futures_util::stream::try_unfold;
use futures_util::{FutureExt, StreamExt};
use host::signals;
use model::spec::InstanceName;
use serde::Deserialize;
use tokio::io::{AsyncRead, BufReader};
use tokio::task::{JoinSet, LocalSet};
use tokio_util::sync::CancellationToken;

use self::managing::ManagingCall;
use self::messages::{Caller, Outbox, Reply, Request};
use self::opening::{Opened, Opening, Settings};
use self::served::Served;
use self::tools::ToolCall;
use crate::agent::{Pool, SandboxSource};

pub(crate) const PROTOCOL: u32 = 2;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum OpeningCall {
    Open(Opening),
    Pool { size: usize, settings: Settings },
    Take(Grants),
    Fork { name: InstanceName, settings: Settings },
}

impl OpeningCall {
    const NAMES: [&str; 4] = ["open", "pool", "take", "fork"];
}

/// What is open, by the number of the call that opened it.
#[derive(Default)]
struct Bridge {
    sandboxes: RefCell<HashMap<u64, Rc<Served>>>,
    pools: RefCell<HashMap<u64, (Arc<Pool>, Environment)>>,
}

/// Ends when stdin does, after every call has been cancelled and every sandbox closed.
pub(crate) async fn serve() -> Result<()> {
    host::process::raise_descriptor_limit();
    host::lock::never_share_with_children();
    let (input, output) = rmcp::transport::stdio_pipes();
    let (outbox, writer) = Outbox::new(output);
    let tasks = LocalSet::new();
    tokio::join!(tasks.run_until(serve_calls(input, outbox)), writer).0
}

async fn serve_calls(input: impl AsyncRead + Unpin, outbox: Outbox) -> Result<()> {
    let (bridge, ending) = (Rc::new(Bridge::default()), signals::on_termination()?);
    let mut requests = std::pin::pin!(try_unfold(BufReader::new(input), async |mut input| {
        anyhow::Ok(Request::read(&mut input).await?.map(|request| (request, input)))
    }));
    let (mut calls, mut cancellers) = (JoinSet::new(), HashMap::<u64, CancellationToken>::new());
    let outcome = loop {
        let request = tokio::select! {
            Some(Ok(id)) = calls.join_next() => {
                cancellers.remove(&id);
                continue;
            }
            () = ending.cancelled() => break Ok(()),
            request = requests.next() => match request {
                Some(Ok(request)) => request,
                Some(Err(error)) => break Err(error),
                None => break Ok(()),
            },
        };
        let id = request.id;
        if request.operation == "cancel" {
            cancellers.get(&id).inspect(|it| it.cancel());
            continue;
        }
        let (bridge, caller) = (bridge.clone(), outbox.caller(id, ending.child_token()));
        cancellers.insert(id, caller.cancel.clone());
        calls.spawn_local(async move {
            // A fault in one call must not leave it unanswered, or end the other sandboxes.
            let reply = AssertUnwindSafe(bridge.perform(request, &caller)).catch_unwind().await;
            caller.reply(reply.unwrap_or_else(|_| Err(anyhow!("manage failed at this call"))));
            id
        });
    };
    ending.cancel();
    calls.join_all().await;
    outcome
}

impl Bridge {
    async fn perform(&self, request: Request, caller: &Caller) -> Result<Reply> {
        let operation = request.operation.as_str();
        if OpeningCall::NAMES.contains(&operation) {
            return Box::pin(self.open(request.call()?, request.on, caller)).await;
        }
        let served = self.sandbox(request.on)?;
        if ManagingCall::NAMES.contains(&operation) {
            let call: ManagingCall = request.call()?;
            served.attend(caller, Box::pin(call.perform(&served))).await
        } else {
            let call: ToolCall = request.call()?;
            served.attend(caller, call.perform(&served, &request.data, caller)).await
        }
    }

    async fn open(&self, call: OpeningCall, on: Option<u64>, caller: &Caller) -> Result<Reply> {
        let opened = match call {
            OpeningCall::Open(opening) => opening.open(&caller.cancel).await,
            OpeningCall::Fork { name, settings } => {
                opening::fork(&self.sandbox(on)?.place, name, settings, &caller.cancel).await
            }
            OpeningCall::Take(grants) => {
                let pool = on.and_then(|number| self.pools.borrow().get(&number).cloned());
                let (pool, environment) = pool.context("the pool is closed")?;
                let environment = grants.over(&environment);
                let source = async { SandboxSource::pooled(pool, &grants) };
                Opened::from_source(source, environment, &caller.cancel).await
            }
            OpeningCall::Pool { size, settings } => return self.pool(size, settings, caller).await,
        };
        let served = Rc::new(Served::new(opened?));
        self.sandboxes.borrow_mut().insert(caller.id, served.clone());
        caller.tell(Reply::of(&served.place)?);
        served.stay_open(&caller.cancel).await;
        self.sandboxes.borrow_mut().remove(&caller.id);
        served.close().await
    }

    async fn pool(&self, size: usize, settings: Settings, caller: &Caller) -> Result<Reply> {
        let (pool, environment) = opening::pool(size, settings, &caller.cancel).await?;
        let serve = async {
            pool.fill(&caller.cancel).await?;
            self.pools.borrow_mut().insert(caller.id, (pool.clone(), environment.clone()));
            caller.tell(Reply::default());
            pool.keep_full(&caller.cancel).await;
            Ok(Reply::default())
        };
        let served = environment.scope(serve).await;
        self.pools.borrow_mut().remove(&caller.id);
        pool.empty().await;
        served
    }

    fn sandbox(&self, number: Option<u64>) -> Result<Rc<Served>> {
        let found = number.and_then(|number| self.sandboxes.borrow().get(&number).cloned());
        found.context(served::CLOSED)
    }
}
