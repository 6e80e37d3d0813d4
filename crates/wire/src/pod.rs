//! What the containers of a pod are told. They share one network, so what Docker's networks and
//! engine do for an instance, they do themselves.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, UdpSocket};

use serde::{Deserialize, Serialize};

/// Holds JSON: a [`Tenant`] in an app's container, a [`Doorway`] in the door, and [`Groundwork`] or a
/// [`Filling`] in an init container. Only our own program inherits it.
pub const VARIABLE: &str = "PADDOCK_POD";
/// The seal's container has the pod's address in the first, and its node's in the second.
pub const ADDRESS_VARIABLES: [&str; 2] = ["PADDOCK_POD_ADDRESS", "PADDOCK_NODE_ADDRESS"];

/// A folder that only the door and `egress` mount. The control socket lies there.
pub const PRIVATE_DIR: &str = "/private";
/// A named pipe that the door holds open. A one-off's `egress` ends when that closes.
pub const LIFELINE: &str = "/private/lifeline";
/// A folder in every prepared image that only root may enter.
pub const CLOSED_DIR: &str = "/.paddock/closed";
/// The seal drops what is sent here, and nothing else does. No such packet could leave the pod.
pub const SEAL_MARKER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 99);

/// What an init container says of a [`Way`] that it refuses.
pub const LINKED: &str = "leads through a link in the app's data";

/// For a supervisor.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tenant {
    pub entrance: Entrance,
    /// No runtime gives a pod's container such a limit, so the supervisor keeps it.
    pub processes: u64,
    /// It ends with the session that owns it.
    pub is_owned: bool,
}

/// Where a supervisor listens. Once it has ended, another service's app could listen there. That
/// would not know the answer, and would learn no password but this one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entrance {
    pub number: u32,
    pub password: String,
    pub answer: String,
}

/// By service.
pub type Doorway = BTreeMap<String, Entrance>;

/// What root does before any other container of the pod exists.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Groundwork {
    /// Each is made if it is missing, and handed over if it is root's.
    pub folders: Vec<Folder>,
    /// By path, the text of files that anyone may read.
    pub files: BTreeMap<String, String>,
    /// The seal fails if one of these leads through a link.
    pub ways: Vec<Way>,
    /// Volumes that are some service's `/etc`. A runtime waits for good on an account file that is a pipe.
    pub account_folders: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Folder {
    pub path: String,
    pub owner: (u32, u32),
    pub mode: u32,
    /// Relative paths of the folders that it begins with.
    pub inner: Vec<String>,
}

/// What an app's user does next, on its image, for the volumes that are new.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filling {
    /// Folders of the image, each with the volume that gets its content if that is empty.
    pub copies: Vec<(String, String)>,
    /// As in [`Groundwork`].
    pub ways: Vec<Way>,
}

/// From a volume down to a mount inside it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Way {
    pub volume: String,
    pub below: String,
    /// Where the app has the mount.
    pub mount: String,
}

/// Whether the seal is in force in this very network, as this process's packets find it.
pub fn is_sealed() -> bool {
    let send = |to: Ipv4Addr| UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?.send_to(&[], (to, 9));
    // The first shows that the second is not refused for some other reason.
    send(Ipv4Addr::LOCALHOST).is_ok()
        && send(SEAL_MARKER).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_ordinary_network_is_not_taken_for_sealed() {
        assert!(!super::is_sealed());
    }
}
