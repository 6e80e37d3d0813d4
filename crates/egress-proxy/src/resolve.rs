//! IPv4 look-ups of absolute names, cached within their TTL.
//!
//! The cache holds answers, never verdicts. Only names that the operator listed get here, which
//! bounds it.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use egress_policy::Hostname;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RData, Record};
use hickory_resolver::{TokioResolver, system_conf};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use crate::lock;

pub(crate) const DNS_PORT: u16 = 53;
const MAX_TTL: Duration = Duration::from_secs(5 * 60);
/// Tries within the time limit, since UDP gets lost.
const TRIES: u32 = 3;

pub struct Resolver {
    client: TokioResolver,
    time_limit: Duration,
    /// An empty cell is a query under way, which later callers share.
    cache: Mutex<HashMap<Hostname, Arc<OnceCell<CachedLookup>>>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum LookupError {
    NoAddress,
    Failed(String),
}

struct CachedLookup {
    addresses: Result<Arc<[Ipv4Addr]>, LookupError>,
    valid_until: Instant,
}

impl Resolver {
    pub fn new(servers: &[SocketAddr], time_limit: Duration) -> Result<Self> {
        let config = ResolverConfig::from_name_servers(servers.iter().map(name_server).collect());
        let mut builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::new());
        let options = builder.options_mut();
        options.use_hosts_file = ResolveHosts::Never;
        options.cache_size = 0;
        // A cache of no size still keeps its entries for a moment.
        options.negative_max_ttl = Some(Duration::ZERO);
        options.timeout = time_limit / TRIES;
        options.attempts = TRIES as usize - 1;
        Ok(Self { client: builder.build()?, time_limit, cache: Mutex::default() })
    }

    /// Asks `chosen`, or if there are none the servers of `resolv.conf`, whose search domains and
    /// options are ignored.
    pub fn system(chosen: &[Ipv4Addr], time_limit: Duration) -> Result<Self> {
        let mut servers: Vec<_> = chosen.iter().map(|&ip| (ip, DNS_PORT).into()).collect();
        if servers.is_empty() {
            let (config, _) = system_conf::read_system_conf()
                .context("cannot take a DNS server from /etc/resolv.conf")?;
            servers.extend(config.name_servers.iter().map(|at| SocketAddr::new(at.ip, DNS_PORT)));
        }
        Self::new(&servers, time_limit)
    }

    pub(crate) async fn lookup(&self, host: &Hostname) -> Result<Arc<[Ipv4Addr]>, LookupError> {
        let cell = self.cell(host);
        // Boxed, so that a hit does not carry the room that a query needs.
        cell.get_or_init(|| Box::pin(self.query(host))).await.addresses.clone()
    }

    fn cell(&self, host: &Hostname) -> Arc<OnceCell<CachedLookup>> {
        let mut cache = lock(&self.cache);
        let stale = |answer: &CachedLookup| answer.valid_until <= Instant::now();
        match cache.get(host) {
            Some(cell) if !cell.get().is_some_and(stale) => Arc::clone(cell),
            _ => Arc::clone(cache.entry(host.clone()).insert_entry(Arc::default()).get()),
        }
    }

    async fn query(&self, host: &Hostname) -> CachedLookup {
        let asked = Instant::now();
        let records = self.records(host).await;
        // A failure has no TTL: it reaches only those who were waiting for it.
        let ttl = records.iter().flatten().map(|record| record.ttl).min().unwrap_or(0);
        let valid_until = asked + Duration::from_secs(ttl.into()).min(MAX_TTL);
        let addresses = records.map(|records| records.iter().filter_map(address).collect());
        CachedLookup { addresses, valid_until }
    }

    async fn records(&self, host: &Hostname) -> Result<Vec<Record>, LookupError> {
        let name = Name::from_labels(host.as_str().split('.').map(str::as_bytes))
            .map_err(|error| LookupError::Failed(error.to_string()))?;
        match timeout(self.time_limit, self.client.ipv4_lookup(name)).await {
            Ok(Ok(lookup)) => Ok(lookup.answers().to_vec()),
            Ok(Err(error)) if error.is_no_records_found() => Err(LookupError::NoAddress),
            Ok(Err(error)) => Err(LookupError::Failed(error.to_string())),
            Err(_) => Err(LookupError::Failed("no answer in time".into())),
        }
    }
}

fn name_server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server.connections.iter_mut().for_each(|connection| connection.port = address.port());
    server
}

fn address(record: &Record) -> Option<Ipv4Addr> {
    match record.data {
        RData::A(address) => Some(address.0),
        _ => None,
    }
}
