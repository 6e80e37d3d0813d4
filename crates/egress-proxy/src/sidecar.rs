//! `egress` cannot reach a service on the host's loopback. This program can, being on the host's
//! network, and offers each granted port as a Unix socket in a volume that only the two share.

use std::fs;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::time::sleep;
use wire::layout::{DEADLINE_FILE, FORWARD_DIR};

use crate::deadline::{Alarm, DeadlineFile};
use crate::relay::{Traffic, relay, until_silent};
use crate::server::accepted;
use crate::{Ended, ProxyLimits, Socket, dial, under};

/// Sent before the stream once the host has accepted, so that the audit tells the truth.
const CONNECTED: u8 = 1;
const STARTING_RETRY: Duration = Duration::from_millis(50);

/// `root` is `/` in a container. `egress` bounds the connections.
pub async fn run(
    root: &Path,
    until: u64,
    ports: &[u16],
    stop: impl Future<Output = ()>,
) -> Result<Ended> {
    let alarm = Alarm::new()?;
    for &port in ports {
        let path = socket(&under(root, FORWARD_DIR), port);
        // An earlier run's socket is in the way, if there is one.
        fs::remove_file(&path).ok();
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        tokio::spawn(async move {
            loop {
                tokio::spawn(carry(accepted(|| listener.accept()).await.0, port));
            }
        });
    }
    let expired = async {
        let path = under(root, DEADLINE_FILE);
        // `egress` may not have written it yet, and brings it forward for a pool's sandbox.
        let deadline = || DeadlineFile::open(&path).map_or(until, |file| file.get());
        let next_look = || deadline().min(crate::unix_time().as_secs() + 5);
        while !wire::deadline::has_passed(deadline()) && alarm.wait_until(next_look()).await {}
    };
    tokio::select! {
        () = expired => Ok(Ended::Expired),
        () = stop => Ok(Ended::Stopped),
    }
}

pub(crate) fn socket(folder: &Path, port: u16) -> PathBuf {
    folder.join(format!("{port}.sock"))
}

/// The other end, in `egress`. The caller limits the time.
pub(crate) async fn reach_host(socket: &Path) -> io::Result<Socket> {
    let mut stream = loop {
        match UnixStream::connect(socket).await {
            // The sidecar is still starting, or its backlog is full.
            Err(error) if is_passing(&error) => sleep(STARTING_RETRY).await,
            outcome => break outcome?,
        }
    };
    stream.read_u8().await?;
    stream.try_into()
}

fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::WouldBlock)
}

async fn carry(mut egress: UnixStream, port: u16) -> io::Result<()> {
    let limits = ProxyLimits::default();
    // A server told to listen on "localhost" may have taken either.
    let loopback: [SocketAddr; 2] =
        [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    let service = dial::within(limits.connect, TcpStream::connect(&loopback[..])).await?;
    service.set_nodelay(true)?;
    egress.write_u8(CONNECTED).await?;
    let (egress, service) = (egress.try_into()?, service.try_into()?);
    let traffic = Traffic::default();
    until_silent(relay(&egress, &service, Vec::new(), &traffic), &traffic, &limits).await;
    Ok(())
}
