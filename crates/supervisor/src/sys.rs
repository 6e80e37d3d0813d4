//! The system calls that have no safe wrapper. All `unsafe` of this crate is here.
#![allow(unsafe_code)]

use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, ptr};

use rustix::process::{Pid, Resource, Rlimit};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A signal as a signalfd reports it.
pub struct Received {
    pub number: i32,
    /// Sent by the engine, not by a process of the container or by the kernel.
    pub from_outside: bool,
}

impl Received {
    pub const SIZE: usize = size_of::<libc::signalfd_siginfo>();

    pub fn parse(record: &[u8; Self::SIZE]) -> Self {
        let field = |at: usize| i32::from_ne_bytes(std::array::from_fn(|byte| record[at + byte]));
        Self {
            number: field(offset_of!(libc::signalfd_siginfo, ssi_signo)),
            from_outside: field(offset_of!(libc::signalfd_siginfo, ssi_pid)) == 0
                && field(offset_of!(libc::signalfd_siginfo, ssi_code)) == libc::SI_USER,
        }
    }
}

/// Blocks the signals that the C library lets us block, here and in threads started later, and
/// returns a descriptor to read them.
pub fn capture_signals() -> io::Result<OwnedFd> {
    let mut all = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set before the others read it, and the descriptor is new.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        check(libc::sigprocmask(libc::SIG_SETMASK, all.as_ptr(), ptr::null_mut()))?;
        let signals = libc::signalfd(-1, all.as_ptr(), libc::SFD_CLOEXEC);
        Ok(OwnedFd::from_raw_fd(check(signals)?))
    }
}

/// Blocks the C library's own signals too, in this thread. Once there is a second thread it handles
/// one of them, and a thread that is flooded with that one runs nothing but the handler.
pub fn block_every_signal() -> io::Result<()> {
    let (all, none) = (u64::MAX, ptr::null_mut::<u64>());
    // SAFETY: the kernel only reads the set, whose size it is told. The library needs its signals
    // only to cancel a thread or to change the user, and we do neither.
    let result = unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_BLOCK,
            &raw const all,
            none,
            size_of::<u64>(),
        )
    };
    check(result as i32).map(drop)
}

/// Every process of the container but PID 1.
pub fn other_processes() -> impl Iterator<Item = Pid> {
    try_other_processes().into_iter().flatten()
}

pub fn try_other_processes() -> io::Result<impl Iterator<Item = Pid>> {
    let entries = std::fs::read_dir("/proc")?.flatten();
    let pids = entries.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?));
    Ok(pids.filter(|pid| !pid.is_init()))
}

pub fn threads(pid: Pid) -> u64 {
    let tasks = std::fs::metadata(format!("/proc/{}/task", pid.as_raw_pid()));
    tasks.map_or(0, |tasks| tasks.nlink().saturating_sub(2))
}

/// Unlike rustix, this takes any number, and -1 for every process that we may signal.
pub fn kill(target: i32, signal: i32) {
    // SAFETY: no memory is involved.
    unsafe { libc::kill(target, signal) };
}

/// Ends all threads with no clean-up that could block. The kernel then kills the whole container.
pub fn exit(code: u8) -> ! {
    // SAFETY: no memory is involved.
    unsafe { libc::_exit(code.into()) }
}

/// What a child does between fork and exec, besides unblocking signals and starting a session.
#[derive(Default)]
pub struct Setup {
    /// Its hard [`marking_limit`].
    pub mark: Option<u64>,
    /// Whether its stdin becomes its controlling terminal.
    pub terminal: bool,
    /// Becomes its descriptor 3. It must stay open until the spawn returns.
    pub results: Option<RawFd>,
    /// None is above PID 1's own.
    pub ulimits: Vec<(Resource, Rlimit)>,
    pub filter: Option<&'static [libc::sock_filter]>,
}

pub fn set_up(command: &mut Command, setup: Setup) {
    let marking_limit = marking_limit();
    let in_child = move || {
        let mut none = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the set before it is read.
        unsafe {
            libc::sigemptyset(none.as_mut_ptr());
            check(libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut()))?;
        }
        // SAFETY: no memory is involved. gVisor returns 0, which rustix would take for a process.
        check(unsafe { libc::setsid() })?;
        if setup.mark.is_some() {
            let limit = Rlimit { current: setup.mark, maximum: setup.mark };
            rustix::process::setrlimit(marking_limit, limit)?;
        }
        if setup.terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        if let Some(results) = setup.results {
            // SAFETY: descriptor 3 is the first that PID 1 opened, which the child does not use.
            check(unsafe { libc::dup2(results, 3) })?;
        }
        for (resource, limit) in &setup.ulimits {
            rustix::process::setrlimit(*resource, *limit)?;
        }
        setup.filter.map_or(Ok(()), add_seccomp_filter)
    };
    // SAFETY: the closure makes only system calls. It neither allocates nor locks.
    unsafe { command.pre_exec(in_child) };
}

/// A limit that the kernel hands down and does not enforce. gVisor lets nobody set the rarer one.
pub fn marking_limit() -> Resource {
    if wire::gvisor::is_the_kernel() { Resource::Rss } else { Resource::Locks }
}

/// A process's hard [`marking_limit`], if it exists and is of our user.
pub fn mark_of(pid: Pid) -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for the write, and a null new limit changes nothing.
    let result =
        unsafe { libc::prlimit64(pid.as_raw_pid(), marking_limit() as _, ptr::null(), &mut limit) };
    (result == 0).then_some(limit.rlim_max)
}

/// Applies to this thread, and to every thread and process that it starts from now on.
pub fn add_seccomp_filter(filter: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only reads the program, during the call.
    check(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }).map(drop)
}

/// The same, and returns the descriptor on which the calls that it holds up arrive.
pub fn add_seccomp_listener(filter: &[libc::sock_filter]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the kernel only reads the program, during the call, and the descriptor is new.
    unsafe {
        let listener = libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program);
        Ok(OwnedFd::from_raw_fd(check(listener as i32)?))
    }
}

pub fn receive_call(listener: &OwnedFd) -> io::Result<libc::seccomp_notif> {
    let mut call = MaybeUninit::<libc::seccomp_notif>::zeroed();
    // SAFETY: the request names the structure's size, and any bits are valid for its integers.
    unsafe {
        check(libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_RECV,
            call.as_mut_ptr(),
        ))?;
        Ok(call.assume_init())
    }
}

/// Without an error number the call goes ahead.
pub fn answer_call(listener: &OwnedFd, id: u64, errno: Option<i32>) -> io::Result<()> {
    let flags = if errno.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
    let answer = libc::seccomp_notif_resp { id, val: 0, error: -errno.unwrap_or(0), flags };
    // SAFETY: the kernel only reads the answer, whose size the request names.
    let result = unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer)
    };
    check(result).map(drop)
}

/// To disks, by the processes that we have reaped.
pub fn bytes_written_by_children() -> u64 {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: `usage` is valid for the write, and any bits are valid for its integers.
    let usage = unsafe {
        libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr());
        usage.assume_init()
    };
    usage.ru_oublock.unsigned_abs() * 512
}

/// Lets the runtime wait for a descriptor, which becomes non-blocking.
pub fn watch(descriptor: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    // SAFETY: an `OwnedFd` stays open while it is owned, and no caller replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
