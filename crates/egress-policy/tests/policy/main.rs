//! No test here opens a socket, so any address may appear.

mod addresses;
mod builds;
mod client_hello;
mod names;
mod rules;
mod tls;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
