//! What the container uses of its CPU, memory and disk, for whoever watches it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rustix::process::Pid;
use session_protocol::Consumption;
use wire::gvisor;

use crate::cgroup::number_in;
use crate::cpu_time::CpuTime;
use crate::disk::Gauge;
use crate::sys;

pub fn now(gauge: &Gauge) -> Consumption {
    let found = if gvisor::is_the_kernel() {
        under_gvisor()
    } else {
        in_cgroup(|name| fs::read_to_string(Path::new("/sys/fs/cgroup").join(name)).ok())
    };
    let (disk, disk_limit) = gauge.read().unzip();
    Consumption { disk, disk_limit, ..found }
}

/// Each value by its name in version 2, or else in version 1.
fn in_cgroup(read: impl Fn(&str) -> Option<String>) -> Consumption {
    let number = |name, prefix| number_in(&read(name)?, prefix);
    let memory = number("memory.current", "").or(number("memory/memory.usage_in_bytes", ""));
    let cache = number("memory.stat", "inactive_file ")
        .or(number("memory/memory.stat", "total_inactive_file "));
    let share = read("cpu.max")
        .or_else(|| Some(read("cpu/cpu.cfs_quota_us")? + &read("cpu/cpu.cfs_period_us")?));
    let cpus = |share: String| {
        let mut numbers = share.split_whitespace().map(str::parse::<u32>);
        Some(f64::from(numbers.next()?.ok()?) / f64::from(numbers.next()?.ok()?))
    };
    Consumption {
        cpu_time: (number("cpu.stat", "usage_usec ").map(Duration::from_micros)).or(number(
            "cpuacct/cpuacct.usage",
            "",
        )
        .map(Duration::from_nanos)),
        cpu_limit: share.and_then(cpus),
        memory: memory.map(|all| all.saturating_sub(cache.unwrap_or(0))),
        memory_limit: number("memory.max", "").or(number("memory/memory.limit_in_bytes", "")),
        ..Consumption::default()
    }
}

/// It shows the container as a whole machine, and hides the cgroup.
fn under_gvisor() -> Consumption {
    let time = |pid: Pid| CpuTime::of(Path::new(&format!("/proc/{}", pid.as_raw_pid())));
    let times = sys::other_processes().chain([Pid::INIT]).filter_map(time);
    let memory_limit = gvisor::memory();
    Consumption {
        cpu_time: Some(times.map(|it| it.user + it.kernel).sum()),
        memory: memory_limit.zip(gvisor::free_memory()).map(|(all, free)| all.saturating_sub(free)),
        memory_limit,
        ..Consumption::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(files: &[(&str, &str)]) -> Consumption {
        in_cgroup(|name| files.iter().find(|it| it.0 == name).map(|it| it.1.to_owned()))
    }

    #[test]
    fn both_versions_of_cgroups_give_the_same() {
        let v2 = of(&[
            ("cpu.stat", "usage_usec 2500000\nuser_usec 9\n"),
            ("cpu.max", "150000 100000\n"),
            ("memory.current", "900\n"),
            ("memory.stat", "anon 1\ninactive_file 200\n"),
            ("memory.max", "4096\n"),
        ]);
        let v1 = of(&[
            ("cpuacct/cpuacct.usage", "2500000000\n"),
            ("cpu/cpu.cfs_quota_us", "150000\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
            ("memory/memory.usage_in_bytes", "900\n"),
            ("memory/memory.stat", "inactive_file 7\ntotal_inactive_file 200\n"),
            ("memory/memory.limit_in_bytes", "4096\n"),
        ]);
        let expected = Consumption {
            cpu_time: Some(Duration::from_millis(2500)),
            cpu_limit: Some(1.5),
            memory: Some(700),
            memory_limit: Some(4096),
            ..Consumption::default()
        };
        assert_eq!([v1, v2], [expected; 2]);
        assert_eq!(of(&[("cpu.max", "max 100000\n")]), Consumption::default());
    }
}
