//! Answers a door's calls, by making each of its connections again to the proxy's listener.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use build_link::frame::{self, LineFrame};
use build_link::{Answer, Call, MAX_CHUNK};
use rustix::net::{Shutdown, shutdown};
use tokio::io::{AsyncRead, AsyncWrite, Interest};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

pub(super) async fn run(
    mut input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
    proxy: SocketAddr,
) -> io::Result<()> {
    let (answers, queued) = mpsc::unbounded_channel();
    let mut connections: HashMap<u32, Arc<TcpStream>> = HashMap::new();
    let calls = async {
        loop {
            let LineFrame { line, body } = frame::read(&mut input).await?;
            let about = match Call::decode(&body) {
                None if body.is_empty() => {
                    // This also ends a wait for data on the connection's other line.
                    connections.remove(&line).map(|stream| shutdown(&stream, Shutdown::Both));
                    continue;
                }
                Some(Call::Open) if !connections.contains_key(&line) => {
                    connections.extend(connect(proxy).await.map(|stream| (line, stream.into())));
                    Some(line)
                }
                Some(Call::Send(_)) => Some(line),
                Some(Call::Receive(number)) => Some(u32::from_be_bytes(number)),
                _ => None,
            };
            let stream = about.and_then(|number| connections.get(&number)).cloned();
            let answers = answers.clone();
            tokio::spawn(async move {
                let outcome = match stream.zip(Call::decode(&body)) {
                    Some((_, Call::Open)) => Ok(line.to_be_bytes().into()),
                    Some((stream, Call::Send(data))) => send(&stream, data).await.map(|()| vec![]),
                    Some((stream, Call::Receive(_))) => receive(&stream).await,
                    None => Err(ErrorKind::NotConnected.into()),
                };
                answers.send(LineFrame { line, body: Answer::new(outcome).0 }).ok();
            });
        }
    };
    tokio::select! {
        outcome = calls => outcome,
        outcome = frame::write_all(queued, &mut output) => outcome,
    }
}

async fn connect(proxy: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(proxy).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn send(stream: &TcpStream, mut data: &[u8]) -> io::Result<()> {
    if data.is_empty() {
        shutdown(stream, Shutdown::Write)?;
    }
    while !data.is_empty() {
        data = &data[stream.async_io(Interest::WRITABLE, || stream.try_write(data)).await?..];
    }
    Ok(())
}

/// Holds no buffer while it waits.
async fn receive(stream: &TcpStream) -> io::Result<Vec<u8>> {
    let read = || {
        let mut data = Vec::with_capacity(MAX_CHUNK + 1);
        stream.try_read_buf(&mut bytes::BufMut::limit(&mut data, MAX_CHUNK)).map(|_| data)
    };
    stream.async_io(Interest::READABLE, read).await
}
