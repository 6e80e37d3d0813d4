//! Where a sandbox's bytes are printed. A pipe gets them all, and a terminal only text and colours.

use std::io::{self, IsTerminal, Write};
use std::pin::Pin;

use anyhow::Result;
use session::Session;
use session_protocol::CHUNK;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::colours::{ColoursOnly, RESET};

pub(crate) struct Screen {
    out: Pin<Box<dyn AsyncWrite>>,
    /// With the same terminal again, for a last write that cannot be awaited.
    filter: Option<(ColoursOnly, Box<dyn Write>)>,
}

/// Prints a file of the sandbox on stdout.
pub(crate) async fn print_file(session: &Session, path: &str) -> Result<()> {
    if !io::stdout().is_terminal() {
        return session.read(path, &mut tokio::io::stdout()).await;
    }
    let (mut writer, mut reader) = tokio::io::duplex(CHUNK);
    let download = async move { session.read(path, &mut writer).await };
    let print = async {
        let (mut screen, mut chunk) = (Screen::stdout(), Vec::with_capacity(CHUNK));
        while reader.read_buf(&mut chunk).await? > 0 {
            screen.write(&chunk).await?;
            chunk.clear();
        }
        Ok(())
    };
    tokio::try_join!(download, print).map(drop)
}

impl Screen {
    pub(crate) fn stdout() -> Self {
        Self::new(tokio::io::stdout(), io::stdout())
    }

    pub(crate) fn stderr() -> Self {
        Self::new(tokio::io::stderr(), io::stderr())
    }

    /// Stdout, for a command to which the user has handed the terminal.
    pub(super) fn unfiltered() -> Self {
        Self { out: Box::pin(tokio::io::stdout()), filter: None }
    }

    pub(crate) async fn write(&mut self, data: &[u8]) -> io::Result<()> {
        match &mut self.filter {
            Some((filter, _)) => self.out.write_all(filter.pass(data).as_bytes()).await?,
            None => self.out.write_all(data).await?,
        }
        self.out.flush().await
    }

    fn new(out: impl AsyncWrite + 'static, same: impl Write + IsTerminal + 'static) -> Self {
        let filter = same.is_terminal().then(|| (ColoursOnly::new(), Box::new(same) as _));
        Self { out: Box::pin(out), filter }
    }
}

/// A colour that was left on could hide what we print next, such as a conflict.
impl Drop for Screen {
    fn drop(&mut self) {
        if let Some((_, terminal)) = self.filter.as_mut().filter(|(it, _)| it.is_coloured()) {
            let _ = terminal.write_all(RESET.as_bytes()).and_then(|()| terminal.flush());
        }
    }
}
