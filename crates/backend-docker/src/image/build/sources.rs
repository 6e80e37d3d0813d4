//! What the classic builder would fetch itself, from the host's network: `ADD URL`, and images.
//! It has no policy for that, so the Dockerfile is left with nothing that it could fetch.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use config::interpolate::{self, Unset};
use model::spec::Build;

use super::dockerfile::{Dockerfile, Instruction, word};

pub(super) const NO_URLS: &str =
    "the engine would fetch that itself, past the build's proxy; fetch it in a RUN step";
const BUILDKIT: &str = "BuildKit, which is confined with buildx on Engine 25 or later";

/// An image that the engine holds.
pub(super) struct BaseImage {
    pub(super) id: String,
    /// Its `ONBUILD` instructions, which cannot be rewritten.
    pub(super) triggers: Vec<String>,
}

/// Names every image by its ID, and makes every source of `ADD` a path. What follows the target
/// stage is never built, and is dropped.
pub(super) async fn pin<Found: Future<Output = Result<BaseImage>>>(
    dockerfile: &mut Dockerfile,
    build: &Build,
    find: impl Fn(String) -> Found,
) -> Result<()> {
    let escape = dockerfile.escape;
    let mut pinner = Pinner { build, escape, find, arguments: BTreeMap::new(), stages: Vec::new() };
    let target = build.target.as_ref().map(|target| target.to_lowercase());
    for mut instruction in std::mem::take(&mut dockerfile.instructions) {
        if instruction.keyword == "FROM"
            && target.is_some()
            && pinner.stages.last() == Some(&target)
        {
            break;
        }
        let line = instruction.line;
        let pinned = pinner.pin(&mut instruction).await;
        pinned.with_context(|| format!("line {line} of the Dockerfile cannot be confined"))?;
        dockerfile.instructions.push(instruction);
    }
    Ok(())
}

/// A name that no image has. If the builder did not know the stage, it would look for an image.
pub(super) fn renamed(stage: &str) -> String {
    format!("paddock-stage-{}", stage.to_lowercase())
}

/// By Docker's rule: the first part of a name is a registry if it could not be an account.
pub(super) fn is_on_docker_hub(image: &str) -> bool {
    let Some((first, _)) = image.split_once('/') else { return true };
    let is_account = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || "_-".contains(it);
    first == "docker.io" || (first != "localhost" && first.chars().all(is_account))
}

struct Pinner<'a, Find> {
    build: &'a Build,
    escape: char,
    find: Find,
    /// Those before the first stage. `None` is a value that we cannot work out.
    arguments: BTreeMap<String, Option<String>>,
    stages: Vec<Option<String>>,
}

