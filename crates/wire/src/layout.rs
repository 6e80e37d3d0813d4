//! Fixed paths, users, ports and exit codes inside an instance.

/// The user of an app whose image names none but root.
pub const APP_UID: u32 = 1000;
/// The user of `egress`, and of the relay that carries a session to PID 1. No app may have it.
pub const PADDOCK_UID: u32 = 64_999;

/// Where the data volume is mounted.
pub const DATA_DIR: &str = "/home/agent";
pub const WORKSPACE_DIR: &str = "/home/agent/workspace";
/// A `TMPDIR` on disk. Each release that names it begins with it empty.
pub const TEMP_DIR: &str = "/home/agent/.paddock-tmp";

/// Our programs in an app's container lie under this read-only folder.
pub const PROGRAMS_DIR: &str = "/.paddock";
pub const SUPERVISOR: &str = "/.paddock/supervisor";
pub const PROBE: &str = "/.paddock/probe";
pub const EGRESS_PROXY: &str = "/egress-proxy";
/// A mount here keeps anyone but `manage` from starting the container, and the engine's error then
/// shows this name. It lies at the top, since the engine mounts shallow paths first.
pub const GATE_FILE: &str = "/.paddock-needs-manage-start";

/// Container runtimes mount these into every container.
pub const NAME_FILES: [&str; 3] = ["/etc/hostname", "/etc/hosts", "/etc/resolv.conf"];

/// A volume that `egress` writes and apps read. `stop` removes it.
pub const CONTROL_DIR: &str = "/.paddock/control";
pub const DEADLINE_FILE: &str = "/.paddock/control/deadline";

/// A volume that only `egress` mounts. It lasts until `rm`.
pub const STATE_DIR: &str = "/state";
/// The instance record, which `egress` stores for `manage` without reading it.
pub const RECORD_FILE: &str = "/state/instance.json";
/// Version 1's list in force, one host a line. It counts only where [`HOST_CHANGES_FILE`] is missing.
pub const ALLOWLIST_FILE: &str = "/state/allowlist";
/// What `allow` and `revoke` have changed, as `egress_policy::HostChanges` writes it.
pub const HOST_CHANGES_FILE: &str = "/state/host-changes";
/// An [`Ending`](crate::egress::Ending) as JSON, absent while the instance runs.
pub const ENDING_FILE: &str = "/state/ending.json";

/// A volume shared by `egress` and the sidecar that reaches the host's own ports.
pub const FORWARD_DIR: &str = "/forward";

/// The name at which apps find the proxy.
pub const PROXY_HOST: &str = "egress";
pub const PROXY_PORT: u16 = 3128;
/// The nth published port arrives at this port plus n in `egress`. The supervisor offers an app's
/// loopback-only listener under the same number. It lies above the kernel's ephemeral range.
pub const FIRST_RELAY_PORT: u16 = 61_100;

/// How a container of ours exits at the deadline.
pub const EXIT_EXPIRED: u8 = 124;
/// How it exits when the fault is ours and not the app's.
pub const EXIT_OUR_FAULT: u8 = 125;
/// Seconds from TERM to KILL.
pub const GRACE_SECONDS: u64 = 5;

/// What `supervisor open-root` prints once it has succeeded.
pub const ROOT_IS_OPEN: &str = "open";

/// What the supervisor logs when its app has failed after reaching a limit.
pub const LAST_WORDS_PROCESSES: &str = "the limit on processes was reached";
pub const LAST_WORDS_MEMORY: &str = "the limit on memory was reached";
/// What it logs before the pause, when it will restart its app.
pub const RESTART_WORDS: &str = "its restart policy starts it again in";
