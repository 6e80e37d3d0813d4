use std::time::Duration;

/// Every bound on a client. `docs/egress.md` lists the defaults.
#[derive(Debug, Clone, Copy)]
pub struct ProxyLimits {
    /// Connections outwards, from accept to close. Published ports get as many again.
    pub tunnels: u32,
    pub header_bytes: usize,
    /// For the whole request head, and again for the whole ClientHello.
    pub handshake: Duration,
    /// How long a connection to an unlisted host waits, where the operator is asked.
    pub answer: Duration,
    pub dns: Duration,
    /// For all of a host's addresses together.
    pub connect: Duration,
    /// With no byte in either direction.
    pub idle: Duration,
    /// The same, once one direction has ended.
    pub half_closed: Duration,
    /// How long open tunnels get after TERM.
    pub drain: Duration,
}

impl Default for ProxyLimits {
    fn default() -> Self {
        Self {
            tunnels: 1024,
            header_bytes: 16 * 1024,
            handshake: Duration::from_secs(10),
            answer: Duration::from_secs(5 * 60),
            dns: Duration::from_secs(5),
            connect: Duration::from_secs(10),
            idle: Duration::from_secs(60 * 60),
            half_closed: Duration::from_secs(30),
            drain: Duration::from_millis(500),
        }
    }
}
