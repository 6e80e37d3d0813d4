//! How the fake makes, finds and ends instances.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use async_trait::async_trait;
use backend::{
    Container, ControlChannel, HeadStart, Instances, Parts, PlacementRequest, PortRefused,
    Predecessor, Reservation, Role, Snapshot, StartCheck, Unreleased, VolumeInfo,
};
use model::plan::{EGRESS, Launch, Placement, Plan, Subnet};
use model::spec::InstanceName;

use super::Fake;
use super::world::{FakeContainer, World};

const FIRST_PORT: u16 = 15173;

#[async_trait]
impl Instances for Fake {
    async fn list(&self) -> Result<Vec<Snapshot>> {
        let world = self.call("list").await?;
        let names = world.containers.values().map(|it| &it.instance);
        let names: BTreeSet<_> =
            names.chain(world.volumes.values().map(|it| &it.instance)).collect();
        Ok(names.into_iter().map(|name| world.snapshot(name, Parts::All)).collect())
    }

    async fn observe(&self, name: &InstanceName, parts: Parts) -> Result<Snapshot> {
        Ok(self.call("observe").await?.snapshot(name, parts))
    }

    async fn networks(&self) -> Result<BTreeSet<(InstanceName, String)>> {
        Ok(self.call("networks").await?.networks.clone())
    }

    async fn place(&self, plan: &Plan, request: PlacementRequest<'_>) -> Result<Reservation> {
        let mut world = self.call("place").await?;
        let mut placement = match request.predecessor {
            Predecessor::Running(launch) => launch.placement.clone(),
            _ => Placement { deadline: request.deadline, ..Placement::default() },
        };
        placement.host_ports = host_ports(&world, plan, request)?;
        for volume in &plan.volumes {
            world.create_volume(&plan.name, &VolumeInfo::planned(plan, volume));
        }
        for network in &plan.networks {
            world.networks.insert((plan.name.clone(), plan.name.resource(network)));
            placement.internal.insert(network.clone(), Subnet("192.0.2.0/25".parse()?));
            placement.uplink = Some(Subnet("192.0.2.128/25".parse()?));
        }
        Ok(Reservation { placement, locks: Vec::new(), head_start: None })
    }

    async fn ensure(
        &self,
        launch: &Launch,
        _: HeadStart,
        may_start: StartCheck<'_>,
    ) -> Result<Unreleased> {
        let plan = &launch.plan;
        start_what_is_down(&mut *self.call("ensure").await?, launch, may_start)?;
        let mut unreleased = Unreleased::default();
        for service in &plan.services {
            let id = plan.name.resource(&service.name);
            if self.world().running(&id).is_ok() {
                unreleased
                    .sessions
                    .insert(service.name.clone(), self.supervise(id, plan.one_off).await?);
            }
        }
        if plan.has_egress() {
            unreleased.control = Some(ControlChannel::new(self.serve_control(&plan.name, false)?));
            unreleased
                .attached
                .extend(plan.one_off.then(|| self.serve_control(&plan.name, true)).transpose()?);
        }
        Ok(unreleased)
    }

    async fn halt(&self, instance: &Snapshot) -> Result<()> {
        let mut world = self.call("halt").await?;
        instance.members().for_each(|member| world.end(&member.id, 128 + 15));
        Ok(())
    }

    async fn tidy(&self, instance: &Snapshot) -> Result<()> {
        let mut world = self.call("tidy").await?;
        world.remove_containers(instance);
        world
            .volumes
            .retain(|name, _| !instance.volume(name).is_some_and(VolumeInfo::is_transient));
        Ok(())
    }

    async fn remove(&self, instance: &Snapshot) -> Result<()> {
        let mut world = self.call("remove").await?;
        world.remove_containers(instance);
        world.volumes.retain(|name, _| instance.volume(name).is_none());
        Ok(())
    }

    async fn remove_idle_helpers(&self, _: &Snapshot) -> Result<()> {
        Ok(())
    }

    fn render(&self, launch: &Launch) -> Result<String> {
        Ok(serde_json::to_string(launch)?)
    }
}

fn host_ports(world: &World, plan: &Plan, request: PlacementRequest<'_>) -> Result<Vec<u16>> {
    let earlier = match request.predecessor {
        Predecessor::None => &[][..],
        Predecessor::Ended(launch) | Predecessor::Running(launch) => &launch.placement.host_ports,
    };
    let others = world.containers.values().filter(|it| it.info.running && it.instance != plan.name);
    let mut used: Vec<u16> =
        others.flat_map(|it| &it.info.host_ports).chain(request.refused_ports).copied().collect();
    for index in 0..plan.ports.len() {
        let port = match request.host_port.filter(|_| index == 0) {
            Some(port) if used.contains(&port) => bail!("{}", PortRefused(port)),
            Some(port) => Some(port),
            None => earlier
                .get(index)
                .copied()
                .into_iter()
                .chain(FIRST_PORT..)
                .find(|port| !used.contains(port)),
        };
        used.extend(port);
    }
    Ok(used.split_off(used.len() - plan.ports.len()))
}

fn start_what_is_down(
    world: &mut World,
    Launch { plan, placement }: &Launch,
    may_start: StartCheck<'_>,
) -> Result<()> {
    let found = world.snapshot(&plan.name, Parts::All);
    let mut down = plan
        .services
        .iter()
        .filter(|it| found.member(it.name.as_str()).is_none_or(Container::is_down));
    down.try_for_each(may_start)?;
    let deadline = found.deadline().unwrap_or(placement.deadline);
    let planned = |role, service: &str| Container {
        id: plan.name.resource(service),
        role: Some(role),
        service: service.to_owned(),
        deadline: Some(placement.deadline),
        one_off: plan.one_off,
        ..Container::default()
    };
    let apps = plan.services.iter().map(|service| {
        let info = Container {
            image: service.image_name.clone(),
            ..planned(Role::App, service.name.as_str())
        };
        let volumes =
            service.volumes.iter().map(|it| (it.path.clone(), it.volume.clone())).collect();
        FakeContainer { volumes, ..FakeContainer::new(&plan.name, info, deadline) }
    });
    let egress =
        Container { host_ports: placement.host_ports.clone(), ..planned(Role::Egress, EGRESS) };
    for container in
        apps.chain(plan.has_egress().then(|| FakeContainer::new(&plan.name, egress, deadline)))
    {
        if world.containers.get(&container.info.id).is_some_and(|old| !old.info.is_down()) {
            continue;
        }
        if let Some(&port) =
            container.info.host_ports.iter().find(|port| world.taken_ports.contains(port))
        {
            bail!(PortRefused(port));
        }
        world.containers.insert(container.info.id.clone(), container);
    }
    Ok(())
}
