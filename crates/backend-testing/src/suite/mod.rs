//! What every back end must do, whatever it runs on. It needs no image but the built-in demo.
//!
//! That a back end isolates is for `manage verify` and the lab's tests to show.

mod instance;

use std::io::{self, Read};
use std::slice;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use backend::{
    Lent, LogQuery, PlacementRequest, PortRefused, Predecessor, SharedBackend, State, ToolsRequest,
    VolumeInfo, volume_path,
};
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, TryStreamExt};
use host::random;
use model::Owner;
use model::plan::{EGRESS, PlannedService, PlannedVolume, Purpose, VolumeKind, Wiring};
use model::spec::{MountPath, ServiceName};
use tarball::Archive;
use tokio_util::sync::CancellationToken;
use wire::layout::{EXIT_EXPIRED, RECORD_FILE, SUPERVISOR};

use self::instance::{APP, TestInstance, read};

const PATIENCE: Duration = Duration::from_secs(120);
const NOTE: &str = "/home/agent/note";

type Case = for<'a> fn(&'a TestInstance<'a>, &'a dyn Fn(u64)) -> LocalBoxFuture<'a, Result<()>>;

macro_rules! cases {
    ($($case:ident),*) => {
        [$((stringify!($case), (|it, hurry| Box::pin($case(it, hurry))) as Case)),*]
    };
}

/// Runs each case on an instance of its own, and returns their names. It panics at the first that
/// fails. `hurry` moves the back end's clock by some seconds, if it can be moved.
pub async fn run(backend: &SharedBackend, hurry: &dyn Fn(u64)) -> Vec<&'static str> {
    let cases = cases![
        nothing_runs_until_it_is_released,
        ensure_leaves_what_runs_and_starts_the_rest_unreleased,
        a_stop_keeps_the_data_the_state_and_the_port,
        an_app_that_ends_leaves_its_code_and_its_output,
        the_deadline_ends_every_container,
        a_refused_port_is_avoided_unless_it_was_chosen,
        volumes_go_in_and_out_as_tar,
        a_one_off_ends_with_its_session,
        a_lock_has_one_holder_who_can_be_asked_to_give_way
    ];
    for (case, check) in cases {
        let name = format!("suite-{}", random::suffix()).parse().expect("it is a name");
        let subject = TestInstance { backend, name };
        let checked = async {
            check(&subject, hurry).await?;
            backend.remove(&subject.observe().await?).await?;
            let left = subject.observe().await?;
            assert!(left.containers.is_empty() && left.volumes.is_empty(), "{left:?}");
            assert!(!subject.has_networks().await?);
            anyhow::Ok(())
        };
        let checked = tokio::time::timeout(PATIENCE, checked).await.context("it never ended");
        checked.flatten().unwrap_or_else(|error| panic!("{case}: {error:#}"));
    }
    cases.map(|(case, _)| case).into()
}

async fn nothing_runs_until_it_is_released(it: &TestInstance<'_>, _: &dyn Fn(u64)) -> Result<()> {
    assert!(!it.observe().await?.exists());
    let (plan, request) = (it.plan(Purpose::Instance).await?, it.request().await?);
    let (launch, _unreleased) = it.bring_up(&plan, request).await?;
    assert_eq!(it.is_at_work().await?, (false, false));

    let all = it.backend.list().await?;
    let found = all.iter().find(|found| found.name == it.name).context("it is not listed")?;
    assert_eq!((it.state().await?, found.deadline()), (State::Running, Some(request.deadline)));
    assert_eq!(found.egress().map(|egress| &egress.host_ports), Some(&launch.placement.host_ports));
    assert_eq!(launch.placement.host_ports.len(), 1);
    assert!(!found.is_one_off() && it.has_networks().await?);
    for planned in &plan.volumes {
        let found = found.volume(&planned.name).context("a volume is missing")?;
        assert_eq!(
            VolumeInfo { created: String::new(), ..found.clone() },
            VolumeInfo::planned(&plan, planned)
        );
    }
    Ok(())
}

