//! `cp` out of a sandbox: a pull that has no baseline, and so replaces files and deletes none.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use config::logins::Keys;
use session::Session;
use session_protocol::Entry;
use tokio::task::spawn_blocking;

use super::changes::Changes;
use super::choice::Choice;
use super::fetch;
use super::folder::Folder;
use super::host_side::{Fetched, Host};
use super::listing::{Kind, Listing, Node};
use super::spool::Spool;
use super::store::{Occasion, Store};
use super::survey::Reach;

/// Copies what the sandbox's folder holds into the existing folder `to`.
pub async fn folder_out(session: &Session, from: &str, to: &Path, keys: Keys) -> Result<Changes> {
    let mut entries = session.tree(from).await?;
    entries.iter_mut().for_each(|entry| entry.mode &= 0o777);
    let sandbox = Arc::new(Listing::of_sandbox(entries)?);
    let mut host = host_at(to, keys)?;
    let root = host.root.clone();
    [&root, &std::env::current_dir()?].iter().for_each(|it| host.reserved.add_settings_of(it));
    let (mut host, mut fetched) = spawn_blocking(move || {
        let paths = sandbox.iter().map(|(path, _)| path.to_owned()).collect();
        let fetched = host.admit(sandbox, &Choice::default(), Reach::Towards(&paths), u64::MAX)?;
        anyhow::Ok((host, fetched))
    })
    .await??;
    let wanted = &fetched.incoming.wanted;
    fetched.spool = fetch::files(session, from, wanted, || Spool::unlimited_in(&root)).await?;
    host.review(&mut fetched, &Choice::default())?;
    spawn_blocking(move || overwrite(host, fetched)).await?
}

/// The user has named this one file, so no rule keeps it back.
pub async fn file_out(
    session: &Session,
    from: &str,
    source: &Entry,
    to: &Path,
    keys: Keys,
) -> Result<Changes> {
    let name = to.file_name().and_then(|it| it.to_str());
    let (parent, name) = to.parent().zip(name).context("the destination has no name in UTF-8")?;
    let mut host = host_at(parent, keys)?;
    let empty = Spool::unlimited_in(&host.root)?;
    let spool = fetch::one_file(session, from, (name, source.mode), empty).await?;
    let (mut sandbox, paths) = (Listing::default(), BTreeSet::from([name.to_owned()]));
    sandbox.insert(
        name.to_owned(),
        Node::new(Kind::File, source.mode & 0o777, source.size, source.modified_ns),
    );
    spawn_blocking(move || {
        let choice = Choice(Vec::from_iter(paths.clone()));
        let fetched = host.accept(paths, sandbox, spool, Some(&choice))?;
        overwrite(host, fetched)
    })
    .await?
}

fn host_at(folder: &Path, keys: Keys) -> Result<Host> {
    let root =
        folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
    let mut host = Host::new(root, Store::of_user()?);
    (host.source, host.remedy) = ("manage cp".into(), "copy it by its own name".into());
    host.keys = keys;
    Ok(host)
}

/// Takes what the host has for agreed, wherever the sandbox has the same kind of thing.
fn overwrite(mut host: Host, fetched: Fetched) -> Result<Changes> {
    let folder = Folder::open(&host.root)?;
    for path in &fetched.incoming.admitted {
        let kinds =
            [&fetched.survey.listing, &*fetched.sandbox].map(|it| it.get(path).map(|it| &it.kind));
        if let [Some(Kind::File), Some(Kind::File)] | [Some(Kind::Link(_)), Some(Kind::Link(_))] =
            kinds
            && let Ok(Some(found)) = folder.look(path)
        {
            host.baseline.agree(path, found.content);
        }
    }
    host.apply(fetched, Occasion::Transfer)
}
