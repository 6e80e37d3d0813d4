//! Which engine to talk to. Docker's own tools are then pointed at the very same one.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use bollard::errors::Error as EngineError;
use bollard::{API_DEFAULT_VERSION, Docker};
use host::process;
use report::Hint;
use serde_json::Value;
use tokio::process::Command;

use super::TIMEOUT;

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) host: String,
    /// The folder with `ca.pem`, `cert.pem` and `key.pem`.
    tls: Option<PathBuf>,
}

impl Endpoint {
    /// DOCKER_HOST, or else the current Docker context.
    pub(crate) async fn current() -> Result<Self> {
        if let Some(host) = variable("DOCKER_HOST") {
            let folder = variable("DOCKER_CERT_PATH").map_or_else(config_dir, PathBuf::from);
            return Ok(Self { host, tls: variable("DOCKER_TLS_VERIFY").map(|_| folder) });
        }
        match variable("DOCKER_CONTEXT").or_else(configured_context) {
            Some(name) if !["", "default"].contains(&name.as_str()) => Self::of_context(&name)
                .await
                .with_context(|| format!("cannot read the Docker context {name:?}"))
                .hint("`docker context ls` shows those that exist"),
            _ => Ok(Self { host: "unix:///var/run/docker.sock".to_owned(), tls: None }),
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.host.starts_with("unix://")
    }

    /// Points one of Docker's tools at this engine.
    pub(crate) fn aim(&self, command: &mut Command) {
        command.env("DOCKER_HOST", &self.host);
        if let Some(folder) = &self.tls {
            command.env("DOCKER_TLS_VERIFY", "1").env("DOCKER_CERT_PATH", folder);
        }
    }

    pub(super) fn client(&self) -> Result<Docker, EngineError> {
        let Some(folder) = self.tls.as_ref().filter(|_| !self.is_local()) else {
            return Docker::connect_with_host(&self.host);
        };
        let [key, cert, ca] = ["key.pem", "cert.pem", "ca.pem"].map(|file| folder.join(file));
        Docker::connect_with_ssl(
            &self.host,
            &key,
            &cert,
            &ca,
            TIMEOUT.as_secs(),
            API_DEFAULT_VERSION,
        )
    }

    pub(super) fn explain(&self, error: EngineError) -> anyhow::Error {
        let timed_out = matches!(error, EngineError::RequestTimeoutError);
        let unsupported = matches!(error, EngineError::UnsupportedURISchemeError { .. });
        let error = anyhow::Error::new(error);
        let kind = error.chain().find_map(|cause| cause.downcast_ref()).map(std::io::Error::kind);
        let error = error.context(format!("cannot reach the Docker engine at {}", self.host));
        if timed_out {
            return error;
        }
        error.hint(if unsupported {
            "use unix:// or tcp://; for SSH, `ssh -NL 2375:/var/run/docker.sock HOST` gives tcp://127.0.0.1:2375"
        } else if kind == Some(ErrorKind::PermissionDenied) {
            "join the `docker` group (`sudo usermod -aG docker $USER`) and log in again"
        } else {
            "install and start Docker, or point DOCKER_HOST at a running engine"
        })
    }

    async fn of_context(name: &str) -> Result<Self> {
        let mut inspect = process::command("docker");
        let text = process::output(inspect.args(["context", "inspect", "--", name])).await?;
        let context = &serde_json::from_str::<Value>(&text)?[0];
        let host = context["Endpoints"]["docker"]["Host"].as_str().context("it has no host")?;
        let has_tls = context["TLSMaterial"]["docker"].is_array();
        let folder = context["Storage"]["TLSPath"].as_str().filter(|_| has_tls);
        Ok(Self {
            host: host.to_owned(),
            tls: folder.map(|path| PathBuf::from(path).join("docker")),
        })
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) fn config_dir() -> PathBuf {
    let default = || env::home_dir().unwrap_or_default().join(".docker");
    variable("DOCKER_CONFIG").map_or_else(default, PathBuf::from)
}

fn configured_context() -> Option<String> {
    let config: Value =
        serde_json::from_slice(&fs::read(config_dir().join("config.json")).ok()?).ok()?;
    Some(config["currentContext"].as_str()?.to_owned())
}
