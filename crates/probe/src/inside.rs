//! What the kernel says about the container that the probe runs in.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, io};

use serde::{Deserialize, Serialize};
use wire::Secret;
use wire::gvisor::is_the_kernel as is_gvisor;
use wire::layout::{CONTROL_DIR, DEADLINE_FILE, PROBE, PROGRAMS_DIR, SUPERVISOR};

use crate::cgroup::{self, CgroupLimits};
use crate::gvisor::{self, Guards};
use crate::mounts::{self, SeenMount};
use crate::network::{self, SeenNetwork};
use crate::{read, unreadable};

/// A running instance keeps the probe that it started with, so a new field must be an `Option`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inside {
    /// The probe itself, which is started as the app is.
    pub own: SeenProcess,
    pub init: SeenProcess,
    /// The program that PID 1 says it is.
    pub init_program: String,
    pub init_memory_writable: bool,
    /// Whether owners and modes alone keep the app from changing or moving our programs.
    pub programs_are_guarded: Option<bool>,
    /// The inode of each namespace, by its name under /proc/self/ns.
    pub namespaces: BTreeMap<String, u64>,
    pub limits: CgroupLimits,
    pub mounts: Vec<SeenMount>,
    pub real_paths: BTreeMap<String, String>,
    pub network: SeenNetwork,
    pub environment: BTreeMap<String, Secret>,
    /// By path: every process's environment and arguments, and the files that `egress` publishes.
    pub readable: BTreeMap<String, Secret>,
    /// How many more such files there was no room for.
    pub left_out: usize,
    pub deadline: Option<u64>,
    pub deadline_writable: bool,
    /// Unix seconds, by the clock that keeps the deadline.
    pub now: u64,
    pub kernel: Option<Kernel>,
}

/// The one that answers the container's system calls.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kernel {
    Linux { release: String },
    Gvisor(Guards),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenProcess {
    /// Real, effective, saved and file-system.
    pub uids: Vec<u32>,
    /// The same four, then the supplementary ones.
    pub gids: Vec<u32>,
    /// The union of all five sets.
    pub capabilities: u64,
    pub no_new_privileges: bool,
    pub seccomp_filter: bool,
}

/// All that [`Inside::readable`] may hold, so that an app cannot make the reply too long to read.
const READABLE_BYTES: usize = 2 << 20;

impl Inside {
    pub fn gvisor(&self) -> Option<Guards> {
        if let Some(Kernel::Gvisor(guards)) = self.kernel { Some(guards) } else { None }
    }
}

pub fn inspect(paths: Vec<String>) -> io::Result<Inside> {
    let resolve =
        |path: String| Some((path.clone(), fs::canonicalize(path).ok()?.to_str()?.to_owned()));
    let opens_for_writing = |path| File::options().write(true).open(path).is_ok();
    let variables = env::vars_os().map(|(name, value)| {
        (name.to_string_lossy().into_owned(), Secret::new(value.to_string_lossy()))
    });
    let (readable, left_out) = readable()?;
    Ok(Inside {
        own: process("/proc/self/status")?,
        init: init()?,
        init_program: read("/proc/1/cmdline")?.split('\0').next().unwrap_or_default().to_owned(),
        init_memory_writable: opens_for_writing("/proc/1/mem"),
        programs_are_guarded: Some(programs_are_guarded()?),
        namespaces: namespaces()?,
        limits: if is_gvisor() {
            gvisor::limits()
        } else {
            cgroup::limits(Path::new("/sys/fs/cgroup"))
        },
        mounts: mounts::look()?,
        real_paths: paths.into_iter().filter_map(resolve).collect(),
        network: network::look()?,
        environment: variables.collect(),
        readable,
        left_out,
        deadline: File::open(DEADLINE_FILE).ok().and_then(|file| wire::deadline::read(&file)),
        deadline_writable: opens_for_writing(DEADLINE_FILE),
        now: SystemTime::now().duration_since(UNIX_EPOCH).map_err(io::Error::other)?.as_secs(),
        kernel: Some(kernel()?),
    })
}

fn kernel() -> io::Result<Kernel> {
    if is_gvisor() {
        return Ok(Kernel::Gvisor(gvisor::try_guards()));
    }
    Ok(Kernel::Linux { release: read("/proc/sys/kernel/osrelease")?.trim().to_owned() })
}

pub(crate) fn namespaces() -> io::Result<BTreeMap<String, u64>> {
    let inode =
        |kind: &str| Ok((kind.into(), fs::metadata(format!("/proc/self/ns/{kind}"))?.ino()));
    // gVisor makes its inodes up.
    ["ipc", "net", "pid", "uts"].into_iter().filter(|_| !is_gvisor()).map(inode).collect()
}

