//! A ref's commits for a review. Their blobs are compared here, so that no attribute can hide a line.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use report::text;

use super::landing::Arrival;
use super::survey::Survey;
use super::touch::{ABSENT, Touch};
use crate::branches::abbreviated;
use crate::git::graph::SUBMODULE;
use crate::git::runner::{Git, as_text};
use crate::receive::diff::{MAX_TEXT, only_text};
use crate::review::{
    BranchReview, Budget, Caution, CautionKind, CommitReview, Diff, FileList, FileReview,
};

const MAX_COMMITS: usize = 200;
const MAX_READ: usize = 64 << 20;

/// By object, those that there was room for. `None` is not text.
type Texts = HashMap<String, Option<String>>;

impl Arrival {
    pub(super) async fn for_review<'a>(
        &'a self,
        survey: &Survey,
        budget: &mut Budget,
    ) -> Result<BranchReview> {
        let options = ["-z", "--format=%H%x00%an%x00%B", &format!("--max-count={MAX_COMMITS}")];
        let log = self.log(survey, &options).await?;
        let log = Vec::from_iter(log.split('\0'));
        let log = Vec::from_iter(log.as_chunks::<3>().0.iter().rev());

        let flags = self.report.flagged.iter();
        let reasons = HashMap::<_, _>::from_iter(flags.clone().map(|it| (&*it.path, it.reason)));
        let flagged = HashSet::<_>::from_iter(flags.map(|it| &*it.commit));
        let mut by_commit = HashMap::<&str, Vec<&Touch>>::new();
        self.touches.iter().for_each(|it| by_commit.entry(&it.commit).or_default().push(it));
        let mut of = |commit: &str| by_commit.remove(commit).unwrap_or_default();
        let (mut merged, whole): (Vec<_>, _) = of("").into_iter().partition(|it| it.is_of_merge);
        let told = HashSet::<_>::from_iter(whole.iter().map(|it| (&it.path, it.versions())));
        merged.retain(|it| !told.contains(&(&it.path, it.versions())));
        let mut shown = |mut touches: Vec<&'a Touch>| {
            touches.sort_by_key(|it| !reasons.contains_key(&*it.path));
            let more = budget.cut(&mut touches);
            (touches, more)
        };
        let [whole, merged] = [whole, merged].map(&mut shown);
        let each = Vec::from_iter(log.iter().map(|[id, ..]| shown(of(id))));
        let all = [&whole, &merged].into_iter().chain(&each).flat_map(|it| &it.0).copied();
        let texts = read(survey, all).await?;

        let mut list = async |(touches, more): (Vec<&Touch>, usize)| {
            let mut shown = Vec::new();
            for touch in touches {
                let mut file = touch.for_review(&texts, budget);
                let reason = reasons.get(&*touch.path);
                file.caution = reason.map(|reason| Caution::new(CautionKind::Flagged, reason));
                shown.push(file);
                // Nothing else runs on this thread during a comparison.
                tokio::task::yield_now().await;
            }
            FileList::new(shown, more)
        };
        let (files, merged, mut commits) = (list(whole).await, list(merged).await, Vec::new());
        for ([id, author, message], touches) in log.into_iter().zip(each) {
            commits.push(CommitReview {
                id: abbreviated(id).to_owned(),
                author: text::printable(&beginning(author, 100)),
                message: text::printable_lines(&beginning(message.trim_end(), 4000)),
                is_flagged: flagged.contains(id),
                files: list(touches).await,
            });
        }
        Ok(BranchReview {
            name: text::printable(&self.report.name),
            repository: text::printable(&self.report.repository),
            older_commits: self.report.commits.len().saturating_sub(commits.len()),
            files,
            merged,
            commits,
        })
    }
}

impl Touch {
    fn versions(&self) -> [(&str, &str); 2] {
        [(&self.old_mode, &self.old_blob), (&self.mode, &self.blob)]
    }

    fn for_review(&self, texts: &Texts, budget: &mut Budget) -> FileReview {
        let versions = self.versions().map(|(mode, blob)| match mode {
            ABSENT => Some(Some("")),
            SUBMODULE => Some(Some(blob)),
            _ => texts.get(blob).map(Option::as_deref),
        });
        let diff = match versions {
            [Some(before), Some(after)] => budget.diff([before, after]),
            _ => Diff::TooLong,
        };
        let versions = self.versions().map(|version| (version.0 != ABSENT).then_some(version));
        FileReview::new(&self.path, versions, diff)
    }
}

fn beginning(text: &str, length: usize) -> String {
    format!("{text:.length$}{}", if text.chars().nth(length).is_some() { "…" } else { "" })
}

async fn read<'a>(survey: &Survey, touches: impl Iterator<Item = &'a Touch>) -> Result<Texts> {
    let (mut texts, mut wanted, mut seen) = (Texts::new(), Vec::new(), BTreeSet::new());
    let blobs = touches.flat_map(Touch::versions).filter(|it| ![ABSENT, SUBMODULE].contains(&it.0));
    let blobs = Vec::from_iter(blobs.map(|it| it.1).filter(|blob| seen.insert(*blob)));
    let lines = |blobs: &mut dyn Iterator<Item = &str>| {
        String::from_iter(blobs.map(|it| format!("{it}\n")))
    };
    let names = lines(&mut blobs.iter().copied());
    let sizes = survey.git.feed(&["cat-file", "--batch-check=%(objectsize)"], names.as_bytes());
    let mut room = MAX_READ;
    for (blob, size) in blobs.into_iter().zip(as_text(&sizes.await?).lines()) {
        let size: usize = size.parse().context("a commit's file is missing")?;
        if size as u64 > MAX_TEXT {
            texts.insert(blob.to_owned(), None);
        } else if size <= room {
            room -= size;
            wanted.push((blob, size));
        }
    }
    let names = lines(&mut wanted.iter().map(|it| it.0));
    // With an empty format, each object lies between two line breaks.
    let contents = survey.git.feed(&["cat-file", "--batch="], names.as_bytes()).await?;
    let mut rest = &contents[..];
    for (blob, size) in wanted {
        let framed = rest.split_off(..size + 2).context("git was cut short")?;
        texts.insert(blob.to_owned(), only_text(framed[1..=size].to_vec()));
    }
    Ok(texts)
}
