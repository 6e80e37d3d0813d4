//! Builds the programs that run inside containers, statically, and compresses them into `OUT_DIR`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use lzma_rust2::{Lzma2Options, Lzma2Writer};
use sha2::{Digest, Sha256};

/// In the order of `Program`. Those that every app's image needs come out first.
const PROGRAMS: [&str; 4] = ["supervisor", "probe", "demo", "egress-proxy"];
/// Reaches into the program before, so what they share (libc, std, TLS) takes little room again.
const WINDOW_BYTES: u32 = 8 << 20;
/// Gives a debug build the programs of a release, so that whoever needs both builds them once.
const OPTIMISE: &str = "PADDOCK_OPTIMISED_PROGRAMS";

fn main() -> io::Result<()> {
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    // Clippy runs nothing, and has an OUT_DIR of its own.
    if env::var("RUSTC_WORKSPACE_WRAPPER").is_ok_and(|path| path.ends_with("clippy-driver")) {
        println!("cargo::rerun-if-changed=build.rs");
        return embed(&[], &out_dir);
    }

    let package = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    let workspace = package.ancestors().nth(2).expect("this is WORKSPACE/crates/embedded");
    let built = build(workspace, &out_dir);

    let mut inputs = BTreeSet::from(["Cargo.toml", "Cargo.lock"].map(|name| workspace.join(name)));
    let mut programs = Vec::new();
    for path in PROGRAMS.map(|program| built.join(program)) {
        inputs.extend(inputs_of(&path, workspace)?);
        programs.push(fs::read(path)?);
    }
    for path in inputs {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    embed(&programs, &out_dir)
}

fn embed(programs: &[Vec<u8>], out_dir: &Path) -> io::Result<()> {
    let all = programs.concat();
    // Higher presets take three times as long, for a twentieth of the size.
    let mut options = Lzma2Options::with_preset(1);
    options.lzma_options.dict_size = WINDOW_BYTES;
    let mut stream = Lzma2Writer::new(Vec::new(), options);
    stream.write_all(&all)?;
    fs::write(out_dir.join("programs.lzma2"), stream.finish()?)?;

    let (hash, lengths) = (Sha256::digest(&all), Vec::from_iter(programs.iter().map(Vec::len)));
    let constants = format!(
        r#"const PROGRAMS_HASH: &str = "{hash:.12x}";
const WINDOW_BYTES: u32 = {WINDOW_BYTES};
const LENGTHS: &[usize] = &{lengths:?};
static COMPRESSED: &[u8] = include_bytes!("programs.lzma2");
"#
    );
    fs::write(out_dir.join("programs.rs"), constants)
}

/// Returns the folder that holds the programs.
fn build(workspace: &Path, out_dir: &Path) -> PathBuf {
    println!("cargo::rerun-if-env-changed={OPTIMISE}");
    let optimises = variable("PROFILE") == "release" || env::var_os(OPTIMISE).is_some();
    let (profile, folder) = if optimises { ("runtime", "runtime") } else { ("dev", "debug") };
    let target = variable("TARGET");
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. Beside PROFILE, check, test and build share it.
    let target_dir = out_dir.ancestors().nth(4).expect("OUT_DIR is nested").join("static");

    let status = Command::new(variable("CARGO"))
        .current_dir(workspace)
        .args(["build", "--locked", "--profile", profile, "--target", &target, "--target-dir"])
        .arg(&target_dir)
        .args(PROGRAMS.iter().flat_map(|program| ["--package", program]))
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Cstrip=symbols")
        .env("CARGO_BUILD_DEP_INFO_BASEDIR", workspace)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        // It differs between the outer builds, and ring is rebuilt whenever it changes.
        .env_remove("OUT_DIR")
        .status()
        .expect("cargo runs");
    assert!(status.success(), "the in-container programs did not build");
    target_dir.join(target).join(folder)
}

/// The workspace's files that went into a program: the sources in cargo's dep-info file, and the
/// manifests above them.
fn inputs_of(program: &Path, workspace: &Path) -> io::Result<Vec<PathBuf>> {
    let rule = fs::read_to_string(program.with_extension("d"))?;
    // It reads `PROGRAM: SOURCE SOURCE`, with a backslash before each space within a path.
    let rule = rule.trim_end().replace("\\ ", "\0");
    let mut inputs = Vec::new();
    for word in rule.split(' ').skip(1) {
        let source = workspace.join(word.replace('\0', " "));
        let mut manifests = source.ancestors().map(|folder| folder.join("Cargo.toml"));
        inputs.extend(manifests.find(|manifest| manifest.is_file()));
        inputs.push(source);
    }
    Ok(inputs)
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}
