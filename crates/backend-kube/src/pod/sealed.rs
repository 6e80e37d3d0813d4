//! A pod in which an app's code may run: the seal comes first, and the door serves its supervisors.

use std::collections::{BTreeMap, BTreeSet};

use backend::{VOLUMES_DIR, volume_path};
use model::Owner;
use model::plan::{NestedMount, VolumeMount};
use model::spec::MountPath;
use serde_json::{Value, json};
use wire::layout::SUPERVISOR;
use wire::pod::{
    ADDRESS_VARIABLES, Doorway, Entrance, Filling, Folder, Groundwork, PRIVATE_DIR, Tenant,
    VARIABLE, Way,
};

use super::parts::{
    DATA, DOOR, Draft, Resources, SEAL, container, give_json, mount, push, with_capabilities,
};

pub(super) const PRIVATE: &str = "private";
/// Where the seal has the pod's volumes other than [`DATA`].
const ASIDE: &str = "/aside";
const OUR_FOLDER_BYTES: u64 = 16 << 20;

/// The draft must get a volume named [`DATA`].
pub(crate) struct Sealed {
    pub(crate) draft: Draft,
    /// The image of our own programs.
    parts: String,
    /// Unix seconds.
    until: u64,
    seal: Value,
    pub(super) work: Groundwork,
    doorway: Doorway,
    fills: Vec<Value>,
    apps: Vec<Value>,
}

/// One supervisor's container.
pub(crate) struct App<'a> {
    pub(crate) service: &'a str,
    pub(crate) container: &'a str,
    pub(crate) image: &'a str,
    pub(crate) user: Owner,
    pub(crate) resources: Resources,
    pub(crate) processes: u64,
    /// Those of its [`Entrance`].
    pub(crate) secrets: [String; 2],
    /// It ends with the session that owns it.
    pub(crate) is_owned: bool,
    pub(crate) volumes: &'a [VolumeMount],
    pub(crate) ways: Vec<Way>,
    /// With their sizes.
    pub(crate) tmpfs: BTreeMap<&'a str, u64>,
}

impl Sealed {
    pub(crate) fn new(draft: Draft, parts: &str, until: u64) -> Self {
        let seal =
            container(SEAL, parts, Owner::ROOT, Resources::SMALL, &[SUPERVISOR, "groundwork"]);
        let mut seal = with_capabilities(seal, &["NET_ADMIN", "CHOWN", "DAC_OVERRIDE", "FOWNER"]);
        for (name, field) in ADDRESS_VARIABLES.into_iter().zip(["status.podIP", "status.hostIP"]) {
            let source = json!({"fieldRef": {"apiVersion": "v1", "fieldPath": field}});
            push(&mut seal["env"], json!({"name": name, "valueFrom": source}));
        }
        mount(&mut seal, (DATA, ""), VOLUMES_DIR, true);
        let (work, doorway, fills, apps) = Default::default();
        let mut sealed =
            Self { draft, parts: parts.to_owned(), until, seal, work, doorway, fills, apps };
        sealed.add_memory_at(PRIVATE, PRIVATE_DIR, OUR_FOLDER_BYTES, Owner::PADDOCK, 0o700);
        sealed
    }

    /// Returns the container, to which more may be added.
    pub(crate) fn add_app(&mut self, app: App) -> &mut Value {
        let (until, number) = (self.until.to_string(), self.apps.len() as u32);
        let mut argv = vec![SUPERVISOR, "init", "--until", &until];
        argv.extend(app.tmpfs.keys());
        let mut described = container(app.container, app.image, app.user, app.resources, &argv);
        let [password, answer] = app.secrets;
        let entrance = Entrance { number, password, answer };
        self.doorway.insert(app.service.to_owned(), entrance.clone());
        give_json(
            &mut described,
            VARIABLE,
            &Tenant { entrance, processes: app.processes, is_owned: app.is_owned },
        );
        for VolumeMount { volume, path, read_only } in app.volumes {
            mount(&mut described, (DATA, volume), path.as_str(), !read_only);
            self.work
                .account_folders
                .extend((path.as_str() == "/etc").then(|| volume_path(volume)));
        }
        for (index, (path, bytes)) in app.tmpfs.into_iter().enumerate() {
            let (name, is_public) =
                (format!("tmpfs-{number}-{index}"), ["/tmp", "/dev/shm"].contains(&path));
            self.add_memory(&name, bytes, app.user, if is_public { 0o1777 } else { 0o755 });
            mount(&mut described, (&name, ""), path, true);
        }
        self.work.ways.extend(app.ways);
        self.apps.push_mut(described)
    }

