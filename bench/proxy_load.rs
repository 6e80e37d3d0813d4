//! The client and the origin of `bench/proxy`. It checks every byte, and panics at a wrong one.
//!
//! `proxy-load PROXY ORIGIN TARGET JOB COUNT`, where a TARGET of `-` means a relay that takes no
//! CONNECT.
#![expect(clippy::print_stdout, reason = "its result goes to bench/proxy.py")]

use std::io::{Read, Write, stdin};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{env, thread};

#[path = "../crates/egress-policy/tests/policy/tls.rs"]
mod tls;

const AT_ONCE: usize = 8;
const BLOCK: usize = 256 * 1024;
const PATIENCE: Option<Duration> = Some(Duration::from_secs(20));

struct Route {
    proxy: String,
    origin: TcpListener,
    request: Option<String>,
    hello: Vec<u8>,
}

fn main() {
    let arguments: Vec<String> = env::args().collect();
    let [_, proxy, origin, target, job, count] = &arguments[..] else { panic!("usage") };
    let route = Route {
        proxy: proxy.clone(),
        origin: TcpListener::bind(origin).unwrap(),
        request: (target != "-")
            .then(|| format!("CONNECT {target}:443 HTTP/1.1\r\nHost: {target}:443\r\n\r\n")),
        hello: tls::hello(target),
    };
    let count: usize = count.parse().unwrap();
    match job.as_str() {
        "set-up" => (0..count / AT_ONCE).for_each(|_| close(route.open(AT_ONCE))),
        "bulk" => bulk(&route, count),
        "idle" => {
            let _held: Vec<_> = (0..count / AT_ONCE).map(|_| route.open(AT_ONCE)).collect();
            println!("open");
            stdin().read_to_end(&mut Vec::new()).unwrap();
        }
        "round-trip" => println!("{}", round_trip(&route, count).as_nanos()),
        _ => panic!("no such job"),
    }
}

impl Route {
    /// Clients and origin sockets, not in pairs, once a hello and a reply have crossed each tunnel.
    fn open(&self, count: usize) -> (Vec<TcpStream>, Vec<TcpStream>) {
        let connect = |_| {
            let mut client = tuned(TcpStream::connect(&self.proxy).unwrap());
            if let Some(request) = &self.request {
                client.write_all(request.as_bytes()).unwrap();
            }
            client
        };
        let mut clients: Vec<_> = (0..count).map(connect).collect();
        for client in &mut clients {
            if self.request.is_some() {
                expect_200(client);
            }
            client.write_all(&self.hello).unwrap();
        }
        let mut origins: Vec<_> =
            (0..count).map(|_| tuned(self.origin.accept().unwrap().0)).collect();
        for origin in &mut origins {
            expect(origin, &self.hello, &mut [0; 4096]);
            origin.write_all(&self.hello).unwrap();
        }
        clients.iter_mut().for_each(|client| expect(client, &self.hello, &mut [0; 4096]));
        (clients, origins)
    }
}

fn close((clients, origins): (Vec<TcpStream>, Vec<TcpStream>)) {
    drop(clients);
    for mut origin in origins {
        assert_eq!(origin.read(&mut [0]).unwrap(), 0);
    }
}

/// Downloads this many MiB in all.
fn bulk(route: &Route, mebibytes: usize) {
    let blocks = (mebibytes << 20) / BLOCK / AT_ONCE;
    // Each block starts at another place in it, so that one lost or repeated is seen.
    let noise: Vec<u8> =
        (0..2 * BLOCK as u32).map(|n| (n.wrapping_mul(n) >> 9 ^ n) as u8).collect();
    let stream = || (0..blocks).map(|number| &noise[number * 64 % BLOCK..][..BLOCK]);
    let (clients, origins) = route.open(AT_ONCE);
    thread::scope(|scope| {
        for mut origin in origins {
            scope.spawn(move || stream().for_each(|block| origin.write_all(block).unwrap()));
        }
        for mut client in clients {
            let mut buffer = vec![0; BLOCK];
            scope.spawn(move || stream().for_each(|block| expect(&mut client, block, &mut buffer)));
        }
    });
}

/// The median.
fn round_trip(route: &Route, count: usize) -> Duration {
    let (mut clients, mut origins) = route.open(1);
    let (client, origin) = (&mut clients[0], &mut origins[0]);
    let time = |number| {
        let (message, started) = ([number as u8; 64], Instant::now());
        client.write_all(&message).unwrap();
        expect(origin, &message, &mut [0; 64]);
        origin.write_all(&message).unwrap();
        expect(client, &message, &mut [0; 64]);
        started.elapsed()
    };
    let mut times: Vec<_> = (0..count).map(time).collect();
    times.sort();
    times[count / 2]
}

fn tuned(stream: TcpStream) -> TcpStream {
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(PATIENCE).unwrap();
    stream
}

fn expect(stream: &mut TcpStream, bytes: &[u8], buffer: &mut [u8]) {
    let arrived = &mut buffer[..bytes.len()];
    stream.read_exact(arrived).unwrap();
    assert!(arrived == bytes, "other bytes arrived");
}

fn expect_200(client: &mut TcpStream) {
    let (mut head, mut length) = ([0; 1024], 0);
    while !head[..length].ends_with(b"\r\n\r\n") {
        let read = client.read(&mut head[length..]).unwrap();
        assert!(read > 0, "the proxy hung up");
        length += read;
    }
    assert_eq!(&head[8..13], b" 200 ", "{}", head[..length].escape_ascii());
}
