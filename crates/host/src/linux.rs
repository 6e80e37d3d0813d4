//! Every call on the host's side that only Linux has. A port to another system replaces this file.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open, openat};
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::net::UnixStream;
use tokio::process::Command;

/// Takes a name that is the same for all users, and that the kernel frees however its holder ends.
pub(crate) fn listen_at_name(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

pub(crate) async fn connect_to_name(name: &str) -> io::Result<UnixStream> {
    UnixStream::connect(format!("\0{name}")).await
}

/// Has the kernel kill the command if we end first, however that happens.
#[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
pub fn end_with_us(command: &mut Command) {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

/// A short path to what is open, whatever its own path, and even if it has none.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Opens a path only to ask about it, which needs no right to read it.
pub fn open_to_look(path: &Path) -> io::Result<File> {
    Ok(open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// What `folder` has under this name. A link is not followed.
pub fn metadata_in(folder: &File, name: &str) -> io::Result<Metadata> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    File::from(openat(folder, name, flags, Mode::empty())?).metadata()
}

/// A file on the disk of `folder`, with no name until [`give_name`]. The umask applies to `mode`.
pub fn nameless_file(folder: &File, mode: u32) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    Ok(openat(folder, ".", flags, Mode::from_raw_mode(mode))?.into())
}

/// Fails if something has that name.
pub fn give_name(file: &File, folder: &File, name: &str) -> io::Result<()> {
    Ok(linkat(CWD, path_of(file), folder, name, AtFlags::SYMLINK_FOLLOW)?)
}

/// Writes out all that is pending for the disk that holds `path`.
pub fn sync_disk(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(path)?)?)
}

pub fn mount_points() -> io::Result<Vec<PathBuf>> {
    Ok(mount_points_in(&String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?)))
}

/// The destinations in all routing tables, since some VPNs keep theirs in a table of their own.
/// Default routes are left out, also those that a VPN splits in parts.
pub fn routes() -> io::Result<Vec<Ipv4Net>> {
    Ok(routes_in(&fs::read_to_string("/proc/net/fib_trie")?))
}

fn mount_points_in(mountinfo: &str) -> Vec<PathBuf> {
    let points = mountinfo.lines().filter_map(|line| line.split(' ').nth(4));
    points.map(|point| wire::proc_table::unescape(point.as_bytes())).collect()
}

fn routes_in(tables: &str) -> Vec<Ipv4Net> {
    let leaves = tables.split("|-- ").filter_map(|leaf| leaf.split_once('\n'));
    let routes = leaves.flat_map(|(address, lines)| {
        let prefixes = lines.split_whitespace().filter(|word| word.starts_with('/'));
        prefixes.filter_map(move |prefix| format!("{address}{prefix}").parse::<Ipv4Net>().ok())
    });
    routes.filter(|route| route.prefix_len() >= 8).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_come_from_every_table_and_are_no_defaults() {
        let tables = "Id 52:\n  |-- 10.0.0.0\n     /8 link UNICAST\nMain:\n  +-- 0.0.0.0/0 2 0 2\n     \
            |-- 0.0.0.0\n        /1 universe UNICAST\n        /0 universe UNICAST\n     \
            +-- 192.168.0.0/16 2 0 2\n        |-- 192.168.1.0\n           /24 link UNICAST\n";
        assert_eq!(
            routes_in(tables),
            ["10.0.0.0/8", "192.168.1.0/24"].map(|it| it.parse().unwrap())
        );
    }

    #[test]
    fn a_mount_point_may_hold_a_space() {
        let points = mount_points_in("9 1 0:1 / /my\\040tools/disk rw - a b c");
        assert_eq!(points, [Path::new("/my tools/disk")]);
    }
}
