//! The proxy of an image's build, and the doors that lead to it. See the `build-link` crate.

pub mod door;
mod plain;
mod proxy;
pub mod step;
mod switchboard;

use std::collections::BTreeSet;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use build_link::Settings;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite};

use self::proxy::BuildProxy;
use crate::audit::Audit;
use crate::refusal::ClientProtocol;
use crate::server::Clients;
use crate::upstream::Upstream;
use crate::{Dial, Direct, ProxyLimits, Resolver, Server, listen};

/// Serves the calls that follow the settings on `input`, until it ends.
pub async fn run(
    mut input: impl AsyncBufRead + Unpin,
    output: impl AsyncWrite + Unpin,
    audit: Arc<Audit>,
) -> Result<()> {
    let mut line = String::new();
    input.read_line(&mut line).await?;
    let Settings { policy, dns, upstream_proxy } =
        serde_json::from_str(&line).context("the settings are wrong")?;
    let limits = ProxyLimits::default();
    let resolver = Arc::new(Resolver::system(&dns, limits.dns)?);
    let dialler: Box<dyn Dial> = match upstream_proxy {
        Some(upstream) => Box::new(Upstream {
            host: upstream.host,
            port: upstream.port,
            credentials: Arc::new(upstream.credentials.into()),
            resolver: Arc::clone(&resolver),
        }),
        None => Box::new(Direct),
    };
    let proxy = BuildProxy { policy, resolver, dialler, audit: Arc::clone(&audit), limits };

    // Nothing else shares this container's loopback.
    let listener = listen((Ipv4Addr::LOCALHOST, 0).into())?;
    let address = listener.local_addr()?;
    let mut server = Server::new(audit, limits);
    server.serve(
        listener,
        Clients::Proxied(ClientProtocol::Http),
        Arc::new(proxy),
        BuildProxy::serve,
    );
    ended(switchboard::run(input, output, address).await)
}

/// The addresses of the network that this runs on.
pub fn own_addresses() -> io::Result<BTreeSet<Ipv4Addr>> {
    let tables = std::fs::read_to_string("/proc/net/fib_trie")?;
    let leaves = tables.split("|-- ").filter_map(|leaf| leaf.split_once('\n'));
    let local = leaves.filter(|(_, routes)| routes.contains("/32 host LOCAL"));
    Ok(local.filter_map(|(address, _)| address.parse().ok()).collect())
}

/// The end of stdin is how `manage` says that the build is over, even if it was killed.
fn ended(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
        other => Ok(other?),
    }
}
