//! Supplies what Linux and the engine promise, and gVisor does not.
//!
//! There PID 1 takes SIGSTOP like any process, which would hold up the deadline. The engine's filter
//! is not applied, and in a namespace of its own the app would escape the limit on processes. So each
//! child gets a filter that refuses both. SIGKILL for PID 1 only ends the container.

use std::env;
use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use libc::{BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGT, BPF_JSET, BPF_RET, seccomp_data, sock_filter};
use rustix::fs::fstatfs;
use rustix::process::{Resource, Rlimit, setrlimit};
use wire::gvisor::{Bounds, VARIABLE, is_the_kernel, memory};

use crate::priority::{ARCH_IS_64_BIT, X32, jump, load, statement};

const F_SETSIG: u32 = 10;
const NEW_NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

static FILTER: OnceLock<Vec<sock_filter>> = OnceLock::new();

/// Fails unless the container was made for the kernel that it has: its limits depend on that.
pub fn settle_in() -> Result<()> {
    let bounds = match (env::var(VARIABLE), is_the_kernel()) {
        (Err(_), false) => return Ok(()),
        (Ok(bounds), true) => serde_json::from_str::<Bounds>(&bounds).context(VARIABLE)?,
        (Ok(_), false) => bail!("its runtime was taken for gVisor, and is something else"),
        (Err(_), true) => {
            bail!("it is under gVisor; set `runtime` to a name for that with `runsc` in it")
        }
    };
    ensure!(
        memory().is_some_and(|total| total <= bounds.memory),
        "gVisor does not keep the container's limits; remove --ignore-cgroups from its runtimeArgs"
    );
    let most = Some(bounds.processes);
    setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })
        .context("cannot limit processes")?;
    FILTER.get_or_init(filter);
    Ok(())
}

/// What the app writes to an overlay of gVisor's cannot be measured, and does not reach a volume.
pub fn require_on_disk(folder: &OwnedFd) -> Result<()> {
    ensure!(
        !is_the_kernel() || fstatfs(folder)?.f_type != libc::OVERLAYFS_SUPER_MAGIC,
        "gVisor puts an overlay where the app writes; add --overlay2=none to its runtimeArgs"
    );
    Ok(())
}

/// `None` under Linux. PID 1 goes without it, since it stops processes for a pause.
pub fn filter_for_children() -> Option<&'static [sock_filter]> {
    FILTER.get().map(Vec::as_slice)
}

/// An argument's index, a mask for it, a test and its operand.
type Condition = (usize, u32, u32, u32);

fn filter() -> Vec<sock_filter> {
    let is = |index, value| (index, u32::MAX, BPF_JEQ, value);
    let stop = libc::SIGSTOP as u32;
    let makes_namespace = (0, u32::MAX, BPF_JSET, NEW_NAMESPACES as u32);
    // Any thread's number stands for its process, and PID 1 makes threads as it goes. So only a
    // group can be stopped, and no child can join ours.
    let names_a_process = [(0, 1 << 31, BPF_JEQ, 0), (0, u32::MAX, BPF_JGT, 0)];
    let rules: [(i64, &[Condition]); 11] = [
        // gVisor lets a tracer change a call after this filter has passed it.
        (libc::SYS_ptrace, &[]),
        (libc::SYS_kill, &[is(1, stop), names_a_process[0], names_a_process[1]]),
        (libc::SYS_tkill, &[is(1, stop)]),
        (libc::SYS_rt_sigqueueinfo, &[is(1, stop)]),
        (libc::SYS_pidfd_send_signal, &[is(1, stop)]),
        (libc::SYS_tgkill, &[is(0, 1), is(2, stop)]),
        (libc::SYS_rt_tgsigqueueinfo, &[is(0, 1), is(2, stop)]),
        (libc::SYS_fcntl, &[is(1, F_SETSIG), is(2, stop)]),
        // The signal that the child's parent gets as it exits.
        (libc::SYS_clone, &[(0, 0xff, BPF_JEQ, stop)]),
        (libc::SYS_clone, &[makes_namespace]),
        (libc::SYS_unshare, &[makes_namespace]),
    ];
    let mut filter = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(BPF_JSET, ARCH_IS_64_BIT, 1, 0),
        fail(libc::ENOSYS),
    ];
    filter.extend(rules.into_iter().flat_map(|(call, when)| refuse(call, when, libc::EPERM)));
    // A filter cannot read its arguments. Libraries then use `clone`.
    filter.extend(refuse(libc::SYS_clone3, &[], libc::ENOSYS));
    filter.push(statement(BPF_RET, libc::SECCOMP_RET_ALLOW));
    filter
}

/// Goes on to the next rule at the first condition that does not hold.
fn refuse(call: i64, conditions: &[Condition], errno: i32) -> Vec<sock_filter> {
    let of_call = (offset_of!(seccomp_data, nr), !X32, BPF_JEQ, call as u32);
    let of_arguments = conditions.iter().map(|&(index, mask, test, operand)| {
        (offset_of!(seccomp_data, args) + 8 * index, mask, test, operand)
    });
    let mut rule = Vec::new();
    for (done, (offset, mask, test, operand)) in
        [of_call].into_iter().chain(of_arguments).enumerate()
    {
        let rest = 3 * (conditions.len() - done) + 1;
        rule.extend([
            load(offset),
            statement(BPF_ALU | BPF_AND, mask),
            jump(test, operand, 0, rest as u8),
        ]);
    }
    rule.push(fail(errno));
    rule
}

fn fail(errno: i32) -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)
}
