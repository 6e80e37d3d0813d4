//! Requests to the kernel's network code, for which our images have no `ip` or `nft`.

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketType, recv, send, socket};

const HEADER: usize = size_of::<libc::nlmsghdr>();

pub fn message(kind: u16, flags: i32, body: &[u8]) -> Vec<u8> {
    let (length, flags) = ((HEADER + body.len()) as u32, (flags | libc::NLM_F_REQUEST) as u16);
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat()
}

pub fn attribute(kind: u16, payload: &[u8]) -> Vec<u8> {
    let length = 4 + payload.len();
    let mut bytes = [&(length as u16).to_ne_bytes(), &kind.to_ne_bytes(), payload].concat();
    bytes.resize(length.next_multiple_of(4), 0);
    bytes
}

/// Sends messages of which so many ask for an answer. It fails at the first that was refused.
pub fn exchange(protocol: Option<Protocol>, messages: &[u8], answers: usize) -> Result<()> {
    let kernel = socket(AddressFamily::NETLINK, SocketType::RAW, protocol)?;
    send(&kernel, messages, SendFlags::empty())?;
    for _ in 0..answers {
        let mut answer = [0; 256];
        // The kernel has done its work within the `send`.
        let (length, _) = recv(&kernel, &mut answer, RecvFlags::DONTWAIT)?;
        let code = answer[..length].get(HEADER..).and_then(<[u8]>::first_chunk);
        match i32::from_ne_bytes(*code.context("the kernel's answer is too short")?) {
            0 => {}
            code => return Err(Errno::from_raw_os_error(-code).into()),
        }
    }
    Ok(())
}
