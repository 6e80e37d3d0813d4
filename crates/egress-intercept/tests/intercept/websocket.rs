use egress_intercept::InterceptError;
use tokio::io::AsyncWriteExt;

use crate::rig::{API, Rig, Tunnel, get};

async fn socket() -> Tunnel {
    let switch = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    let offer = "Sec-WebSocket-Extensions: permessage-deflate\r\n";
    let mut tunnel = Rig::new().open(API).await;
    tunnel.client.send(&get(API, &format!("{switch}{offer}A: $api\r\n"))).await;
    tunnel.origin.expect(&get(API, &format!("{switch}A: sk-1\r\n"))).await;
    let agreed = format!("HTTP/1.1 101 Switching Protocols\r\n{switch}\r\n");
    tunnel.origin.send(&[agreed.as_bytes(), b"\x81\x05early"].concat()).await;
    tunnel.client.expect(&[agreed.as_bytes(), b"\x81\x05early"].concat()).await;
    tunnel
}

async fn turns(tunnel: &mut Tunnel, sent: &[u8], into: &[u8]) {
    tokio::join!(tunnel.origin.send(sent), tunnel.client.expect(into));
}

#[tokio::test]
async fn what_the_app_sends_is_untouched_and_either_side_may_close_first() {
    let mut tunnel = socket().await;
    tunnel.up(&get(API, "A: $api\r\n")).await;
    tunnel.client.stream().shutdown().await.unwrap();
    assert_eq!(tunnel.origin.rest().await, "");
    turns(&mut tunnel, b"\x88\x02\x03\xe8", b"\x88\x02\x03\xe8").await;
}

#[tokio::test]
async fn a_key_is_masked_in_a_message_across_fragments_and_in_control_frames() {
    let mut tunnel = socket().await;
    turns(&mut tunnel, b"\x81\x06[sk-1]", b"\x81\x06[$api]").await;
    turns(&mut tunnel, b"\x02\x03[sk", b"\x02\x01[").await;
    turns(&mut tunnel, b"\x89\x03ghp", b"\x89\x04$git").await;
    turns(&mut tunnel, b"\x80\x03-1]", b"\x80\x05$api]").await;

    let full = |key: &str| [&b"\x8a\x7d"[..], &[b'.'; 122], key.as_bytes()].concat();
    turns(&mut tunnel, &full("ghp"), &full("$gi")).await;
}

#[tokio::test]
async fn a_message_waits_for_no_other_but_cannot_complete_a_key() {
    let mut tunnel = socket().await;
    turns(&mut tunnel, b"\x81\x03ask", b"\x81\x03ask").await;
    turns(&mut tunnel, b"\x81\x03-1.", b"\x81\x05$api.").await;
}

#[tokio::test]
async fn a_large_frame_goes_on_in_fragments_with_no_key_between_them() {
    let mut tunnel = socket().await;
    let (start, end) = (vec![b'.'; (64 << 10) - 2], vec![b'.'; 200]);
    let length = (start.len() + 4 + end.len()) as u64;
    let sent = [&b"\x82\x7f"[..], &length.to_be_bytes(), &start, b"sk-1", &end].concat();
    let into = [&b"\x02\x7e\xff\xfe"[..], &start, b"\x80\x7e\x00\xcc$api", &end].concat();
    turns(&mut tunnel, &sent, &into).await;
}

#[tokio::test]
async fn a_compressed_or_scrambled_frame_ends_the_connection() {
    for frame in [&b"\xc1\x02ab"[..], b"\x81\x81maska", b"\x89\x7e\x00\x02ab"] {
        let mut tunnel = socket().await;
        tunnel.origin.send(frame).await;
        assert_eq!(tunnel.client.rest().await, "");
        assert!(matches!(tunnel.failure().await, InterceptError::Unreadable(_)));
    }
}
