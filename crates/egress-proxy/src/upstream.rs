//! Tunnels through a company's proxy. It is given the checked address and never the name, which
//! it could resolve to another.

use std::io;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use egress_policy::PublicAddress;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wire::Secret;

use crate::dial::{self, Dial, Dialling};
use crate::lock;
use crate::resolve::Resolver;
use crate::socket::Socket;

const MAX_RESPONSE_HEAD: usize = 8 * 1024;

pub struct Upstream {
    pub host: String,
    pub port: u16,
    /// `user:password`, which a later provisioning may replace.
    pub credentials: Arc<Mutex<Option<Secret>>>,
    pub resolver: Arc<Resolver>,
}

impl Dial for Upstream {
    fn dial(&self, address: PublicAddress) -> Dialling<'_> {
        Box::pin(async move {
            self.tunnel(address).await.map_err(|error| {
                io::Error::new(error.kind(), format!("the upstream proxy failed: {error}"))
            })
        })
    }
}

impl Upstream {
    async fn tunnel(&self, address: PublicAddress) -> io::Result<Socket> {
        let stream = dial::configured(&self.resolver, &self.host, self.port).await?;
        (&stream).write_all(self.request(address).as_bytes()).await?;
        // Only its status is passed on: its page could quote our credentials.
        match read_status(&stream).await? {
            200..300 => Ok(stream),
            407 => Err(io::Error::other("it answered 407; check its credentials")),
            status => Err(io::Error::other(format!("it answered {status}"))),
        }
    }

    fn request(&self, address: PublicAddress) -> String {
        let target = address.socket();
        let authorization = lock(&self.credentials).as_ref().map_or_else(String::new, |secret| {
            format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(secret.expose()))
        });
        format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n")
    }
}

/// In TLS the client speaks first, so no byte of the tunnel can follow the head yet.
async fn read_status(mut stream: &Socket) -> io::Result<u16> {
    let mut head = Vec::with_capacity(MAX_RESPONSE_HEAD);
    while head.len() < MAX_RESPONSE_HEAD && stream.read_buf(&mut head).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        let Ok(progress) = response.parse(&head) else { break };
        if let (true, Some(status)) = (progress.is_complete(), response.code) {
            return Ok(status);
        }
    }
    Err(io::Error::other("it did not answer in HTTP"))
}
