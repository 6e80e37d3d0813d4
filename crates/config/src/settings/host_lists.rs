//! The `@FILE`s that a flag or a variable names among its hosts.

use std::collections::BTreeSet;
use std::path::{self, Path};

use anyhow::Result;
use egress_policy::Hostname;
use model::record::{FlagValue, HostList, Overrides};

use crate::hosts;

/// Reads each `@FILE` again. Where one is gone, what it last said holds.
pub(super) fn refresh(overrides: &mut Overrides) -> Result<()> {
    for given in overrides.0.values_mut() {
        let FlagValue::Egress(list) = &mut given.change else { continue };
        for (path, names) in list.files.iter_mut().filter(|(path, _)| path.is_file()) {
            *names = read_hosts(path)?;
        }
    }
    Ok(())
}

/// A relative `@FILE` is looked for in `folder`.
pub(super) fn read(entries: &[hosts::HostEntry], folder: &Path) -> Result<HostList> {
    let names = entries.iter().flat_map(|entry| entry.names.clone()).collect();
    let mut list = HostList { names, ..HostList::default() };
    for file in entries.iter().flat_map(|entry| &entry.files) {
        let (names, path) = (read_hosts(&folder.join(file))?, path::absolute(folder.join(file))?);
        if is_lasting(&path) {
            list.files.insert(path, names);
        } else {
            list.names.extend(names);
        }
    }
    Ok(list)
}

/// Whether the file can be read again at a later start, unlike a pipe or /dev/stdin.
pub(super) fn is_lasting(path: &Path) -> bool {
    path.is_file() && !path.starts_with("/dev") && !path.starts_with("/proc")
}

fn read_hosts(file: &Path) -> Result<BTreeSet<Hostname>> {
    let mut entry = hosts::HostEntry::default();
    entry.files.push(file.to_owned());
    hosts::expand([&entry], Path::new(""))
}
