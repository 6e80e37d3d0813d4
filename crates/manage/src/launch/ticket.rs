//! Keeps the engine from starting, unasked by us, a container that needs [`super::nested`]'s check.
//!
//! Such a container binds a ticket onto a file of its image. The ticket is a file only while we
//! start it. At all other times it is a folder, which cannot be mounted on a file.

use anyhow::Result;
use model::Owner;
use model::plan::{Plan, Service, TICKET, VolumeKind};
use tarball::Archive;

use crate::engine::{Engine, Holder};

/// Lets `start` start the containers of the `checked` services. No app may be released meanwhile.
pub(super) async fn admit<T>(
    engine: &Engine,
    plan: &Plan,
    checked: &[Service],
    start: impl Future<Output = Result<T>>,
) -> Result<T> {
    let all = volumes(plan, &plan.services);
    if all.is_empty() {
        return start.await;
    }
    let (mut valid, mut voided) = (Archive::new()?, Archive::new()?);
    for volume in volumes(plan, checked) {
        valid.file(format!("{volume}/{TICKET}"), Owner::ROOT, 0o444, b"")?;
    }
    void_all(&mut voided, plan)?;
    Holder::with(engine, &plan.name, &all, |holder| async move {
        engine.upload(&holder.container, Holder::ROOT, valid.into_stream()?).await?;
        let started = start.await;
        engine.upload(&holder.container, Holder::ROOT, voided.into_stream()?).await?;
        started
    })
    .await
}

/// `archive` is for a holder's root.
pub(super) fn void_all(archive: &mut Archive, plan: &Plan) -> Result<()> {
    let mut tickets = volumes(plan, &plan.services).into_iter().map(|it| format!("{it}/{TICKET}"));
    tickets.try_for_each(|ticket| archive.folder(ticket, Owner::ROOT, 0o555))
}

fn volumes(plan: &Plan, services: &[Service]) -> Vec<String> {
    let guarded = services.iter().filter(|service| service.has_nested_mounts());
    guarded.map(|service| VolumeKind::Files.one_of(&plan.name, &service.name)).collect()
}
