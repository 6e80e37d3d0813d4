//! Builds the programs that run inside containers, statically, for `src/runtime.rs` to embed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use sha2::{Digest, Sha256};

const PROGRAMS: [&str; 4] = ["egress-proxy", "supervisor", "probe", "demo"];

fn main() {
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    watch_sources(&workspace);
    let built = build(&workspace);

    let mut hash = Sha256::new();
    for program in PROGRAMS {
        hash.update(fs::read(built.join(program)).expect("cargo built it"));
    }
    println!("cargo::rustc-env=PADDOCK_RUNTIME_DIR={}", built.display());
    println!("cargo::rustc-env=PADDOCK_RUNTIME_HASH={:.12x}", hash.finalize());
}

fn watch_sources(workspace: &Path) {
    let crates = fs::read_dir(workspace.join("crates")).expect("the workspace has crates");
    let others =
        crates.flatten().map(|entry| entry.path()).filter(|path| !path.ends_with("manage"));
    let rest = ["sandbox/demo", "Cargo.toml", "Cargo.lock"].map(|path| workspace.join(path));
    for path in others.chain(rest) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
}

/// Returns the folder that holds the programs.
fn build(workspace: &Path) -> PathBuf {
    let (profile, folder) = match variable("PROFILE").as_str() {
        "release" => ("runtime", "runtime"),
        _ => ("dev", "debug"),
    };
    let target = variable("TARGET");
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. Beside PROFILE, check, clippy and build share it.
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    let target_dir = out_dir.ancestors().nth(4).expect("OUT_DIR is nested").join("static");

    let status = Command::new(variable("CARGO"))
        .current_dir(workspace)
        .args(["build", "--locked", "--profile", profile, "--target", &target, "--target-dir"])
        .arg(&target_dir)
        .args(PROGRAMS.iter().flat_map(|program| ["--package", program]))
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Cstrip=symbols")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        // It differs between clippy and build, and ring is rebuilt whenever it changes.
        .env_remove("OUT_DIR")
        .status()
        .expect("cargo runs");
    assert!(status.success(), "the in-container programs did not build");
    target_dir.join(target).join(folder)
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}
