//! A WebSocket (RFC 6455) with no extension. The app's frames pass untouched, and the origin's are
//! masked. A frame keeps its bounds unless it is large, when it goes on as several fragments.

use bytes::{Buf, BytesMut};

use crate::InterceptError;
use crate::lane::{Halt, Lane};
use crate::mask::{KnownKeys, Pattern};

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const CONTINUATION: u8 = 0;
const MAX_CONTROL_BYTES: usize = 125;
const FRAGMENT_BYTES: u64 = 64 << 10;

pub(crate) async fn relay(
    up: &mut Lane<'_>,
    down: &mut Lane<'_>,
    hidden: &KnownKeys,
    more: &[Pattern],
) -> Result<(), Halt> {
    let sending = async {
        match copy(up).await {
            // The origin's last frames may still be on their way.
            Err(Halt::ReceiverGone) => Ok(()),
            outcome => outcome,
        }
    };
    tokio::try_join!(sending, mask_frames(down, hidden, more)).map(drop)
}

async fn copy(up: &mut Lane<'_>) -> Result<(), Halt> {
    loop {
        up.out.extend_from_slice(&up.arrived.split());
        if !up.advance().await? {
            return up.close().await;
        }
    }
}

async fn mask_frames(
    down: &mut Lane<'_>,
    hidden: &KnownKeys,
    more: &[Pattern],
) -> Result<(), Halt> {
    let mut mask = hidden.mask(more);
    loop {
        let Some((mut first_byte, mut left)) = take_header(&mut down.arrived)? else {
            if down.advance().await? {
                continue;
            }
            return down.close().await;
        };
        if first_byte & CONTROL != 0 {
            down.gather(left as usize).await?;
            let payload = mask_control(&down.arrived.split_to(left as usize), hidden, more);
            write_frame(first_byte, &payload, &mut down.out);
            continue;
        }
        loop {
            let length = left.min(FRAGMENT_BYTES);
            left -= length;
            down.gather(length as usize).await?;
            let (piece, mut masked) = (down.arrived.split_to(length as usize), Vec::new());
            if left == 0 && first_byte & FINAL != 0 {
                mask.end_message(&piece, &mut masked)?;
                write_frame(first_byte, &masked, &mut down.out);
            } else {
                mask.push(&piece, &mut masked);
                write_frame(first_byte & !FINAL, &masked, &mut down.out);
            }
            if left == 0 {
                break;
            }
            first_byte = first_byte & FINAL | CONTINUATION;
        }
    }
}

fn mask_control(payload: &[u8], hidden: &KnownKeys, more: &[Pattern]) -> Vec<u8> {
    let mut mask = hidden.mask(more);
    let masked = mask.whole(payload);
    if masked.len() <= MAX_CONTROL_BYTES {
        return masked;
    }
    mask.keep_length();
    mask.whole(payload)
}

/// The first byte and the payload's length. `None` until the whole header has arrived.
fn take_header(arrived: &mut BytesMut) -> Result<Option<(u8, u64)>, InterceptError> {
    let &[first_byte, short, ref rest @ ..] = &arrived[..] else { return Ok(None) };
    let is_long_control = first_byte & CONTROL != 0 && usize::from(short) > MAX_CONTROL_BYTES;
    // A reserved bit means compression, and the top bit of the length a scrambled payload.
    if first_byte & RESERVED != 0 || short > 127 || is_long_control {
        return Err(InterceptError::Unreadable("a WebSocket frame is compressed or malformed"));
    }
    let (width, length) = match short {
        126 => (2, rest.first_chunk().map(|&bytes| u16::from_be_bytes(bytes).into())),
        127 => (8, rest.first_chunk().map(|&bytes| u64::from_be_bytes(bytes))),
        _ => (0, Some(short.into())),
    };
    let Some(length) = length else { return Ok(None) };
    arrived.advance(2 + width);
    Ok(Some((first_byte, length)))
}

fn write_frame(first_byte: u8, payload: &[u8], out: &mut Vec<u8>) {
    out.push(first_byte);
    match u16::try_from(payload.len()) {
        Ok(length @ ..126) => out.push(length as u8),
        Ok(length) => out.extend([126].into_iter().chain(length.to_be_bytes())),
        Err(_) => out.extend([127].into_iter().chain((payload.len() as u64).to_be_bytes())),
    }
    out.extend_from_slice(payload);
}
