//! The disk that an instance's data takes.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use model::Owner;

use crate::compose::Mount;
use crate::engine::{Holder, labels};
use crate::instance::Instance;

/// Bytes, as the data's owners find them. `None` if that takes too long.
pub(crate) async fn disk_usage(instance: &Instance) -> Option<u64> {
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for volume in &instance.volumes {
        let owner = volume.labels.get(labels::OWNER).and_then(|owner| owner.parse().ok());
        if let Some(Owner { uid, gid }) = owner.filter(|owner| *owner != Owner::PADDOCK) {
            let mount = Mount::volume(&volume.name, &Holder::path(&volume.name));
            by_owner.entry((uid, gid)).or_default().push(mount);
        }
    }
    if by_owner.is_empty() {
        return None;
    }
    let measurements = by_owner.into_iter().map(|((uid, gid), mounts)| {
        instance.engine.measure(&instance.name, Owner { uid, gid }, mounts)
    });
    join_all(measurements).await.into_iter().map(|usage| Some(usage.ok()?.used.bytes)).sum()
}
