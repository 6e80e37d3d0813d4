//! `fallocate` can take a whole disk between two looks, so each call waits for the watcher's leave.
//!
//! The other ways to do the same are refused: its `ioctl`s, its 32-bit form, and io_uring, which
//! current engines refuse too.

use std::io;
use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use libc::{BPF_ALU, BPF_AND, BPF_JEQ, BPF_JSET, BPF_RET, seccomp_data, sock_filter};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::priority::{ARCH_IS_64_BIT, X32, jump, load, statement};
use crate::sys;

/// After a grant, the next waits as long as writing that much would have taken at this rate.
pub const BYTES_PER_SECOND: f64 = 4e9;

/// `fallocate`, `ioctl`, its other number if it has one, and `io_uring_setup`.
type FallocateSyscalls = [i64; 4];

#[cfg(target_arch = "x86_64")]
const ABIS: [FallocateSyscalls; 2] =
    [[libc::SYS_fallocate, libc::SYS_ioctl, 514, 425], [324, 54, 54, 425]];
#[cfg(target_arch = "aarch64")]
const ABIS: [FallocateSyscalls; 2] =
    [[libc::SYS_fallocate, libc::SYS_ioctl, libc::SYS_ioctl, 425], [352, 54, 54, 425]];

/// `FS_IOC_RESVSP`, `FS_IOC_RESVSP64` and `FS_IOC_ZERO_RANGE`, less their size and direction.
const ALLOCATING_IOCTLS: [u32; 3] = [0x5828, 0x582a, 0x5839];
const FREEING_MODES: i32 = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_COLLAPSE_RANGE;
/// As on a file system that lacks it, which most programs answer by writing.
const UNSUPPORTED: u32 = libc::SECCOMP_RET_ERRNO | libc::EOPNOTSUPP as u32;

pub struct FallocateGate {
    /// `None` where the kernel cannot ask us, and refuses every call instead.
    requests: Option<OwnedFd>,
    opens: Instant,
}

impl FallocateGate {
    /// Applies to everything that this thread starts from now on.
    pub fn install() -> io::Result<Self> {
        let requests = sys::add_seccomp_listener(&filter(libc::SECCOMP_RET_USER_NOTIF)).ok();
        if requests.is_none() {
            sys::add_seccomp_filter(&filter(UNSUPPORTED))?;
        }
        Ok(Self { requests, opens: Instant::now() })
    }

    /// Waits that long at most, and returns whether a call is waiting for [`answer`](Self::answer).
    pub fn wait(&self, time: Duration) -> bool {
        let closed_for = self.opens.saturating_duration_since(Instant::now());
        let Some(requests) = self.requests.as_ref().filter(|_| closed_for.is_zero()) else {
            std::thread::sleep(if closed_for.is_zero() { time } else { time.min(closed_for) });
            return false;
        };
        let mut watched = [PollFd::new(requests, PollFlags::IN)];
        if poll(&mut watched, Some(&Timespec::try_from(time).unwrap_or_default())).is_err() {
            // The app has taken our right to descriptors.
            std::thread::sleep(time);
        }
        watched[0].revents().contains(PollFlags::IN)
    }

    /// `refusal` gives the error number for a call that asks for so many bytes, if it must fail.
    /// Returns the bytes that were granted.
    pub fn answer(&mut self, refusal: impl FnOnce(i64) -> Option<i32>) -> u64 {
        let Some(requests) = &self.requests else { return 0 };
        // This fails if a signal has taken the caller out of its wait.
        let Ok(call) = sys::receive_call(requests) else { return 0 };
        let bytes = call.data.args[3].cast_signed().max(0);
        let refusal = refusal(bytes);
        if sys::answer_call(requests, call.id, refusal).is_err() {
            // Before Linux 5.5, a call can only be refused.
            let _ = sys::answer_call(requests, call.id, Some(libc::EOPNOTSUPP));
        } else if refusal.is_none() {
            self.opens = Instant::now() + Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
            return bytes.unsigned_abs();
        }
        0
    }
}

fn filter(on_native_call: u32) -> Vec<sock_filter> {
    let (native, compat) = (screen(ABIS[0], on_native_call), screen(ABIS[1], UNSUPPORTED));
    let choose = [
        load(offset_of!(seccomp_data, arch)),
        jump(BPF_JSET, ARCH_IS_64_BIT, 0, native.len() as u8),
    ];
    [&choose[..], &native, &compat].concat()
}

/// A jump counts the instructions that it skips.
fn screen(
    [fallocate, ioctl, other_ioctl, io_uring]: FallocateSyscalls,
    on_call: u32,
) -> [sock_filter; 17] {
    let second_argument = load(offset_of!(seccomp_data, args) + 8);
    [
        load(offset_of!(seccomp_data, nr)),
        statement(BPF_ALU | BPF_AND, !X32),
        jump(BPF_JEQ, io_uring as u32, 13, 0),
        jump(BPF_JEQ, ioctl as u32, 5, 0),
        jump(BPF_JEQ, other_ioctl as u32, 4, 0),
        jump(BPF_JEQ, fallocate as u32, 0, 8),
        second_argument,
        jump(BPF_JSET, FREEING_MODES as u32, 6, 0),
        statement(BPF_RET, on_call),
        second_argument,
        statement(BPF_ALU | BPF_AND, 0xffff),
        jump(BPF_JEQ, ALLOCATING_IOCTLS[0], 3, 0),
        jump(BPF_JEQ, ALLOCATING_IOCTLS[1], 2, 0),
        jump(BPF_JEQ, ALLOCATING_IOCTLS[2], 1, 0),
        statement(BPF_RET, libc::SECCOMP_RET_ALLOW),
        statement(BPF_RET, UNSUPPORTED),
        statement(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ]
}
