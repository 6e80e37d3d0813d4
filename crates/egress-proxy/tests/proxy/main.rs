//! The proxy on real loopback sockets. Whatever address it passes, [`rig`] connects it to the test.

mod asking;
mod audit;
mod binary;
mod bounds;
mod checks;
mod dns;
mod host_changes;
mod instance;
mod probes;
mod relay;
mod rig;
#[path = "../../../egress-policy/tests/policy/tls.rs"]
mod tls;
mod zone;