impl<Find: Fn(String) -> Found, Found: Future<Output = Result<BaseImage>>> Pinner<'_, Find> {
    async fn pin(&mut self, instruction: &mut Instruction) -> Result<()> {
        ensure!(instruction.heredocs.is_empty(), "a here-document needs {BUILDKIT}");
        match instruction.keyword.as_str() {
            "ARG" if self.stages.is_empty() => self.declare(&instruction.rest),
            "FROM" => self.stage(instruction).await?,
            "ADD" | "COPY" => self.copy(instruction).await?,
            "RUN" => ensure!(instruction.flags.is_empty(), "options of RUN need {BUILDKIT}"),
            _ => {}
        }
        // The builder would join the next line to it, and could so lose the start of a stage.
        let last = instruction.flags.iter().chain([&instruction.rest]).rfind(|it| !it.is_empty());
        ensure!(last.is_none_or(|last| !last.ends_with(self.escape)), "it ends in an escape");
        Ok(())
    }

    fn declare(&mut self, mut rest: &str) {
        while !rest.is_empty() {
            let declaration;
            (declaration, rest) = word(rest, self.escape);
            let (name, default) = declaration.split_once('=').unzip();
            let name = name.unwrap_or(declaration);
            let given = self.build.args.get(name).map(|value| Some(value.clone()));
            let value = given.or(default.map(|default| self.expand(default).ok()));
            self.arguments.extend(value.map(|value| (name.to_owned(), value)));
        }
    }

    fn expand(&self, text: &str) -> Result<String> {
        let mut lookup = |name: &str| {
            let value = self.arguments.get(name).cloned();
            value.map(|value| value.with_context(|| format!("cannot work out {name}"))).transpose()
        };
        Ok(interpolate::expand(&text.replace(['"', '\''], ""), Unset::Empty, &mut lookup)?.text)
    }

    async fn stage(&mut self, from: &mut Instruction) -> Result<()> {
        from.flags = plain(&from.flags)?;
        let (base, name) = match from.rest.split_whitespace().collect::<Vec<_>>()[..] {
            [base] => (base, None),
            [base, is, name] if is.eq_ignore_ascii_case("as") && is_name(name) => {
                (base, Some(name))
            }
            _ => bail!("expected `FROM IMAGE` or `FROM IMAGE AS NAME`"),
        };
        let mut base = self.expand(base)?;
        if self.is_stage(&base) {
            base = renamed(&base);
        } else if base != "scratch" {
            let BaseImage { id, triggers } = self.image(&base).await?;
            if let Some(trigger) = triggers.iter().find(|trigger| may_fetch(trigger)) {
                bail!("{base} has `ONBUILD {trigger}`, for which the engine might fetch something");
            }
            base = id;
        }
        self.stages.push(name.map(str::to_lowercase));
        from.rest = name.map_or(base.clone(), |name| format!("{base} AS {}", renamed(name)));
        Ok(())
    }

    async fn copy(&self, copy: &mut Instruction) -> Result<()> {
        copy.flags = plain(&copy.flags)?;
        for flag in &mut copy.flags {
            if let Some(from) = flag.strip_prefix("--from=")
                && from.parse::<u16>().is_err()
            {
                let is_stage = self.is_stage(from);
                let from = if is_stage { renamed(from) } else { self.image(from).await?.id };
                *flag = format!("--from={from}");
            }
        }
        let words = || copy.rest.split_ascii_whitespace().map(String::from).collect();
        let mut paths = copy.as_json().unwrap_or_else(words);
        let sources = paths.len().saturating_sub(1);
        for source in paths[..sources].iter_mut().filter(|_| copy.keyword == "ADD") {
            if source.contains("://") {
                return Err(anyhow!(NO_URLS));
            }
            // Whatever it comes to, it then is no URL.
            if source.contains(['$', '"', '\'', self.escape]) {
                source.insert_str(0, "./");
            }
        }
        copy.rest = serde_json::json!(paths).to_string();
        Ok(())
    }

    async fn image(&self, name: &str) -> Result<BaseImage> {
        let is_usual = |it: char| it.is_ascii_alphanumeric() || "._-/:@".contains(it);
        let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
        let is_valid = starts_well && name.chars().all(is_usual) && !name.contains("..");
        ensure!(is_valid, "{name:?} is not the name of an image");
        (self.find)(name.to_owned()).await
    }

    fn is_stage(&self, name: &str) -> bool {
        is_name(name) && self.stages.contains(&Some(name.to_lowercase()))
    }
}

fn is_name(stage: &str) -> bool {
    stage.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
}

/// The flags without their quotes, in characters that every version of Docker reads alike.
fn plain(flags: &[String]) -> Result<Vec<String>> {
    let plain = flags.iter().map(|flag| {
        let flag = flag.replace(['"', '\''], "");
        let is_plain = flag.chars().all(|it| it.is_ascii_graphic() && !"\\`".contains(it));
        ensure!(is_plain && flag != "--", "the option {flag} has unusual characters");
        Ok(flag)
    });
    plain.collect()
}

fn may_fetch(trigger: &str) -> bool {
    let bare = trigger.to_ascii_lowercase().replace(['"', '\''], "");
    let is_one_line = bare.chars().all(|it| it.is_ascii_graphic() || " \t".contains(it));
    let mut words = bare.split_whitespace().skip_while(|word| *word == "onbuild");
    match words.next() {
        _ if !is_one_line => true,
        Some("add") => bare.contains("://") || bare.contains(['$', '\\', '`']),
        Some("copy") => bare.contains("--from") || bare.contains(['\\', '`']),
        keyword => !keyword.is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_lowercase())),
    }
}
