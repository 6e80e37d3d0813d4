//! Keeps the app from lowering PID 1's scheduling priority.
//!
//! The kernel lets any process of our user do that, and a thread at idle priority beside a few
//! hundred busy ones does not wake in time for the deadline. So everything that the main thread
//! starts inherits a seccomp filter, on top of the engine's, which refuses just those calls.

use std::io;
use std::mem::offset_of;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET};
use libc::{seccomp_data, sock_filter};
use rustix::process::Pid;

use crate::sys;

/// `sched_setscheduler`, `sched_setattr` and `setpriority`.
type PrioritySyscalls = [i64; 3];

const NATIVE: PrioritySyscalls =
    [libc::SYS_sched_setscheduler, libc::SYS_sched_setattr, libc::SYS_setpriority];
/// The engine also admits the numbers of the 32-bit sister architecture.
#[cfg(target_arch = "x86_64")]
const COMPAT: PrioritySyscalls = [156, 351, 97];
#[cfg(target_arch = "aarch64")]
const COMPAT: PrioritySyscalls = [156, 380, 97];

pub const ARCH_IS_64_BIT: u32 = 0x8000_0000;
/// Marks the native numbers when a program of the x32 ABI uses them.
pub const X32: u32 = 0x4000_0000;

/// Protects the main thread and `keeper`.
pub fn protect(keeper: Pid) -> io::Result<()> {
    let [native, compat] = [NATIVE, COMPAT].map(|calls| refuse(calls, keeper.as_raw_pid() as u32));
    let choose = [
        load(offset_of!(seccomp_data, arch)),
        jump(BPF_JSET, ARCH_IS_64_BIT, 0, native.len() as u8),
    ];
    rustix::thread::set_no_new_privs(true)?;
    sys::add_seccomp_filter(&[&choose[..], &native, &compat].concat())
}

/// A jump counts the instructions that it skips.
fn refuse(
    [set_scheduler, set_attributes, set_priority]: PrioritySyscalls,
    keeper: u32,
) -> [sock_filter; 14] {
    // The low half of each, which is all that the kernel reads of an `int`.
    let argument = |index: usize| load(offset_of!(seccomp_data, args) + 8 * index);
    [
        load(offset_of!(seccomp_data, nr)),
        statement(BPF_ALU | BPF_AND, !X32),
        jump(BPF_JEQ, set_scheduler as u32, 6, 0),
        jump(BPF_JEQ, set_attributes as u32, 5, 0),
        jump(BPF_JEQ, set_priority as u32, 0, 7),
        // `setpriority` names a kind of target first, and a whole user includes us.
        argument(0),
        jump(BPF_JEQ, libc::PRIO_USER as _, 6, 0),
        argument(1),
        statement(BPF_JMP, 1),
        // The other two name their target first.
        argument(0),
        jump(BPF_JEQ, 1, 2, 0),
        jump(BPF_JEQ, keeper, 1, 0),
        statement(BPF_RET, libc::SECCOMP_RET_ALLOW),
        statement(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ]
}

pub fn load(offset: usize) -> sock_filter {
    statement(BPF_LD | BPF_ABS, offset as u32)
}

pub fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

pub fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { jt, jf, ..statement(BPF_JMP | test, k) }
}
