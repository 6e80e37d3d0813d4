//! Settles each service's user and home, which depend on the other services and on earlier runs.

use std::collections::BTreeSet;

use backend::ImageOptions;
use model::Owner;
use model::plan::ImageLayout;
use model::spec::{MountPath, Service, ServiceName, Spec};
use report::{events, text};

use crate::LayerSettings;

/// Of the folders that stay read-only.
const MAX_NAMED: usize = 12;

/// `layouts` has each service's image as it was prepared for that service alone. Returns the settings
/// with which the one at `index` must be prepared again, if it must.
pub fn settle(
    spec: &Spec,
    options: &ImageOptions,
    layouts: &[ImageLayout],
    index: usize,
) -> Option<LayerSettings> {
    let (service, drafted) = (&spec.services[index], &layouts[index]);
    let (name, partners) = (&service.name, partners(&spec.services, layouts, index));
    let planned = partners.first().copied().unwrap_or(drafted.owner);
    let owner = options.owners.get(name).copied().unwrap_or(planned);
    if owner != planned {
        events::warn(format!(
            "{name} runs as {owner}, who owns its data, and not as {planned}; a new instance would"
        ));
    } else if partners.len() > 1 {
        let others = text::listed(partners.iter().skip(1));
        events::warn(format!(
            "{name} runs as {owner} in place of root, so it cannot give files to {others}; \
             give the services that share its volumes one `user`"
        ));
    }
    let is_in_root = drafted.home() == MountPath::roots_home();
    let settled_home = options.live_in_root.get(name).filter(|it| **it != is_in_root);
    (owner != drafted.owner || settled_home.is_some()).then(|| {
        let mut settings = LayerSettings::new(spec, service, options.one_off);
        settings.data_owner = Some(owner);
        settings.lives_in_root = settled_home.copied().or(settings.lives_in_root);
        settings
    })
}

pub fn tell_of_left_out(name: &ServiceName, layout: &ImageLayout) {
    if !layout.left_out.is_empty() {
        let folders = text::printable(&text::listed(layout.left_out.iter().take(MAX_NAMED)));
        events::warn(format!(
            "{name} cannot write to {folders}: that is too much to copy unless `--writable {name}:PATH` asks for it"
        ));
    }
}

/// For a service that expects root, the other users who wait for it and share a volume with it,
/// also by way of its like. It cannot give them files, so it runs as the first of them.
fn partners(services: &[Service], layouts: &[ImageLayout], index: usize) -> BTreeSet<Owner> {
    let shares = |one: &Service, other: &Service| {
        one.volumes.iter().any(|mine| other.volumes.iter().any(|its| its.name == mine.name))
    };
    let (mut partners, mut met) = (BTreeSet::new(), BTreeSet::from([index]));
    let mut open = Vec::from_iter(layouts[index].expects_root.then_some(index));
    while let Some(one) = open.pop() {
        for (other, layout) in layouts.iter().enumerate() {
            if !shares(&services[one], &services[other]) {
                continue;
            }
            if layout.expects_root {
                open.extend(met.insert(other).then_some(other));
            } else if waits_for(services, &services[other], &services[one].name) {
                partners.insert(layout.owner);
            }
        }
    }
    partners
}

/// Also by way of others.
fn waits_for(services: &[Service], service: &Service, name: &ServiceName) -> bool {
    let (mut met, mut open) = (BTreeSet::new(), vec![service]);
    while let Some(service) = open.pop() {
        let needed = services.iter().filter(|it| service.depends_on.contains_key(&it.name));
        open.extend(needed.filter(|it| met.insert(&it.name)));
    }
    met.contains(name)
}

#[cfg(test)]
mod tests {
    use model::spec::{Condition, Image, NamedVolume};

    use super::*;

    #[test]
    fn root_stands_in_as_the_user_whom_its_volumes_lead_to() {
        let stack = [(0, "a"), (0, "a b"), (999, "b c"), (0, "d"), (472, "c"), (0, "c"), (70, "a")];
        let mut services = stack.map(|(_, volumes)| {
            let volume = |name: &str| NamedVolume {
                name: name.parse().unwrap(),
                path: format!("/{name}").parse().unwrap(),
                read_only: false,
                hides_image: false,
                seed: None,
            };
            let volumes = volumes.split(' ').map(volume).collect();
            Service { volumes, ..Service::new("any".parse().unwrap(), Image::Demo) }
        });
        for (index, service) in services.iter_mut().enumerate() {
            service.name = index.to_string().parse().unwrap();
        }
        for (one, other) in [(2, "1"), (2, "3"), (3, "5"), (4, "5"), (6, "3")] {
            services[one].depends_on.insert(other.parse().unwrap(), Condition::Completed);
        }
        let layouts = stack.map(|(uid, _)| ImageLayout {
            expects_root: uid == 0,
            ..ImageLayout::new(String::new(), Owner { uid, gid: uid })
        });
        let uids =
            |index| Vec::from_iter(partners(&services, &layouts, index).iter().map(|it| it.uid));
        let expected = [vec![999], vec![999], vec![], vec![], vec![], vec![472, 999]];
        assert_eq!(Vec::from_iter((0..6).map(uids)), expected);
    }
}
