//! Carries one connection from a session to a port of the app.

use std::time::Duration;

use session_protocol::{At, CHUNK, CallEvent, Failure, FailureKind, Receiver, Sender, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::ports;

/// A server is often asked for the moment that it has been started.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn carry(port: u16, mut input: Receiver, output: &Sender) -> Result<(), Failure> {
    let place = format!("port {port}");
    let deaf = |_| Failure::new(FailureKind::Other, format!("nothing listens on {place}"));
    let mut server = timeout(PATIENCE, ports::reach(port)).await.map_err(deaf)?;
    server.set_nodelay(true).at(&place)?;
    let (mut reader, mut writer) = server.split();
    let inwards = async {
        // A server that has stopped reading may still have something to say.
        while let Ok(CallEvent::Data(_, data)) = input.next().await {
            if writer.write_all(&data).await.is_err() {
                break;
            }
        }
        let _ = writer.shutdown().await;
        Ok(())
    };
    let outwards = async {
        let mut chunk = Vec::with_capacity(CHUNK);
        while reader.read_buf(&mut chunk).await.at(&place)? > 0 {
            // This fails only if the call is cancelled, which ends it.
            let _ = output.send(Stream::Stdout, &chunk).await;
            chunk.clear();
        }
        let _ = output.send(Stream::Results, &[0]).await;
        Ok(())
    };
    tokio::try_join!(inwards, outwards).map(drop)
}
