//! The user's login at a registry, from where `docker login` and its like store it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use crate::reference::DOCKER_HUB;

/// The name under which Docker Hub's login is stored.
const HUB_KEY: &str = "https://index.docker.io/v1/";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Login {
    pub(crate) username: String,
    pub(crate) secret: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientSettings {
    auths: BTreeMap<String, StoredLogin>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Deserialize)]
struct StoredLogin {
    auth: Option<String>,
}

pub(crate) async fn at(registry: &str) -> Result<Option<Login>> {
    let folder = env::var_os("DOCKER_CONFIG").map(PathBuf::from);
    let Some(folder) = folder.or_else(|| Some(env::home_dir()?.join(".docker"))) else {
        return Ok(None);
    };
    let path = folder.join("config.json");
    let settings: ClientSettings = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        // The parser's message could quote a password.
        read => serde_json::from_slice(&read?)
            .ok()
            .with_context(|| format!("{} is damaged", path.display()))?,
    };
    let key = if registry == DOCKER_HUB { HUB_KEY } else { registry };
    let helper = settings.cred_helpers.get(key).or(settings.creds_store.as_ref());
    if let Some(helper) = helper.filter(|helper| !helper.is_empty()) {
        return from_helper(&format!("docker-credential-{helper}"), key).await;
    }
    let stored = settings.auths.iter().find(|(name, _)| host_of(name) == host_of(key));
    Ok(stored.and_then(|(_, stored)| {
        let pair = String::from_utf8(BASE64_STANDARD.decode(stored.auth.as_ref()?).ok()?).ok()?;
        let (username, secret) = pair.split_once(':')?;
        Some(Login { username: username.to_owned(), secret: secret.to_owned() })
    }))
}

/// A helper that has no login for the registry fails, and prints no JSON.
async fn from_helper(program: &str, registry: &str) -> Result<Option<Login>> {
    let mut command = host::process::command(program);
    // Helpers find a cloud's keys in the environment.
    command.envs(env::vars_os()).arg("get").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child =
        command.stderr(Stdio::null()).spawn().with_context(|| format!("cannot run {program}"))?;
    child.stdin.take().context("it has no stdin")?.write_all(registry.as_bytes()).await?;
    Ok(serde_json::from_slice(&child.wait_with_output().await?.stdout).ok())
}

fn host_of(key: &str) -> &str {
    key.rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or(key)
}
