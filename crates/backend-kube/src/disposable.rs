//! The pods of one-offs and helpers.

use std::sync::Arc;

use backend::Duplex;
use serde_json::Value;
use tokio_util::io::InspectReader;

use crate::api::{Api, Kind, background};

/// A pod that is deleted when this is dropped. If we are killed first, it ends by itself.
pub(crate) struct Disposable {
    pub(crate) api: Arc<Api>,
    pub(crate) pod: Value,
}

impl Disposable {
    /// The stream, which now keeps the pod.
    pub(crate) fn kept_by(self: &Arc<Self>, Duplex { reader, writer }: Duplex) -> Duplex {
        let pod = self.clone();
        Duplex { reader: Box::pin(InspectReader::new(reader, move |_| _ = &pod)), writer }
    }
}

impl Drop for Disposable {
    fn drop(&mut self) {
        let (api, pod) = (self.api.clone(), self.pod.take());
        background::finish(async move { api.delete(Kind::Pods, &pod, Some(0)).await });
    }
}