fn programs_are_guarded() -> io::Result<bool> {
    const STICKY: u32 = 0o1000;
    let mut are_guarded = true;
    for path in ["/", PROGRAMS_DIR, SUPERVISOR, PROBE] {
        let file = fs::symlink_metadata(path)?;
        let is_sticky_top = path == "/" && file.mode() & STICKY != 0;
        are_guarded &= file.uid() == 0 && (file.mode() & 0o022 == 0 || is_sticky_top);
    }
    Ok(are_guarded)
}

/// The supervisor restricts its main thread, and so the probe, by itself. Only an older thread
/// shows what the engine gave, so a flag counts only if every thread has it.
fn init() -> io::Result<SeenProcess> {
    let mut init = process("/proc/1/status")?;
    for thread in fs::read_dir("/proc/1/task")? {
        // A thread that cannot be read has ended meanwhile.
        let Ok(status) = status(thread?.path().join("status")) else { continue };
        let thread = parse_status(&status).ok_or_else(|| unreadable("a thread's status"))?;
        init.capabilities |= thread.capabilities;
        init.no_new_privileges &= thread.no_new_privileges;
        init.seccomp_filter &= thread.seccomp_filter;
    }
    Ok(init)
}

fn process(path: &str) -> io::Result<SeenProcess> {
    parse_status(&status(path)?).ok_or_else(|| unreadable(path))
}

/// gVisor leaves two lines out. The ambient set lies within the permitted one, and the flag that the
/// probe has is one that it inherited from PID 1.
fn status(path: impl AsRef<Path>) -> io::Result<String> {
    let mut defaults = String::new();
    if is_gvisor() {
        defaults =
            format!("CapAmb: 0\nNoNewPrivs: {}\n", u8::from(rustix::thread::no_new_privs()?));
    }
    Ok(defaults + &read(path)?)
}

fn parse_status(status: &str) -> Option<SeenProcess> {
    let fields: BTreeMap<&str, &str> = status.lines().filter_map(|l| l.split_once(':')).collect();
    let numbers = |name: &str| -> Option<Vec<u32>> {
        fields.get(name)?.split_whitespace().map(|number| number.parse().ok()).collect()
    };
    let sets = ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"];
    let capabilities = sets.into_iter().try_fold(0, |all, set| {
        Some(all | u64::from_str_radix(fields.get(set)?.trim(), 16).ok()?)
    })?;
    Some(SeenProcess {
        uids: numbers("Uid")?,
        gids: [numbers("Gid")?, numbers("Groups")?].concat(),
        capabilities,
        no_new_privileges: numbers("NoNewPrivs")? == [1],
        seccomp_filter: numbers("Seccomp").is_some_and(|mode| mode == [2]),
    })
}

fn readable() -> io::Result<(BTreeMap<String, Secret>, usize)> {
    let published = fs::read_dir(CONTROL_DIR).into_iter().flatten().flatten().map(|e| e.path());
    let processes = fs::read_dir("/proc")?
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok())
        .flat_map(|entry| ["environ", "cmdline"].map(|file| entry.path().join(file)));
    let (mut texts, mut room, mut left_out) = (BTreeMap::new(), READABLE_BYTES, 0);
    for path in published.chain(processes) {
        // What cannot be read is gone, or hidden from the app too.
        let Ok(text) = read(&path) else { continue };
        if text.len() > room {
            left_out += 1;
        } else {
            room -= text.len();
            texts.insert(path.display().to_string(), Secret::new(text));
        }
    }
    Ok((texts, left_out))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATUS: &str = "Name:\tx\nUid:\t1 2 3 4\nGid:\t5 5 5 5\nGroups:\t0 \nCapInh:\t0\nCapPrm:\t0\n\
        CapEff:\t01\nCapBnd:\t2000\nCapAmb:\t0\nNoNewPrivs:\t1\nSeccomp:\t2\n";

    #[test]
    fn a_capability_in_any_set_and_a_supplementary_group_count() {
        let expected = SeenProcess {
            uids: vec![1, 2, 3, 4],
            gids: vec![5, 5, 5, 5, 0],
            capabilities: 0x2001,
            no_new_privileges: true,
            seccomp_filter: true,
        };
        assert_eq!(parse_status(STATUS), Some(expected));
    }

    #[test]
    fn a_missing_set_is_not_taken_for_an_empty_one() {
        assert_eq!(parse_status(&STATUS.replace("CapBnd", "Other")), None);
    }
}
