//! Builds an image from a Dockerfile that nobody has reviewed. Its steps get no network, only a
//! way to the build's own proxy, and the engine fetches nothing for it but base images.

mod buildkit;
mod classic;
mod client;
mod context;
mod dockerfile;
mod dockerignore;
mod proxy;
mod sources;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use backend::{ImageOptions, Locks};
use build_link::DOOR;
use model::spec::{Build, BuildNetwork, InstanceName, Spec};
use report::{Hint, Step, events};
use sha2::{Digest, Sha256};
use workspace::withheld::Withheld;

use self::client::{DockerClient, despite_removals};
pub(crate) use self::context::remove_abandoned_contexts;
use self::proxy::ProxyContainer;
use super::{disk_runs_out, inspect};
use crate::engine::Engine;
use crate::labels;

const TOOLBOX: &str = include_str!("../../../../../sandbox/Dockerfile");
/// A toolbox that the operator built, on a base of their choice.
const LOCAL_TOOLBOX: &str = "paddock-toolbox:local";
const OPEN: &str = "if you trust the Dockerfile and it needs more than public hosts, such as a \
                    private mirror, set `network: open` under `build`";

/// One image to build, whichever builder does it.
struct BuildJob<'a> {
    engine: &'a Engine,
    /// Whose label the image gets.
    owner: InstanceName,
    spec: &'a Spec,
    build: &'a Build,
    tag: &'a str,
    dockerfile: PathBuf,
    recipe: String,
    /// `None` under `network: open`.
    proxy: Option<ProxyContainer<'a>>,
    pulls_any_base: bool,
}

pub(super) fn toolbox_name() -> String {
    format!("paddock-toolbox:{:.12x}", Sha256::digest(TOOLBOX))
}

/// Returns its name. The Dockerfile is our own, so it is built as `docker build` would.
pub(super) async fn toolbox(engine: &Engine) -> Result<String> {
    if inspect(engine, LOCAL_TOOLBOX).await?.is_some() {
        return Ok(LOCAL_TOOLBOX.to_owned());
    }
    let tag = toolbox_name();
    let _lock = engine.lock(&tag).await?;
    if inspect(engine, &tag).await?.is_none() {
        let _step = Step::begin(format!("Building {tag}"));
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("Dockerfile"), TOOLBOX)?;
        let build = || {
            let mut client = DockerClient::new(engine);
            client.command.args(["build", "--force-rm", "--tag", &tag]).arg(folder.path());
            client.run()
        };
        despite_removals(build).await.with_context(|| format!("cannot build {tag}")).hint(
            format!("with no registry at hand, build {LOCAL_TOOLBOX} as docs/agents.md shows"),
        )?;
    }
    Ok(tag)
}

/// Returns the image's ID, as the builder gave it: by now the tag may be another build's.
pub(super) async fn from_folder(
    engine: &Engine,
    instance: &InstanceName,
    build: &Build,
    spec: &Spec,
    tag: &str,
    options: &ImageOptions,
) -> Result<String> {
    let dockerfile =
        build.context.join(build.dockerfile.as_deref().unwrap_or("Dockerfile".as_ref()));
    // The builder quotes what it cannot parse, so a file of secrets must not pass for a Dockerfile.
    let recipe = build.inline.clone().map(Ok).unwrap_or_else(|| {
        Withheld::new(spec, &build.context).refuse(&dockerfile)?;
        dockerfile::read(&dockerfile)
    });
    let recipe = recipe.with_context(|| format!("cannot read {}", dockerfile.display()))?;
    let is_confined = spec.build_network != BuildNetwork::Open;
    let proxy = is_confined.then(|| ProxyContainer::new(engine, instance, spec, options));
    // A label that differed each time would make a new image of every cached build.
    let owner = if options.one_off { "run".parse()? } else { instance.clone() };
    let pulls_any_base = options.pulls_any_base;
    let job =
        BuildJob { engine, owner, spec, build, tag, dockerfile, recipe, proxy, pulls_any_base };

    let _step = Step::begin(format!("Building {tag}"));
    let is_buildkit = buildkit::is_usable(&job).await?;
    let building = async {
        if is_buildkit {
            buildkit::build_with_bases(&job).await
        } else {
            classic::build(&job).await
        }
    };
    let built = tokio::select! {
        built = building => built,
        shortage = disk_runs_out(engine) => bail!("the build of {tag} was ended, as {shortage}"),
    };
    let built = built.with_context(|| format!("cannot build {tag}"));
    let Some(proxy) = job.proxy else { return built };
    let records = proxy.audit.take();
    if !records.is_empty() {
        events::note(format!("The build asked for:\n{}", model::audit::build_table(&records)));
    }
    options.audit.add(records);
    built.hint(OPEN)
}

impl BuildJob<'_> {
    /// The options that both builders take.
    fn client(&self, subcommand: &[&str], target: Option<&str>) -> Result<DockerClient> {
        let mut client = DockerClient::new(self.engine);
        let command = client.command.args(subcommand).args(["--tag", self.tag]);
        let labels = labels::of(&self.owner, &[]);
        command.args(labels.iter().map(|(key, value)| format!("--label={key}={value}")));
        command.args(target.map(|target| format!("--target={target}")));
        let arguments = arguments(&self.build.args, self.proxy.is_some())?;
        command.args(arguments.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
        Ok(client)
    }
}

/// Those that are `given` may come from a stack's file, which is as untrusted as its Dockerfile.
fn arguments(
    given: &BTreeMap<String, String>,
    is_confined: bool,
) -> Result<BTreeMap<String, String>> {
    ensure!(given.keys().all(|name| !name.contains('=')), "a build argument has `=` in its name");
    let mut arguments = given.clone();
    if is_confined {
        // They steer BuildKit itself, and some have it run an image on the engine's network.
        arguments.retain(|name, _| !name.starts_with("BUILDKIT_"));
        // Each is given, since the client fills in the rest from its own settings, logins and all.
        let (door, direct) = (format!("http://{DOOR}"), "localhost,127.0.0.1,::1");
        let values = [("HTTP", &*door), ("HTTPS", &door), ("FTP", ""), ("ALL", ""), ("NO", direct)];
        for (kind, value) in values {
            let name = format!("{kind}_PROXY");
            arguments.extend([name.to_lowercase(), name].map(|name| (name, value.to_owned())));
        }
    }
    Ok(arguments)
}
