//! The requests to one repository of a registry.

mod access;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{Seek, Write};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use report::{Hint, text};
use reqwest::{Body, Client, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::Reference;
use crate::blob::{Blob, Descriptor, MANIFEST, digest_of};
use crate::reference::{DOCKER_HUB, is_digest};

const ACCEPTED: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
/// Of a manifest, a configuration or any other answer that is held in memory.
const MAX_DOCUMENT_BYTES: usize = 8 << 20;
const CONNECTING: Duration = Duration::from_secs(10);
/// For each piece of an answer.
const SILENCE: Duration = Duration::from_secs(60);
const UPLOADING: Duration = Duration::from_secs(6 * 3600);

pub struct Repository {
    /// Its version means nothing.
    pub name: Reference,
    is_plain: bool,
    authorization: Mutex<Option<String>>,
}

impl Repository {
    /// With `is_plain`, it is reached by HTTP without TLS.
    pub fn new(name: Reference, is_plain: bool) -> Self {
        Self { is_plain: is_plain || name.is_on_loopback(), name, authorization: Mutex::default() }
    }

    /// Another one, which is reached in the same way if it is in the same registry.
    pub fn other(&self, name: Reference) -> Self {
        let is_plain = self.is_plain && name.registry == self.name.registry;
        Self::new(name, is_plain)
    }

    /// The text of a manifest or an index.
    pub(crate) async fn manifest(&self, version: &str) -> Result<Option<Vec<u8>>> {
        let url = self.url(&format!("manifests/{version}"))?;
        let response =
            self.send(SILENCE, |http| Ok(http.get(url.clone()).header("accept", ACCEPTED))).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let manifest = body_of(self.succeeded(response).await?).await?;
        ensure!(
            !is_digest(version) || digest_of(&manifest) == version,
            "the registry sent another manifest"
        );
        Ok(Some(manifest))
    }

    pub(crate) async fn put_manifest(&self, tag: &str, manifest: &[u8]) -> Result<()> {
        let url = self.url(&format!("manifests/{tag}"))?;
        let put = |http: &Client| {
            Ok(http.put(url.clone()).header("content-type", MANIFEST).body(manifest.to_vec()))
        };
        self.succeeded(self.send(SILENCE, put).await?).await.map(drop)
    }

    /// Its content is checked against its digest. `progress` gets the bytes as they come.
    pub async fn download(
        &self,
        blob: &Descriptor,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<File> {
        let url = self.blob_url(blob)?;
        let mut response =
            self.succeeded(self.send(SILENCE, |http| Ok(http.get(url.clone()))).await?).await?;
        let (mut file, mut hash, mut left) = (tempfile::tempfile()?, Sha256::new(), blob.size);
        while let Some(chunk) = next_chunk(&mut response).await? {
            left = left
                .checked_sub(chunk.len() as u64)
                .context("a layer is longer than it should be")?;
            hash.update(&chunk);
            file.write_all(&chunk)?;
            progress(chunk.len() as u64);
        }
        ensure!(format!("sha256:{:x}", hash.finalize()) == blob.digest, "a layer is damaged");
        file.rewind()?;
        Ok(file)
    }

    pub async fn has(&self, blob: &Descriptor) -> Result<bool> {
        let url = self.blob_url(blob)?;
        let response = self.send(SILENCE, |http| Ok(http.head(url.clone()))).await?;
        Ok(response.status() != StatusCode::NOT_FOUND
            && self.succeeded(response).await.map(|_| true)?)
    }

    /// Does nothing if the repository has it. From a `source` in the same registry, no byte is sent.
    pub async fn upload(
        &self,
        Blob { descriptor, file }: &Blob,
        source: Option<&Reference>,
    ) -> Result<()> {
        if self.has(descriptor).await? {
            return Ok(());
        }
        let (url, digest) = (self.url("blobs/uploads/")?, descriptor.digest.as_str());
        let beside = source.filter(|source| source.registry == self.name.registry);
        let mount = Vec::from_iter(
            beside.into_iter().flat_map(|it| [("mount", digest), ("from", &it.repository)]),
        );
        let begin =
            |http: &Client| Ok(http.post(url.clone()).query(&mount).header("content-length", 0));
        let begun = self.succeeded(self.send(SILENCE, begin).await?).await?;
        if begun.status() == StatusCode::CREATED {
            return Ok(());
        }
        let place =
            begun.headers().get("location").context("the registry gave no place to upload to")?;
        let place = url.join(place.to_str()?)?;
        let put = |http: &Client| {
            let mut file = file.try_clone()?;
            file.rewind()?;
            let request = http.put(place.clone()).query(&[("digest", digest)]);
            let request = request.header("content-type", "application/octet-stream");
            Ok(request
                .header("content-length", descriptor.size)
                .body(Body::from(tokio::fs::File::from_std(file))))
        };
        self.succeeded(self.send(UPLOADING, put).await?).await.map(drop)
    }

    /// Logs in if the registry asks for that.
    async fn send(
        &self,
        patience: Duration,
        build: impl Fn(&Client) -> Result<RequestBuilder>,
    ) -> Result<Response> {
        let (http, registry) = (client(self.is_plain)?, &self.name.registry);
        let attempt = async || {
            let mut request = build(http)?.build()?;
            let known = self.authorization.lock().unwrap_or_else(PoisonError::into_inner).clone();
            // The place of an upload may be on another host.
            if let Some(known) = known
                .filter(|_| self.url("").is_ok_and(|own| own.origin() == request.url().origin()))
            {
                request.headers_mut().insert("authorization", known.parse()?);
            }
            let sent = tokio::time::timeout(patience, http.execute(request)).await;
            sent.map_err(Error::from)
                .and_then(|sent| Ok(sent.map_err(reqwest::Error::without_url)?))
                .map_err(|error| self.unreachable(error))
        };
        let response = attempt().await?;
        let challenge =
            response.headers().get("www-authenticate").map(|it| it.to_str()).transpose()?;
        // After a redirect, the challenge is another host's, which must not get the login.
        let is_its_own = self.url("")?.origin() == response.url().origin();
        let Some(challenge) =
            challenge.filter(|_| is_its_own && response.status() == StatusCode::UNAUTHORIZED)
        else {
            return Ok(response);
        };
        let answer = access::answer(http, registry, self.is_plain, challenge).await;
        let answer = answer
            .with_context(|| format!("cannot log in at {registry}"))
            .hint(self.login_hint())?;
        *self.authorization.lock().unwrap_or_else(PoisonError::into_inner) = Some(answer);
        attempt().await
    }

    async fn succeeded(&self, response: Response) -> Result<Response> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let answer: Value = serde_json::from_slice(&body_of(response).await?).unwrap_or_default();
        let words = answer["errors"][0]["message"]
            .as_str()
            .map(|it| format!(": {:.200}", text::printable(it)));
        let error =
            anyhow!("{} answered {status}{}", self.name.registry, words.unwrap_or_default());
        let is_denied = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status);
        Err(if is_denied { error.hint(self.login_hint()) } else { error })
    }

    fn unreachable(&self, error: Error) -> Error {
        let registry = &self.name.registry;
        // What TLS makes of an answer in plain HTTP.
        let speaks_plainly = format!("{error:#}").contains("InvalidContentType");
        let error = error.context(format!("cannot reach the registry {registry}"));
        if speaks_plainly {
            error.hint(format!("if it is yours and has no TLS, say `--registry http://{registry}`"))
        } else {
            error
        }
    }

    fn login_hint(&self) -> String {
        format!("check the name, and log in with `docker login {}` or its like", self.name.registry)
    }

    fn blob_url(&self, blob: &Descriptor) -> Result<Url> {
        ensure!(is_digest(&blob.digest), "the image names a layer by no SHA-256");
        self.url(&format!("blobs/{}", blob.digest))
    }

    fn url(&self, path: &str) -> Result<Url> {
        let Reference { registry, repository, .. } = &self.name;
        let host = if registry == DOCKER_HUB { "registry-1.docker.io" } else { registry };
        let scheme = if self.is_plain { "http" } else { "https" };
        Ok(format!("{scheme}://{host}/v2/{repository}/{path}").parse()?)
    }
}

/// Loading the machine's certificates takes longer than a start's requests to a nearby registry.
fn client(is_plain: bool) -> Result<&'static Client> {
    static CLIENTS: [OnceLock<Client>; 2] = [const { OnceLock::new() }; 2];
    let slot = &CLIENTS[usize::from(is_plain)];
    if let Some(client) = slot.get() {
        return Ok(client);
    }
    #[expect(deprecated, reason = "ring is the provider of every other part too")]
    let _is_there_already = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder().connect_timeout(CONNECTING).user_agent("paddock");
    let client =
        if is_plain { builder.tls_certs_only([]) } else { builder.https_only(true) }.build()?;
    Ok(slot.get_or_init(|| client))
}

async fn next_chunk(
    response: &mut Response,
) -> Result<Option<impl std::ops::Deref<Target = [u8]> + AsRef<[u8]> + use<>>> {
    let chunk = tokio::time::timeout(SILENCE, response.chunk()).await;
    Ok(chunk.context("the registry stopped sending")??)
}

async fn body_of(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = next_chunk(&mut response).await? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_DOCUMENT_BYTES, "the registry's answer is larger than 8 MiB");
    }
    Ok(body)
}