    /// Gives those of the volumes that are empty what `image` has at their paths.
    pub(super) fn add_fill(&mut self, image: &str, user: Owner, volumes: &[&VolumeMount]) {
        let name = format!("paddock-fill-{}", self.fills.len());
        let mut fill = container(&name, image, user, Resources::MEDIUM, &[SUPERVISOR, "fill"]);
        let mut filling = Filling::default();
        for VolumeMount { volume, path, .. } in volumes {
            let place = format!("{}/{volume}", backend::MERGE_DIR);
            mount(&mut fill, (DATA, volume), &place, true);
            let ways = self.work.ways.iter().filter(|way| way.volume == volume_path(volume));
            filling.ways.extend(ways.map(|way| Way { volume: place.clone(), ..way.clone() }));
            filling.copies.push((path.to_string(), place));
        }
        give_json(&mut fill, VARIABLE, &filling);
        self.fills.push(fill);
    }

    /// A volume in memory. Returns where the seal has it.
    pub(super) fn add_memory(&mut self, name: &str, bytes: u64, owner: Owner, mode: u32) -> String {
        let place = format!("{ASIDE}/{name}");
        self.add_memory_at(name, &place, bytes, owner, mode);
        place
    }

    pub(super) fn add_own_folder(&mut self, name: &str, owner: Owner) -> String {
        self.add_memory(name, OUR_FOLDER_BYTES, owner, 0o755)
    }

    pub(super) fn add_folder(&mut self, path: String, Owner { uid, gid }: Owner, mode: u32) {
        self.work.folders.push(Folder { path, owner: (uid, gid), mode, inner: Vec::new() });
    }

    pub(crate) fn finish(self) -> Draft {
        let argv = [SUPERVISOR, "door", "--until", &self.until.to_string()];
        let mut door = container(DOOR, &self.parts, Owner::PADDOCK, Resources::MEDIUM, &argv);
        give_json(&mut door, VARIABLE, &self.doorway);
        mount(&mut door, (PRIVATE, ""), PRIVATE_DIR, true);
        self.finish_with(door)
    }

    /// With another container in the door's place.
    pub(crate) fn finish_with(mut self, first: Value) -> Draft {
        give_json(&mut self.seal, VARIABLE, &self.work);
        // After a power cut, kubelet may run only the first init container again.
        [self.seal]
            .into_iter()
            .chain(self.fills)
            .for_each(|it| self.draft.add("initContainers", it));
        [first].into_iter().chain(self.apps).for_each(|it| self.draft.add("containers", it));
        self.draft
    }

    fn add_memory_at(&mut self, name: &str, place: &str, bytes: u64, owner: Owner, mode: u32) {
        self.draft.add_scratch(name, Some(bytes));
        mount(&mut self.seal, (name, ""), place, true);
        self.add_folder(place.to_owned(), owner, mode);
    }
}

/// To each of these mounts from each volume that it lies in.
pub(crate) fn ways<'a>(
    volumes: &'a [VolumeMount],
    others: impl IntoIterator<Item = &'a MountPath>,
) -> Vec<Way> {
    let volumes = Vec::from_iter(volumes.iter().map(|it| (&it.path, it.volume.as_str())));
    let nested = NestedMount::among(&volumes, &Vec::from_iter(BTreeSet::from_iter(others)));
    let way = |NestedMount { path, volume, way }| Way {
        volume: volume_path(volume),
        below: way.display().to_string(),
        mount: path.to_string(),
    };
    nested.into_iter().map(way).collect()
}
