//! The steps that a launch has only under gVisor.

use anyhow::{Context, Result};
use backend::{Channels, Duplex};
use model::plan::Plan;
use model::spec::ServiceName;
use session::Session;
use tokio::io;

use crate::engine::Engine;
use crate::labels;
use crate::own_images::OwnImage;

/// gVisor ignores a container's sysctls, and so would keep the app from ports below 1024.
pub(super) async fn open_low_ports(engine: &Engine, plan: &Plan, app: &ServiceName) -> Result<()> {
    let helpers = OwnImage::Helper.helpers(engine, &plan.name).await?;
    let mut helper = helpers.low_ports(&plan.name.resource(app));
    helper.labels.extend(labels::of_plan(plan, &[]));
    engine.run_to_end(&helper).await.with_context(|| format!("cannot let {app} use every port"))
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
    let (session, ports) = tokio::join!(
        engine.open_session(&plan.name, app.as_str()),
        open_low_ports(engine, plan, app)
    );
    match session {
        Ok(session) => ports.map(|()| (session, Duplex { reader: Box::pin(io::empty()), writer })),
        // A supervisor that refuses its container says why.
        Err(error) if drained.is_finished() => {
            Err(drained.await?.map_or_else(Into::into, |_| error))
        }
        Err(error) => Err(error),
    }
}
