//! Answers that go on: the changes of one object, and a container's log.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};
use backend::{ByteStream, LogQuery};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt};
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::{Api, Kind, background, code_of, with_query};

/// A connection that has died in silence is replaced after so long.
const WATCH_LIFETIME: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_millis(200);

/// Gives the object as it is, and then each time that it may have changed. `None` is no such object.
pub(crate) struct Watch {
    changes: mpsc::Receiver<Result<Option<Value>>>,
    _task: AbortOnDropHandle<()>,
}

impl Watch {
    /// It can be cancelled without a loss.
    pub(crate) async fn next(&mut self) -> Result<Option<Value>> {
        self.changes.recv().await.unwrap_or_else(|| Err(Error::msg("the watch has ended")))
    }
}

impl Api {
    /// `known` is the object as some request has just returned it, which saves one.
    pub(crate) fn watch(
        self: &Arc<Self>,
        kind: Kind,
        name: &str,
        mut known: Option<Value>,
    ) -> Watch {
        let (this, name, (sender, changes)) = (self.clone(), name.to_owned(), mpsc::channel(16));
        let task = background::spawn(async move {
            loop {
                let one = this.follow(kind, &name, known.take(), &sender);
                if let Ok(Err(error)) = tokio::time::timeout(WATCH_LIFETIME, one).await {
                    return drop(sender.send(Err(error)).await);
                }
                tokio::time::sleep(PAUSE).await;
            }
        });
        Watch { changes, _task: task }
    }

    /// Returns when `is_done` says so, with the object as it was then.
    pub(crate) async fn await_state(
        self: &Arc<Self>,
        kind: Kind,
        known: Value,
        is_done: impl Fn(&Value) -> bool,
    ) -> Result<Option<Value>> {
        let mut watch = self.watch(kind, super::name_of(&known), Some(known.clone()));
        loop {
            let now = watch.next().await?.filter(|now| super::is_same(now, &known));
            if now.as_ref().is_none_or(&is_done) {
                return Ok(now);
            }
        }
    }

    /// A line at a time. A container that has not started has none.
    pub(crate) fn log(self: &Arc<Self>, pod: &str, container: &str, query: LogQuery) -> ByteStream {
        let (follow, last) = (query.follow.to_string(), query.last_lines.map(|it| it.to_string()));
        let mut pairs = vec![("container", container), ("follow", &follow)];
        pairs.extend(last.as_deref().map(|last| ("tailLines", last)));
        let path = with_query(format!("{}/{pod}/log", self.path(Kind::Pods)), &pairs);
        let (this, (sender, lines)) = (self.clone(), mpsc::channel(256));
        let task = background::spawn(async move {
            let copied = async {
                let mut log = match this.lines(&path).await {
                    Err(error) if code_of(&error) == Some(400) => return Ok(()),
                    opened => opened?,
                };
                loop {
                    let mut line = Vec::new();
                    if log.read_until(b'\n', &mut line).await? == 0 {
                        return anyhow::Ok(());
                    }
                    sender.send(Ok(line.into())).await?;
                }
            };
            if let Err(error) = copied.await {
                let _nobody_reads = sender.send(Err(io::Error::other(format!("{error:#}")))).await;
            }
        });
        stream::unfold((lines, task), async |(mut lines, task)| {
            Some((lines.recv().await?, (lines, task)))
        })
        .fuse()
        .boxed()
    }

    /// Until the server ends the watch, which it may at any time.
    async fn follow(
        self: &Arc<Self>,
        kind: Kind,
        name: &str,
        known: Option<Value>,
        sender: &mpsc::Sender<Result<Option<Value>>>,
    ) -> Result<()> {
        let object = if known.is_some() { known } else { self.get(kind, name).await? };
        let version =
            object.as_ref().map_or("", |it| super::text_of(&it["metadata"]["resourceVersion"]));
        let selector = format!("metadata.name={name}");
        let query = [("watch", "true"), ("fieldSelector", &selector), ("resourceVersion", version)];
        let path = with_query(self.path(kind), &query);
        sender.send(Ok(object)).await?;
        let mut events = self.lines(&path).await?.lines();
        while let Ok(Some(line)) = events.next_line().await {
            let Ok(mut event) = serde_json::from_str::<Value>(&line) else { break };
            match super::text_of(&event["type"]) {
                "ADDED" | "MODIFIED" => sender.send(Ok(Some(event["object"].take()))).await?,
                "DELETED" => sender.send(Ok(None)).await?,
                // The version is too old to go on from, so this begins again from the present.
                _ => {
                    let query = [("watch", "true"), ("fieldSelector", &selector)];
                    events = self.lines(&with_query(self.path(kind), &query)).await?.lines();
                    sender.send(Ok(self.get(kind, name).await?)).await?;
                }
            }
        }
        Ok(())
    }

    async fn lines(&self, path: &str) -> Result<impl AsyncBufRead + Unpin + use<>> {
        let body = self.open(Method::GET, path, &Value::Null).await?.into_body();
        Ok(StreamReader::new(body.into_data_stream().map_err(io::Error::other)))
    }
}