async fn ensure_leaves_what_runs_and_starts_the_rest_unreleased(
    it: &TestInstance<'_>,
    _: &dyn Fn(u64),
) -> Result<()> {
    let (launch, _session) = it.start(&["/demo"]).await?;
    let again =
        PlacementRequest { predecessor: Predecessor::Running(&launch), ..it.request().await? };
    it.bring_up(&launch.plan, again).await?;
    assert_eq!(it.is_at_work().await?, (true, true));

    let mut only_egress = it.observe().await?;
    only_egress.containers.retain(|container| container.service == EGRESS);
    it.backend.halt(&only_egress).await?;
    // A pod ends, and comes back, as a whole.
    let app_goes_on = it.backend.wiring() != Wiring::Pod;
    assert_eq!(it.state().await?, if app_goes_on { State::Degraded } else { State::Exited });
    let (repaired, _) = it.bring_up(&launch.plan, again).await?;
    assert_eq!(it.is_at_work().await?, (false, app_goes_on));
    assert_eq!(repaired.placement.deadline, launch.placement.deadline);

    let refuse = |_: &PlannedService| bail!("not this app");
    it.backend.ensure(&repaired, None, &refuse).await?;
    it.backend.halt(&it.observe().await?).await?;
    assert!(it.backend.ensure(&repaired, None, &refuse).await.is_err());
    assert!(it.observe().await?.members().all(|member| !member.running));
    Ok(())
}

async fn a_stop_keeps_the_data_the_state_and_the_port(
    it: &TestInstance<'_>,
    _: &dyn Fn(u64),
) -> Result<()> {
    let (launch, session) = it.start(&[]).await?;
    session.write(NOTE, &b"kept"[..]).await?;
    it.backend.write_state(&it.observe().await?, "/state/first", b"1").await?;
    it.stop().await?;

    let stopped = it.observe().await?;
    assert_eq!((it.state().await?, it.has_networks().await?), (State::Stopped, false));
    assert!(stopped.exists() && !stopped.volumes.iter().any(VolumeInfo::is_transient));
    it.backend.write_state(&stopped, "/state/second", b"2").await?;
    let files = it
        .backend
        .read_state(&stopped, &[RECORD_FILE, "/state/first", "/state/second", "/state/none"])
        .await?;
    assert_eq!(files, [Some("stored"), Some("1"), Some("2"), None].map(|it| it.map(Vec::from)));

    let (home, owner) =
        (PlannedVolume::home_of(&it.name, &ServiceName::app()), launch.plan.services[0].owner);
    assert!(it.backend.measure(&it.name, owner, slice::from_ref(&home)).await? >= 4);
    let volumes = &[(MountPath::data_dir(), home)];
    let (files, gaps) = it.backend.open_files(&it.name, owner, volumes).await?;
    assert_eq!((read(&files, NOTE).await?, gaps), ("kept".to_owned(), Vec::new()));
    let image = &launch.plan.services[0].image;
    let request = ToolsRequest { image, user: owner, volumes, read_only: true, runtime: None };
    assert_eq!(read(&it.backend.open_tools(&it.name, request).await?, NOTE).await?, "kept");

    let request =
        PlacementRequest { predecessor: Predecessor::Ended(&launch), ..it.request().await? };
    let (again, unreleased) = it.bring_up(&launch.plan, request).await?;
    assert_eq!(again.placement.host_ports, launch.placement.host_ports);
    assert_eq!(read(&unreleased.sessions[&ServiceName::app()], NOTE).await?, "kept");
    Ok(())
}

