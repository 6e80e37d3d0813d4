//! Puts a container under a runtime, with what gVisor needs of it.

use serde_json::json;
use wire::gvisor::{self, Bounds};

use super::service::ContainerSpec;
use crate::placement::Runtime;

/// The host's threads for gVisor itself, and for each process or thread of the app. It crashes if it
/// is refused one.
const OWN_THREADS: i64 = 512;
const THREADS_FOR_EACH: i64 = 16;

impl ContainerSpec {
    /// For one that runs the supervisor, and has its limits by now.
    pub(crate) fn under(mut self, runtime: Option<&Runtime>) -> Self {
        self.runtime = runtime.map(|runtime| runtime.name.to_string());
        if runtime.is_some_and(|runtime| runtime.is_gvisor) {
            let [processes, memory] = [self.pids_limit, self.mem_limit].map(i64::unsigned_abs);
            let bounds = json!(Bounds { processes, memory });
            self.environment.push(format!("{}={bounds}", gvisor::VARIABLE));
            self.pids_limit = OWN_THREADS + THREADS_FOR_EACH * self.pids_limit;
        }
        self
    }
}
