//! The steps that a launch has only under gVisor.

use std::sync::Once;

use anyhow::{Context, Result};
use backend::{Channels, Duplex};
use model::plan::Plan;
use model::spec::ServiceName;
use report::events;
use session::Session;
use tokio::io;

use crate::engine::Engine;
use crate::labels;
use crate::own_images::OwnImage;

/// Readies a container that runs, and returns a session with it.
pub(super) async fn open(engine: &Engine, plan: &Plan, app: &ServiceName) -> Result<Session> {
    let session = engine.open_session(&plan.name, app.as_str());
    let (session, ports) = tokio::join!(session, open_low_ports(engine, plan, app));
    let session = session.and_then(|session| ports.map(|()| session))?;
    warn_if_old(&session).await;
    Ok(session)
}

/// A one-off's session, and the stream that it lives on. gVisor lets the app open PID 1's stdin, so
/// nothing is sent there. A relay's streams belong to another user.
pub(super) async fn relayed_session(
    engine: &Engine,
    plan: &Plan,
    app: &ServiceName,
    Duplex { mut reader, writer }: Duplex,
) -> Result<(Session, Duplex)> {
    let drained = tokio::spawn(async move { io::copy(&mut reader, &mut io::sink()).await });
    match open(engine, plan, app).await {
        Ok(session) => Ok((session, Duplex { reader: Box::pin(io::empty()), writer })),
        // A supervisor that refuses its container says why.
        Err(error) if drained.is_finished() => {
            Err(drained.await?.map_or_else(Into::into, |_| error))
        }
        Err(error) => Err(error),
    }
}

/// gVisor ignores a container's sysctls, and so would keep the app from ports below 1024.
async fn open_low_ports(engine: &Engine, plan: &Plan, app: &ServiceName) -> Result<()> {
    let helpers = OwnImage::Helper.helpers(engine, &plan.name).await?;
    let mut helper = helpers.low_ports(&plan.name.resource(app));
    helper.labels.extend(labels::of_plan(plan, &[]));
    engine.run_to_end(&helper).await.with_context(|| format!("cannot let {app} use every port"))
}

/// It gives no version inside, but Debian 12's lacks this file and Debian 13's has it.
async fn warn_if_old(session: &Session) {
    static WARNING: Once = Once::new();
    if session.read("/proc/self/limits", &mut io::sink()).await.is_err() && !session.is_closed() {
        WARNING.call_once(|| {
            events::warn(
                "this gVisor is old: `ls` and `stat` fail in current images, and Ctrl-C and Ctrl-D in a terminal; one from mid-2024 has neither fault",
            );
        });
    }
}
