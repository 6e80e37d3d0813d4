//! The connection to the API server. Objects are plain JSON, so that no field of a pod can go unseen.

pub(crate) mod background;
mod exec;
mod watch;

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Error, Result, anyhow};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::config::KubeConfigOptions;
use kube::{Client, Config};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use report::{Hint, text};
use serde_json::{Value, json};

pub(crate) use self::exec::Command;

const CONNECTING: Duration = Duration::from_secs(5);
const ANSWERING: Duration = Duration::from_secs(30);
/// For a server that has answered before, and may be restarting.
const OUTAGE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(300);
/// The server's time comes in whole seconds, and a little late.
const SAME_TIME_SECONDS: i64 = 2;
const UNHEARD: i64 = i64::MIN;
pub(crate) const DOCTOR: &str =
    "`manage doctor` says what the namespace lacks, and `manage doctor --manifest` prints it";

pub(crate) struct Api {
    client: Client,
    pub(crate) namespace: String,
    pub(crate) server: String,
    /// Seconds that the server's clock is ahead of ours, or [`UNHEARD`].
    lead: AtomicI64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Pods,
    Claims,
    Leases,
    Events,
}

/// The server's own word on a request that it did not carry out.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    pub(crate) code: u16,
    pub(crate) message: String,
}

impl Kind {
    /// Its API group, and its name there.
    pub(crate) fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Pods => ("", "pods"),
            Self::Claims => ("", "persistentvolumeclaims"),
            Self::Leases => ("coordination.k8s.io", "leases"),
            Self::Events => ("", "events"),
        }
    }
}

impl Api {
    /// One for the whole process, which may open many sandboxes.
    pub(crate) async fn shared(
        context: Option<&str>,
        namespace: Option<&str>,
    ) -> Result<Arc<Self>> {
        type Choice = [Option<String>; 2];
        static ALL: Mutex<Vec<(Choice, Arc<Api>)>> = Mutex::new(Vec::new());
        let all = || ALL.lock().unwrap_or_else(PoisonError::into_inner);
        let choice = [context, namespace].map(|it| it.map(str::to_owned));
        if let Some((_, api)) = all().iter().find(|(known, _)| *known == choice) {
            return Ok(api.clone());
        }
        let [context, namespace] = choice.clone();
        let api = Arc::new(background::run(Self::connect(context, namespace)).await?);
        all().push((choice, api.clone()));
        Ok(api)
    }

    async fn connect(context: Option<String>, namespace: Option<String>) -> Result<Self> {
        let config = match context {
            None => Config::infer().await.map_err(Error::from),
            context => {
                Config::from_kubeconfig(&KubeConfigOptions { context, ..Default::default() })
                    .await
                    .map_err(Error::from)
            }
        };
        let mut config = config
            .map_err(|error| anyhow!("cannot tell which cluster to use: {error}"))
            .hint("KUBECONFIG or ~/.kube/config names it, as for kubectl")?;
        (config.connect_timeout, config.read_timeout) = (Some(CONNECTING), None);
        let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
        anyhow::ensure!(is_dns_label(&namespace), "{namespace:?} is not a namespace's name");
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = Client::try_from(config).context("cannot use the kubeconfig's login")?;
        Ok(Self { client, namespace, server, lead: AtomicI64::new(UNHEARD) })
    }

    /// Unix seconds, by the server's clock. The nodes are taken to agree with that.
    pub(crate) async fn now(self: &Arc<Self>) -> Result<u64> {
        if self.lead.load(Ordering::Relaxed) == UNHEARD {
            self.version().await?;
        }
        Ok(self.time())
    }

    /// The same, once the server has answered any request.
    pub(crate) fn time(&self) -> u64 {
        own_time().saturating_add_signed(self.lead.load(Ordering::Relaxed))
    }

    pub(crate) async fn version(self: &Arc<Self>) -> Result<Value> {
        self.call(Method::GET, "/version".to_owned(), Value::Null).await
    }

    pub(crate) async fn get(self: &Arc<Self>, kind: Kind, name: &str) -> Result<Option<Value>> {
        found(self.call(Method::GET, format!("{}/{name}", self.path(kind)), Value::Null).await)
    }

