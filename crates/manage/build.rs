//! Makes a release of `manage` smaller, where the linker and the C library allow it.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

const LINKER_FLAGS: [&str; 2] = [
    // Merges identical functions. GNU ld cannot.
    "-Wl,--icf=all",
    // Needs glibc 2.36.
    "-Wl,-z,pack-relative-relocs",
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if variable("PROFILE") != "release" || variable("HOST") != variable("TARGET") {
        return;
    }
    for flag in LINKER_FLAGS {
        if links_and_runs(flag).unwrap_or(false) {
            println!("cargo::rustc-link-arg-bins={flag}");
        }
    }
}

fn links_and_runs(flag: &str) -> io::Result<bool> {
    let program = PathBuf::from(variable("OUT_DIR")).join("empty");
    let mut rustc = Command::new(variable("RUSTC"))
        .args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'))
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(["-", &format!("-Clink-arg={flag}"), "-o"])
        .arg(&program)
        .stdin(Stdio::piped())
        .spawn()?;
    rustc.stdin.take().expect("it is piped").write_all(b"fn main() {}")?;
    Ok(rustc.wait()?.success() && Command::new(program).status()?.success())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}
