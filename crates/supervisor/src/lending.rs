//! [Lends](wire::lending) `egress` sockets on the loopback of an app that has no network.

use std::fs;
use std::os::unix::net::UnixStream;

use session_protocol::{At, Failure, FailureKind};
use wire::lending::{AppSockets, MEETING_POINT};

const ROUTES: &str = "/proc/net/route";

/// No seal protects such an app, so this also makes sure that it needs none.
pub fn lend() -> Result<(), Failure> {
    let below_the_heading = fs::read_to_string(ROUTES).at(ROUTES)?.lines().skip(1).count();
    if below_the_heading > 0 {
        return Err(Failure::new(FailureKind::Other, "the engine has given it a network"));
    }
    let lend = || AppSockets::new()?.send(UnixStream::connect(MEETING_POINT)?);
    lend().at(MEETING_POINT)
}
