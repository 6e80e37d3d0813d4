//! A coding agent's image: its preset's script, run once on a base. All instances share it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use backend::{ImageOptions, Locks};
use bollard::query_parameters::{RemoveImageOptions, TagImageOptions};
use config::trust;
use model::spec::{Build, Install, InstanceName, Spec, VariableName};
use report::Hint;
use sha2::{Digest, Sha256};
use wire::layout::CONTROL_DIR;

use super::prepare::SourceImage;
use super::{build, built, inspect};
use crate::engine::Engine;

/// The base's name while it is built on. Its own may be private, or come to mean another image.
const BASE: &str = "paddock-base";
/// A tmpfs hides it from the app.
const ROOTS: &str = "/tmp/paddock-roots";

pub(super) async fn onto(
    engine: &Engine,
    instance: &InstanceName,
    spec: &Spec,
    base: SourceImage,
    options: &ImageOptions,
) -> Result<SourceImage> {
    let Some(agent) = &spec.agent else { return Ok(base) };
    let Some(install) = &agent.install else { return Ok(base) };
    let image =
        inspect(engine, &base.id).await?.with_context(|| format!("{} is gone", base.name))?;
    let layers = image.root_fs.and_then(|root| root.layers);
    let defaults = layer::defaults(&serde_json::to_value(image.config)?)?;
    // Not the ID, which differs with the label of each instance that builds the base.
    let digest = Sha256::digest(format!("{layers:?} {defaults:?} {install:?}"));
    let version = format!("{}-{digest:.12x}", agent.preset);
    let name = format!("{}{version}", built::AGENTS);
    let _lock = engine.lock(&name).await?;
    let found = inspect(engine, &name).await?.and_then(|image| image.id);
    if let Some(id) = found.filter(|_| !options.reinstall) {
        return Ok(SourceImage { name, id });
    }

    let (folder, alias) = (tempfile::tempdir()?, format!("{BASE}:{version}"));
    let recipe = recipe(install, &alias, &defaults.user, spec.extra_ca.as_deref(), folder.path())?;
    let tag = TagImageOptions { repo: Some(BASE.to_owned()), tag: Some(version) };
    engine.docker.tag_image(&base.id, Some(tag)).await?;
    // As a one-off's, it gets no instance's label.
    let options = ImageOptions { one_off: true, ..options.clone() };
    let built = build::from_folder(engine, instance, &recipe, spec, &name, &options).await;
    let _in_use = engine.docker.remove_image(&alias, None::<RemoveImageOptions>, None).await;
    let id = built.with_context(|| format!("cannot install {} on {}", agent.preset, base.name)).hint(
        "the image needs python3 with pip and venv; `build: {args: {PIP_INDEX_URL: ...}}` in the \
         agent's settings names an index of your own",
    )?;
    Ok(SourceImage { name, id })
}

/// Writes what the build needs into the empty `folder`.
fn recipe(
    install: &Install,
    base: &str,
    user: &str,
    extra_ca: Option<&str>,
    folder: &Path,
) -> Result<Build> {
    let is_plain = user.chars().all(|it| it.is_ascii_alphanumeric() || "_.:-".contains(it));
    ensure!(is_plain, "the image's user {user:?} is not a name or a number");
    let mut lines = vec![format!("FROM {base}"), "USER 0".to_owned()];
    for name in install.args.keys() {
        lines.push(format!(
            "ARG {}",
            name.parse::<VariableName>().context("`build.args` is wrong")?
        ));
    }
    // The script fetches what is newest, so the builder's cache must not stand in for it.
    let mut script = format!("# {}\n", host::random::suffix());
    if let Some(extra_ca) = extra_ca {
        for (name, text) in trust::files(extra_ca) {
            fs::write(folder.join(name), text.replace(CONTROL_DIR, ROOTS))?;
        }
        lines.push(format!("COPY . {ROOTS}/"));
        for (name, path) in trust::variables() {
            script += &format!("export {name}={}\n", path.expose().replace(CONTROL_DIR, ROOTS));
        }
    }
    script += &install.script;
    lines.push(format!("RUN {}", serde_json::json!(["/bin/sh", "-ec", script])));
    lines.extend((!user.is_empty()).then(|| format!("USER {user}")));
    let (inline, args) = (Some(lines.join("\n")), install.args.clone());
    Ok(Build { context: folder.canonicalize()?, inline, args, ..Build::default() })
}