async fn an_app_that_ends_leaves_its_code_and_its_output(
    it: &TestInstance<'_>,
    _: &dyn Fn(u64),
) -> Result<()> {
    // With no arguments, it only says how it is used.
    it.start(&[SUPERVISOR]).await?;
    let code = it.backend.wait(&it.name, APP).await?;
    while it.state().await? != State::Exited {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let app = it.observe().await?.member(APP).cloned().context("the app is gone")?;
    assert!(code != 0 && app.exit_code == Some(code));
    assert_eq!(it.backend.termination(&app).await?.map(|it| it.ran_out_of_memory), Some(false));
    let log: Vec<_> = it.backend.logs(&app, LogQuery::default()).try_collect().await?;
    assert!(String::from_utf8(log.concat())?.contains("supervisor"));
    it.stop().await?;
    assert!(it.backend.termination(&app).await?.is_none());
    Ok(())
}

async fn the_deadline_ends_every_container(
    it: &TestInstance<'_>,
    hurry: &dyn Fn(u64),
) -> Result<()> {
    const SECONDS: u64 = 20;
    let plan = it.plan(Purpose::Instance).await?;
    let request =
        PlacementRequest { deadline: it.backend.now().await? + SECONDS, ..it.request().await? };
    it.bring_up(&plan, request).await?;
    hurry(SECONDS);
    for service in [APP, EGRESS] {
        assert_eq!(it.backend.wait(&it.name, service).await?, i64::from(EXIT_EXPIRED));
    }
    assert!(it.backend.now().await? >= request.deadline);
    Ok(())
}

async fn a_refused_port_is_avoided_unless_it_was_chosen(
    it: &TestInstance<'_>,
    _: &dyn Fn(u64),
) -> Result<()> {
    let (plan, request) = (it.plan(Purpose::Instance).await?, it.request().await?);
    let first = it.backend.place(&plan, request).await?.placement.host_ports;
    let refused = PlacementRequest { refused_ports: &first, ..request };
    assert_ne!(it.backend.place(&plan, refused).await?.placement.host_ports, first);
    let chosen =
        it.backend.place(&plan, PlacementRequest { host_port: Some(first[0]), ..refused }).await;
    assert_eq!(
        chosen.err().map(|error| error.to_string()),
        Some(PortRefused(first[0]).to_string())
    );
    Ok(())
}

async fn volumes_go_in_and_out_as_tar(it: &TestInstance<'_>, _: &dyn Fn(u64)) -> Result<()> {
    let volume = VolumeInfo::new(VolumeKind::Named.one_of(&it.name, "rows"), VolumeKind::Named);
    let (names, file) = ([volume.name.clone()], format!("{}/file", volume_path(&volume.name)));
    it.backend.create_volume(&it.name, &volume).await?;
    let mut archive = Archive::new()?;
    archive.file(&file, Owner::PADDOCK, 0o600, b"content")?;
    it.backend.write_volumes(&it.name, &names, archive.into_stream()?.boxed()).await?;
    it.backend.create_volume(&it.name, &volume).await?;

    let Lent { value: tar, give_back } = it.backend.read_volumes(&it.name, &names).await?;
    let (tar, mut files) = (tar.try_collect::<Vec<_>>().await?.concat(), Vec::new());
    give_back.await?;
    tarball::walk(&tar[..], |entry, content: &mut dyn Read| {
        let text = io::read_to_string(content)?;
        files.extend(entry.kind.is_file().then(|| (format!("/{}", entry.path.display()), text)));
        Ok(true)
    })?;
    assert_eq!(files, [(file, "content".to_owned())]);
    it.backend.remove_volumes(&it.name, &names).await?;
    assert!(!it.observe().await?.exists());
    Ok(())
}

async fn a_one_off_ends_with_its_session(it: &TestInstance<'_>, _: &dyn Fn(u64)) -> Result<()> {
    let (_, unreleased) =
        it.bring_up(&it.plan(Purpose::OneOff).await?, it.request().await?).await?;
    assert!(it.observe().await?.is_one_off() && unreleased.control.is_none());
    assert!(!unreleased.sessions[&ServiceName::app()].status().await?.released);
    drop(unreleased);
    while !it.observe().await?.containers.is_empty() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

async fn a_lock_has_one_holder_who_can_be_asked_to_give_way(
    it: &TestInstance<'_>,
    _: &dyn Fn(u64),
) -> Result<()> {
    let (subject, work) = (it.name.project(), CancellationToken::new());
    assert!(!it.backend.ask_to_give_way(&subject).await?);
    let lock = it.backend.lock(&subject).await?;
    assert!(it.backend.try_lock(&subject).await?.is_none());
    tokio::select! {
        biased;
        Err(error) = lock.give_way_when_asked(&work) => return Err(error),
        asked = it.backend.ask_to_give_way(&subject) => assert!(asked? && work.is_cancelled()),
    }
    drop(lock);
    assert!(it.backend.try_lock(&subject).await?.is_some());
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::Fake;

    #[tokio::test]
    async fn the_fake_passes() {
        let fake = Fake::default();
        assert_eq!(super::run(&fake.shared(), &|seconds| fake.pass_time(seconds)).await.len(), 9);
    }
}
