//! The client and the origin of `bench/proxy`. It checks every byte, and panics at a wrong one.
//!
//! `proxy-load ORIGIN JOB COUNT PROXY[/HOST]...`, where a proxy without a host takes no CONNECT.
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

struct Route<'a> {
    proxy: &'a str,
    origin: &'a TcpListener,
    request: Option<String>,
    hello: Vec<u8>,
}

fn main() {
    let arguments: Vec<String> = env::args().collect();
    let [_, origin, job, count, proxies @ ..] = &arguments[..] else { panic!("too few arguments") };
    let origin = TcpListener::bind(origin).unwrap();
    let routes: Vec<_> = proxies.iter().map(|proxy| Route::new(proxy, &origin)).collect();
    let route = &routes[0];
    let count: usize = count.parse().unwrap();
    match job.as_str() {
        "set-up" => (0..count / AT_ONCE).for_each(|_| close(route.open(AT_ONCE))),
        "bulk" => bulk(route, count),
        "idle" => {
            let _held: Vec<_> = (0..count / AT_ONCE).map(|_| route.open(AT_ONCE)).collect();
            println!("open");
            stdin().read_to_end(&mut Vec::new()).unwrap();
        }
        "round-trip" => {
            round_trips(&routes, count).for_each(|time| println!("{}", time.as_nanos()))
        }
        _ => panic!("no such job"),
    }
}

impl<'a> Route<'a> {
    fn new(argument: &'a str, origin: &'a TcpListener) -> Self {
        let (proxy, host) = argument.split_once('/').unwrap_or((argument, ""));
        let request = format!("CONNECT {host}:443 HTTP/1.1\r\nHost: {host}:443\r\n\r\n");
        Self {
            proxy,
            origin,
            request: (!host.is_empty()).then_some(request),
            hello: tls::hello(host),
        }
    }

    /// Clients and origin sockets, not in pairs, once a hello and a reply have crossed each tunnel.
    fn open(&self, count: usize) -> (Vec<TcpStream>, Vec<TcpStream>) {
        let connect = |_| {
            let mut client = tuned(TcpStream::connect(self.proxy).unwrap());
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

/// The median of each route. They take short turns, so that all meet the same noise.
fn round_trips(routes: &[Route], count: usize) -> impl Iterator<Item = Duration> {
    const TURN: usize = 50;
    let mut tunnels: Vec<_> = routes.iter().map(|route| (route.open(1), Vec::new())).collect();
    for _ in 0..count / TURN {
        for ((clients, origins), times) in &mut tunnels {
            times.extend((0..TURN).map(|n| round_trip(&mut clients[0], &mut origins[0], n as u8)));
        }
    }
    tunnels.into_iter().map(move |(_, mut times)| *times.select_nth_unstable(count / 2).1)
}

fn round_trip(client: &mut TcpStream, origin: &mut TcpStream, byte: u8) -> Duration {
    let (message, started) = ([byte; 64], Instant::now());
    client.write_all(&message).unwrap();
    expect(origin, &message, &mut [0; 64]);
    origin.write_all(&message).unwrap();
    expect(client, &message, &mut [0; 64]);
    started.elapsed()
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
