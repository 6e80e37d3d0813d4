//! Listens on the loopback of a build's steps, and carries each connection as calls.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use build_link::{AGENT_SOCKET, Call, Caller, DOOR, Line, MAX_CHUNK, agent};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::Semaphore;

use crate::listen;
use crate::server::accepted;

/// Each takes three descriptors, of the 1,024 that a step may have. More wait their turn.
const MAX_CONNECTIONS: usize = 256;

/// For the classic builder: in a container of its own, whose network the steps share. It writes one
/// byte once it listens.
pub async fn beside_the_steps(
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> Result<()> {
    let listener = listen(DOOR.into())?;
    output.write_all(b"\n").await?;
    output.flush().await?;
    let (caller, carry) = Caller::new(input, output);
    tokio::spawn(serve(listener, Some(caller)));
    super::ended(carry.await)
}

/// Calls go to `caller`, or with none to the agent that BuildKit has mounted.
pub async fn serve(listener: TcpListener, caller: Option<Arc<Caller>>) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
        let (client, caller) = (accepted(|| listener.accept()).await.0, caller.clone());
        tokio::spawn(async move {
            // The client learns of a failure by its connection closing.
            carry(client, caller.as_ref()).await.ok();
            drop(slot);
        });
    }
}

async fn carry(mut client: TcpStream, caller: Option<&Arc<Caller>>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (mut up, mut down) = (Carrier::open(caller).await?, Carrier::open(caller).await?);
    let number = up.call(Call::Open).await?.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
    let (mut reader, mut writer) = client.split();
    let send = async {
        let mut chunk = Vec::with_capacity(MAX_CHUNK);
        loop {
            chunk.clear();
            let count = reader.read_buf(&mut chunk).await?;
            // What the proxy has said before it hung up must still arrive.
            if up.call(Call::Send(&chunk)).await.is_err() || count == 0 {
                return Ok(());
            }
        }
    };
    let receive = async {
        loop {
            let data = down.call(Call::Receive(number)).await?;
            if data.is_empty() {
                return writer.shutdown().await;
            }
            writer.write_all(&data).await?;
        }
    };
    tokio::try_join!(send, receive).map(drop)
}

enum Carrier {
    Line(Line),
    Agent(UnixStream),
}

impl Carrier {
    async fn open(caller: Option<&Arc<Caller>>) -> io::Result<Self> {
        match caller {
            Some(caller) => Ok(Self::Line(caller.line())),
            None => UnixStream::connect(AGENT_SOCKET).await.map(Self::Agent),
        }
    }

    async fn call(&mut self, call: Call<'_>) -> io::Result<Vec<u8>> {
        let answer = match self {
            Self::Line(line) => line.call(call.encode()).await,
            Self::Agent(agent) => agent::call(agent, &call.encode()).await,
        };
        answer?.outcome()
    }
}
