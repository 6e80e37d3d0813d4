//! The files of the state and control volumes. A reader, or a kill, sees each one whole.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind::NotFound, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use egress_policy::{Allowlist, HostChanges};
use wire::egress::{Ending, HOSTS_FILE};
use wire::layout::{CONTROL_DIR, DEADLINE_FILE, ENDING_FILE, HOST_CHANGES_FILE, RECORD_FILE};

use crate::deadline::DeadlineFile;
use crate::under;

/// Bytes kept for hosts that are revoked while the disk is full: room for several hundred.
const RESERVE: usize = 16 << 10;

pub struct Store {
    root: PathBuf,
    is_lasting: AtomicBool,
}

impl Store {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), is_lasting: AtomicBool::new(true) }
    }

    pub fn stop_syncing(&self) {
        self.is_lasting.store(false, Ordering::Relaxed);
    }

    pub fn path(&self, path: &str) -> PathBuf {
        under(&self.root, path)
    }

    /// `until` counts only the first time, so a restart never gains time.
    pub fn open_deadline(&self, until: u64) -> Result<DeadlineFile> {
        let path = self.path(DEADLINE_FILE);
        if !path.try_exists()? {
            replace(&path, |file| wire::deadline::write(file, until))?;
        }
        DeadlineFile::open_to_extend(&path).with_context(|| format!("cannot open {DEADLINE_FILE}"))
    }

    pub fn read_changes(&self) -> Result<HostChanges> {
        let Some(text) = self.read(HOST_CHANGES_FILE)? else { return Ok(HostChanges::default()) };
        text.parse().with_context(|| format!("cannot read {HOST_CHANGES_FILE}"))
    }

    /// With blank lines behind them, for [`note_revoked`](Self::note_revoked).
    pub fn write_changes(&self, changes: &HostChanges) -> Result<()> {
        self.keep(HOST_CHANGES_FILE, &format!("{changes}{}", "\n".repeat(RESERVE)))
    }

    /// Writes over the blank lines, which needs no free space.
    pub fn note_revoked(&self, hosts: &Allowlist) -> Result<()> {
        let used = self.read(HOST_CHANGES_FILE)?.unwrap_or_default().trim_end().len();
        let lines: String = hosts.iter().map(|host| format!("\n-{host}")).collect();
        let file = File::options().write(true).open(self.path(HOST_CHANGES_FILE))?;
        file.write_all_at((lines + "\n").as_bytes(), used as u64)?;
        Ok(file.sync_data()?)
    }

    /// The copy for apps, which grants nothing.
    pub fn show_hosts(&self, hosts: &Allowlist) -> Result<()> {
        self.show(HOSTS_FILE, &hosts.to_string())
    }

    pub fn read_record(&self) -> Result<Option<String>> {
        self.read(RECORD_FILE)
    }

    pub fn write_record(&self, record: &str) -> Result<()> {
        self.keep(RECORD_FILE, record)
    }

    pub fn write_ending(&self, ending: Ending) -> Result<()> {
        self.keep(ENDING_FILE, &serde_json::to_string(&ending)?)
    }

    pub fn clear_ending(&self) -> Result<()> {
        match fs::remove_file(self.path(ENDING_FILE)) {
            Err(error) if error.kind() == NotFound => Ok(()),
            outcome => outcome.with_context(|| format!("cannot remove {ENDING_FILE}")),
        }
    }

    pub fn publish(&self, files: &BTreeMap<String, String>) -> Result<()> {
        let path_of = |name| format!("{CONTROL_DIR}/{name}");
        for name in files.keys() {
            let plain = !name.is_empty() && !name.starts_with('.') && !name.contains('/');
            let ours = [DEADLINE_FILE, HOSTS_FILE].contains(&path_of(name).as_str());
            ensure!(plain && !ours, "a file named {name:?} cannot be published");
        }
        files.iter().try_for_each(|(name, contents)| self.show(&path_of(name), contents))
    }

    fn read(&self, path: &str) -> Result<Option<String>> {
        match fs::read_to_string(self.path(path)) {
            Err(error) if error.kind() == NotFound => Ok(None),
            outcome => outcome.map(Some).with_context(|| format!("cannot read {path}")),
        }
    }

    /// For the control volume, which need not outlast a power cut.
    fn show(&self, path: &str, contents: &str) -> Result<()> {
        replace(&self.path(path), |mut file| file.write_all(contents.as_bytes()))
    }

    /// For the state volume, which must.
    fn keep(&self, path: &str, contents: &str) -> Result<()> {
        if self.read(path).is_ok_and(|stored| stored.as_deref() == Some(contents)) {
            return Ok(());
        }
        replace(&self.path(path), |mut file| {
            file.write_all(contents.as_bytes())?;
            if self.is_lasting.load(Ordering::Relaxed) { file.sync_data() } else { Ok(()) }
        })
    }
}

fn replace(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
    let draft = path.with_file_name(".draft");
    let write = || {
        let file = File::create(&draft)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        fill(&file)?;
        fs::rename(&draft, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
