//! A line as a connection to an SSH agent. BuildKit passes on only the agent's own requests, so a
//! call is data to be signed, and its answer is the signature. No key exists.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::frame::read_sized;
use crate::{Answer, Line};

const FAILURE: u8 = 5;
const SIGN_REQUEST: u8 = 13;
const SIGN_RESPONSE: u8 = 14;
const KEY_TYPE: &[u8] = b"ssh-ed25519";

/// The step's end. Takes an encoded [`Call`](crate::Call).
pub async fn call(
    agent: &mut (impl AsyncRead + AsyncWrite + Unpin),
    body: &[u8],
) -> io::Result<Answer> {
    let key = strings(&[KEY_TYPE, &[0; 32]]);
    let no_flags = [0; 4];
    let request = [&[SIGN_REQUEST][..], &strings(&[&key, body]), &no_flags].concat();
    agent.write_all(&strings(&[&request])).await?;
    let response = read_sized(agent).await?;
    let signature = response.strip_prefix(&[SIGN_RESPONSE]).and_then(|rest| string(rest, 0));
    let answer = signature.and_then(|signature| string(signature, 1));
    Ok(Answer(answer.ok_or(io::ErrorKind::ConnectionReset)?.into()))
}

/// The end in `manage`, which passes calls on to `line` unread. Whatever else is asked fails, as
/// it would with an agent that has no keys.
pub async fn serve(
    mut step: impl AsyncRead + AsyncWrite + Unpin,
    mut line: Line,
) -> io::Result<()> {
    loop {
        let request = read_sized(&mut step).await?;
        let body = request.strip_prefix(&[SIGN_REQUEST]).and_then(|rest| string(rest, 1));
        let response = match body.filter(|body| !body.is_empty()) {
            Some(body) => {
                let Answer(answer) = line.call(body.into()).await?;
                [&[SIGN_RESPONSE][..], &strings(&[&strings(&[KEY_TYPE, &answer])])].concat()
            }
            None => vec![FAILURE],
        };
        step.write_all(&strings(&[&response])).await?;
    }
}

/// SSH's strings, each after its length.
fn strings(parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for part in parts {
        bytes.extend((part.len() as u32).to_be_bytes());
        bytes.extend_from_slice(part);
    }
    bytes
}

fn string(bytes: &[u8], index: usize) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (first, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    if index == 0 { Some(first) } else { string(rest, index - 1) }
}
