//! Both ends of the control socket. No app can reach it, and it answers only our own user.

use std::convert::Infallible;
use std::io::{self, BufRead, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net;
use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use wire::egress::{Reply, UNREADABLE};

use super::Egress;
use crate::audit::AuditTail;
use crate::server::accepted;

const STARTING_TIME: Duration = Duration::from_secs(10);
const STARTING_RETRY: Duration = Duration::from_millis(2);

/// Passes each line of `requests` to the running instance, and its reply to `replies`.
pub fn relay(root: &Path, requests: impl BufRead, mut replies: impl Write) -> Result<()> {
    let mut server = io::BufReader::new(connect(root).context("egress is not listening")?);
    for request in requests.lines() {
        server.get_mut().write_all((request? + "\n").as_bytes())?;
        let mut reply = String::new();
        ensure!(server.read_line(&mut reply)? > 0, "egress ended before it replied");
        replies.write_all(reply.as_bytes())?;
        replies.flush()?;
    }
    Ok(())
}

pub(super) fn listen(root: &Path) -> io::Result<UnixListener> {
    let listener = net::UnixListener::bind_addr(&address(root)?)?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

pub(super) async fn serve(listener: UnixListener, instance: &Arc<Egress>) -> Infallible {
    loop {
        let (client, _) = accepted(|| listener.accept()).await;
        if client.peer_cred().is_ok_and(|peer| peer.uid() == geteuid().as_raw()) {
            tokio::spawn(converse(client, Arc::clone(instance)));
        }
    }
}

async fn converse(mut client: UnixStream, instance: Arc<Egress>) -> io::Result<()> {
    let (requests, mut replies) = client.split();
    let mut requests = BufReader::new(requests).lines();
    let (announcer, mut tail) = (instance.audit.probes.announcer(), AuditTail::default());
    while let Some(line) = requests.next_line().await? {
        let reply: Reply = match serde_json::from_str(&line) {
            Ok(request) => {
                let handled = instance.handle(request, &announcer, &mut tail).await;
                handled.map_err(|error| format!("{error:#}"))
            }
            // serde's own words could quote a key.
            Err(error) => Err(format!("{UNREADABLE} at byte {}", error.column())),
        };
        replies.write_all((serde_json::to_string(&reply)? + "\n").as_bytes()).await?;
    }
    Ok(())
}

/// An exec can arrive while the container's main process is still starting.
fn connect(root: &Path) -> io::Result<net::UnixStream> {
    let (address, started) = (address(root)?, Instant::now());
    loop {
        match net::UnixStream::connect_addr(&address) {
            Err(_) if started.elapsed() < STARTING_TIME => sleep(STARTING_RETRY),
            outcome => return outcome,
        }
    }
}

/// An abstract name needs no writable folder, but in a pod the apps would share it.
fn address(root: &Path) -> io::Result<net::SocketAddr> {
    let private = crate::under(root, wire::pod::PRIVATE_DIR);
    if private.try_exists()? {
        return net::SocketAddr::from_pathname(private.join("control"));
    }
    net::SocketAddr::from_abstract_name(format!("paddock-egress:{}", root.display()))
}
