//! Builds images with the Docker client, so that BuildKit is used where it is installed.

use std::collections::VecDeque;
use std::fs::Permissions;
use std::io::BufReader;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};
use tokio::io::AsyncBufReadExt;

use super::dockerignore::Rules;
use crate::engine::{Engine, labels};
use crate::error::Hint;
use crate::folder::{self, Choice};
use crate::lock::Lock;
use crate::owner::Owner;
use crate::process;
use crate::secret_files::Withheld;
use crate::spec::{Build, InstanceName, Spec};
use crate::tarball::Archive;
use crate::ui::{self, Progress};

const TOOLBOX: &str = include_str!("../../../../sandbox/Dockerfile");
/// A toolbox that the operator built, on a base of their choice.
const LOCAL_TOOLBOX: &str = "paddock-toolbox:local";

pub(super) async fn toolbox(engine: &Engine) -> Result<String> {
    if super::inspect(engine, LOCAL_TOOLBOX).await?.is_some() {
        return Ok(LOCAL_TOOLBOX.to_owned());
    }
    let tag = format!("paddock-toolbox:{:.12x}", Sha256::digest(TOOLBOX));
    let _lock = Lock::acquire(engine, &tag).await?;
    if super::inspect(engine, &tag).await?.is_none() {
        let built = run(engine, &tag, TOOLBOX.as_bytes(), Archive::new()?, Vec::new()).await;
        built.hint(format!(
            "with no registry at hand, build {LOCAL_TOOLBOX} as docs/agents.md shows"
        ))?;
    }
    Ok(tag)
}

/// The context is packed here, which is what keeps every `.env` out of the image.
pub(super) async fn from_folder(
    engine: &Engine,
    instance: &InstanceName,
    build: &Build,
    spec: &Spec,
    tag: &str,
) -> Result<()> {
    let dockerfile =
        build.context.join(build.dockerfile.as_deref().unwrap_or("Dockerfile".as_ref()));
    // The builder quotes what it cannot parse, so a file of secrets must not pass for a Dockerfile.
    let recipe = Withheld::new(spec, &build.context)
        .refuse(&dockerfile)
        .and_then(|()| Ok(std::fs::read(&dockerfile)?));
    let recipe = recipe.with_context(|| format!("cannot read {}", dockerfile.display()))?;
    let mut context = Archive::new()?;
    let rules = Rules::for_build(&build.context, &dockerfile)?;
    // The builder must not apply it a second time, in place of the Dockerfile's own.
    let is_rules = |path: &Path| path == Path::new(".dockerignore");
    let choose = |path: &Path| if is_rules(path) { Choice::Exclude } else { rules.choose(path) };
    folder::pack(&mut context, &build.context, Path::new(""), Owner::ROOT, spec, choose)?;

    let labels =
        labels::of(instance, &[]).into_iter().map(|(key, value)| format!("--label={key}={value}"));
    let values = build.args.iter().map(|(name, value)| format!("--build-arg={name}={value}"));
    let target = build.target.iter().map(|target| format!("--target={target}"));
    run(engine, tag, &recipe, context, labels.chain(values).chain(target).collect()).await
}

async fn run(
    engine: &Engine,
    tag: &str,
    recipe: &[u8],
    context: Archive,
    options: Vec<String>,
) -> Result<()> {
    let _progress = Progress::start(format!("Building {tag}"));
    // An archive on stdin would have to hold the Dockerfile, and BuildKit would let COPY see it.
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    std::fs::write(folder.path().join("Dockerfile"), recipe)?;
    tar::Archive::new(BufReader::new(context.into_file()?))
        .unpack(folder.path().join("context"))
        .context("cannot copy the build's context")?;

    let (reader, writer) = std::io::pipe()?;
    let mut command = process::command("docker");
    engine.endpoint.aim(&mut command);
    command.args(["build", "--force-rm", "--file", "Dockerfile", "--tag", tag]);
    command.args(options).arg("context").current_dir(folder.path());
    command.stdout(writer.try_clone()?).stderr(Stdio::from(writer));
    let spawned = command.spawn().context("cannot run docker");
    let mut child = spawned.hint("building an image needs the `docker` client on PATH")?;
    // The command holds the pipe's other end until it is dropped.
    drop(command);

    let output = tokio::net::unix::pipe::Receiver::from_owned_fd(reader.into())?;
    let (mut lines, mut last) = (tokio::io::BufReader::new(output).split(b'\n'), VecDeque::new());
    while let Some(line) = lines.next_segment().await? {
        let line = ui::without_colours(&String::from_utf8_lossy(&line));
        let is_step = line.starts_with("Step ") || (line.starts_with('#') && line.contains(" ["));
        if is_step {
            ui::note(format!("  {line}"));
        }
        last.push_back(line);
        last.drain(..last.len().saturating_sub(20));
    }
    if !child.wait().await?.success() {
        bail!("cannot build {tag}. The build's last output:\n{}", Vec::from(last).join("\n"));
    }
    Ok(())
}
