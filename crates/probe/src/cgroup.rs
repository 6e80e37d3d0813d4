//! The limits that the kernel enforces, under either version of cgroups.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// `None` is a limit that is not set, or that cannot be read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CgroupLimits {
    pub memory: Option<u64>,
    /// Bytes of swap on top of the memory.
    pub swap: Option<u64>,
    pub pids: Option<u64>,
    /// Thousandths of a CPU.
    pub millicpus: Option<u64>,
}

pub(crate) fn limits(root: &Path) -> CgroupLimits {
    let unified = root.join("cgroup.controllers").exists();
    parse(unified, |file| crate::read(root.join(file)).ok())
}

fn parse(unified: bool, read: impl Fn(&str) -> Option<String>) -> CgroupLimits {
    let word = |file, index| read(file)?.split_whitespace().nth(index)?.parse::<u64>().ok();
    let number = |file| word(file, 0);
    let share = |quota: Option<u64>, period| quota?.checked_mul(1000)?.checked_div(period?);
    if unified {
        return CgroupLimits {
            memory: number("memory.max"),
            swap: number("memory.swap.max"),
            pids: number("pids.max"),
            millicpus: share(word("cpu.max", 0), word("cpu.max", 1)),
        };
    }
    // Version 1 writes "no limit" as the largest number that it can hold.
    let bytes = |file| number(file).filter(|&bytes| bytes < 1 << 62);
    let memory = bytes("memory/memory.limit_in_bytes");
    let with_swap = bytes("memory/memory.memsw.limit_in_bytes");
    CgroupLimits {
        memory,
        swap: with_swap.zip(memory).map(|(both, memory)| both.saturating_sub(memory)),
        pids: number("pids/pids.max"),
        millicpus: share(number("cpu/cpu.cfs_quota_us"), number("cpu/cpu.cfs_period_us")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(unified: bool, files: &[(&str, &str)]) -> CgroupLimits {
        parse(unified, |name| Some(files.iter().find(|(file, _)| *file == name)?.1.to_owned()))
    }

    #[test]
    fn both_versions_give_the_same_limits() {
        let set = CgroupLimits {
            memory: Some(4096),
            swap: Some(0),
            pids: Some(9),
            millicpus: Some(1500),
        };
        let one = [
            ("memory/memory.limit_in_bytes", "4096\n"),
            ("memory/memory.memsw.limit_in_bytes", "4096\n"),
            ("pids/pids.max", "9\n"),
            ("cpu/cpu.cfs_quota_us", "150000\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
        ];
        let two = [
            ("memory.max", "4096\n"),
            ("memory.swap.max", "0\n"),
            ("pids.max", "9\n"),
            ("cpu.max", "150000 100000\n"),
        ];
        assert_eq!((from(false, &one), from(true, &two)), (set, set));
    }

    #[test]
    fn every_spelling_of_unlimited_is_no_limit() {
        let one = [
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("pids/pids.max", "max\n"),
            ("cpu/cpu.cfs_quota_us", "-1\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
        ];
        assert_eq!(from(false, &one), CgroupLimits::default());
        assert_eq!(
            from(true, &[("memory.max", "max\n"), ("cpu.max", "max 1\n")]),
            CgroupLimits::default()
        );
    }
}