    /// `selector` is `labelSelector` or `fieldSelector`, with its value.
    pub(crate) async fn list(
        self: &Arc<Self>,
        kind: Kind,
        selector: (&str, &str),
    ) -> Result<Vec<Value>> {
        let mut list =
            self.call(Method::GET, with_query(self.path(kind), &[selector]), Value::Null).await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    /// Returns the object as it was admitted. If it `is_trial`, nothing is stored.
    pub(crate) async fn create(
        self: &Arc<Self>,
        kind: Kind,
        object: Value,
        is_trial: bool,
    ) -> Result<Value> {
        // A server that does not know a field would otherwise drop it, and it may be a protection.
        let query = [("fieldValidation", "Strict"), ("dryRun", "All")];
        self.call(
            Method::POST,
            with_query(self.path(kind), &query[..1 + usize::from(is_trial)]),
            object,
        )
        .await
    }

    /// Merges `changes` into this very object. `None` if it is gone, though another may have its name.
    pub(crate) async fn patch(
        self: &Arc<Self>,
        kind: Kind,
        object: &Value,
        mut changes: Value,
    ) -> Result<Option<Value>> {
        changes["metadata"]["uid"] = object["metadata"]["uid"].clone();
        let path = format!("{}/{}", self.path(kind), name_of(object));
        match found(self.call(Method::PATCH, path, changes).await) {
            Err(error) if code_of(&error).is_some() && !self.still_has(kind, object).await? => {
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// This very object. With a `grace` of 0, a pod is gone at once, though its node may still run it.
    pub(crate) async fn delete(
        self: &Arc<Self>,
        kind: Kind,
        object: &Value,
        grace: Option<u64>,
    ) -> Result<()> {
        let only_if = json!({"uid": object["metadata"]["uid"]});
        self.delete_if(kind, name_of(object), only_if, grace).await
    }

    pub(crate) async fn delete_if(
        self: &Arc<Self>,
        kind: Kind,
        name: &str,
        preconditions: Value,
        grace: Option<u64>,
    ) -> Result<()> {
        let options = json!({"preconditions": preconditions, "gracePeriodSeconds": grace});
        match self.call(Method::DELETE, format!("{}/{name}", self.path(kind)), options).await {
            Err(error) if matches!(code_of(&error), Some(404 | 409)) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    pub(crate) async fn call(
        self: &Arc<Self>,
        method: Method,
        path: String,
        body: Value,
    ) -> Result<Value> {
        let this = self.clone();
        background::run(async move {
            let body = this.open(method, &path, &body).await?.into_body().collect();
            let body = tokio::time::timeout(ANSWERING, body)
                .await
                .context("the API server stopped sending")??;
            Ok(serde_json::from_slice(&body.to_bytes())?)
        })
        .await
    }

    /// On the background thread. It tries again through an outage: every object has a name of our
    /// choice, so no request can take effect twice.
    async fn open(&self, method: Method, path: &str, body: &Value) -> Result<Response<Body>> {
        let began = Instant::now();
        loop {
            let error = match self.send(&method, path, body).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let was_heard = self.lead.load(Ordering::Relaxed) != UNHEARD;
            let has_waited = began.elapsed() > RETRY;
            // A server that has just come back refuses everybody until it has read the roles.
            let may_pass = code_of(&error)
                .is_none_or(|code| matches!(code, 429 | 502..=504) || code == 403 && has_waited);
            if !was_heard || !may_pass || began.elapsed() > OUTAGE {
                return Err(explained(error));
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn send(&self, method: &Method, path: &str, body: &Value) -> Result<Response<Body>> {
        let kind = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", kind)
            .body(body.into())?;
        let sent = tokio::time::timeout(ANSWERING, self.client.send(request)).await;
        let response = sent.map_err(Error::from).and_then(|sent| Ok(sent?));
        let response =
            response.with_context(|| format!("cannot reach the API server at {}", self.server))?;
        self.note_time(&response);
        let code = response.status();
        if code.is_success() {
            return Ok(response);
        }
        let body = response.into_body().collect().await?.to_bytes();
        let status: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = status["message"].as_str().map_or_else(|| code.to_string(), text::printable);
        Err(Refusal { code: code.as_u16(), message }.into())
    }

    fn note_time(&self, response: &Response<Body>) {
        let date = response.headers().get("date").and_then(|date| date.to_str().ok());
        let theirs = date
            .and_then(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
        let lead = theirs.map_or(0, |theirs| theirs.as_second() - own_time().cast_signed());
        self.lead.store(if lead.abs() <= SAME_TIME_SECONDS { 0 } else { lead }, Ordering::Relaxed);
    }

    async fn still_has(self: &Arc<Self>, kind: Kind, object: &Value) -> Result<bool> {
        Ok(self.get(kind, name_of(object)).await?.is_some_and(|now| is_same(&now, object)))
    }

    fn path(&self, kind: Kind) -> String {
        let (group, name) = kind.names();
        let root = if group.is_empty() { "/api".to_owned() } else { format!("/apis/{group}") };
        format!("{root}/v1/namespaces/{}/{name}", self.namespace)
    }
}

pub(crate) fn name_of(object: &Value) -> &str {
    text_of(&object["metadata"]["name"])
}

pub(crate) fn is_same(one: &Value, other: &Value) -> bool {
    one["metadata"]["uid"] == other["metadata"]["uid"]
}

pub(crate) fn is_being_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Empty if it is missing.
pub(crate) fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty if it is missing.
pub(crate) fn items_of(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// What the name of a namespace, a container or a host must be.
pub(crate) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-')
        && text.trim_matches('-') == text
}

pub(crate) fn code_of(error: &Error) -> Option<u16> {
    report::error::find::<Refusal>(error).map(|refusal| refusal.code)
}

fn found(outcome: Result<Value>) -> Result<Option<Value>> {
    match outcome {
        Err(error) if code_of(&error) == Some(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The server gives its reasons only as sentences.
fn explained(error: Error) -> Error {
    let Some(Refusal { code, message }) = error.downcast_ref() else { return error };
    let hint = match code {
        401 => "the kubeconfig's login is not valid; log in to the cluster again",
        403 if message.contains("quota") => {
            "`manage ls` shows what takes the namespace's quota, and `stop` or `rm` frees it"
        }
        403 if message.contains("PodSecurity") => {
            "the seal needs NET_ADMIN, which only Pod Security's level `privileged` admits; \
             `manage doctor --manifest` prints such a namespace, with a policy that admits nothing more"
        }
        403 => DOCTOR,
        404 if message.starts_with("namespaces") => DOCTOR,
        _ => return error,
    };
    error.hint(hint)
}

fn with_query(path: String, pairs: &[(&str, &str)]) -> String {
    let pairs = pairs
        .iter()
        .map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
    format!("{path}?{}", Vec::from_iter(pairs).join("&"))
}

/// Unix seconds.
pub(crate) fn own_time() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
