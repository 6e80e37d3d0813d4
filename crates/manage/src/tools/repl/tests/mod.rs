//! The Python session without an engine.

mod tap;

use session::Session;
use session_protocol::{CHUNK, Incoming};

use super::Repl;

/// `python` plays each process that the session starts.
async fn repl_with<F>(python: impl Fn(Incoming) -> F + Send + 'static) -> Repl
where
    F: Future<Output = ()> + Send + 'static,
{
    let (ours, theirs) = tokio::io::duplex(CHUNK);
    let (reader, writer) = tokio::io::split(theirs);
    tokio::spawn(session_protocol::serve(reader, writer, move |call| {
        tokio::spawn(python(call));
    }));
    let (reader, writer) = tokio::io::split(ours);
    Repl::new(Session::open(reader, writer).await.unwrap())
}
