//! Reads an archive, which may be damaged or made to do harm.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use io_tee::TeeReader;
use model::versioned;
use report::Hint;
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};
use tarball::walk;

use super::{
    ArchiveLimits, BLOCK, CHECKSUM, CHECKSUM_BYTES, MANIFEST, Manifest, VERSION, VolumeEntry,
};

const MAX_MANIFEST_BYTES: u64 = 1 << 20;
const MAX_VOLUMES: usize = 256;
/// For all that lies between the contents of two entries. A path has at most 4 KiB.
const MAX_HEADER_BYTES: u64 = 32 << 10;
/// The checksum's padding, and the two empty blocks that end a tar file.
const END_BYTES: u64 = 3 * BLOCK - CHECKSUM_BYTES;

pub(crate) struct ArchiveReader<R> {
    pub(crate) manifest: Manifest,
    input: R,
    hash: Sha256,
}

/// Whether the input begins as an archive does.
pub(crate) fn is_archive(mut input: impl Read) -> bool {
    manifest_size(&mut input).is_some()
}

impl<R: Read> ArchiveReader<R> {
    /// Reads as far as the manifest.
    pub(crate) fn new(mut input: R) -> Result<Self> {
        let mut hash = Sha256::new();
        let mut hashed = TeeReader::new(&mut input, &mut hash);
        let size = manifest_size(&mut hashed)
            .context("it is not an archive that `manage export` wrote")
            .hint("a compressed one can be piped in: `zcat FILE | manage import NAME -`")?;
        let mut json = vec![0; size.next_multiple_of(BLOCK) as usize];
        hashed.read_exact(&mut json).context("it is cut short")?;
        Ok(Self { manifest: parse_manifest(&json[..size as usize])?, input, hash })
    }

    /// The entries can be trusted to be whole only once this has returned `Ok`.
    pub(crate) fn for_each(
        mut self,
        mut limits: ArchiveLimits,
        mut visit: impl FnMut(VolumeEntry, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let mut order = Order { manifest: &self.manifest, begun: BTreeSet::new(), folder: None };
        let (mut checksum_size, left) = (None, &Cell::new(MAX_HEADER_BYTES));
        walk(
            Bounded { input: TeeReader::new(&mut self.input, &mut self.hash), left },
            |raw, content| {
                limits.count(&raw)?;
                left.set(raw.size.saturating_add(MAX_HEADER_BYTES));
                if raw.path == Path::new(CHECKSUM) {
                    checksum_size = Some(raw.size);
                    return Ok(false);
                }
                let entry = VolumeEntry::of(raw)?;
                order.check(&entry).with_context(|| {
                    format!("{}/{} is out of place", entry.volume, entry.path.display())
                })?;
                visit(entry, content).map(|()| true)
            },
        )?;
        let (size, mut stated) = (checksum_size.context("it is cut short")?, Vec::new());
        self.input.by_ref().take(size.min(CHECKSUM_BYTES + 1)).read_to_end(&mut stated)?;
        let computed = format!("{:x}\n", self.hash.finalize());
        ensure!(stated == computed.as_bytes(), "it is damaged: its checksum does not match");
        ensure!(order.begun.len() == self.manifest.volumes.len(), "a volume is missing from it");

        let mut end = Vec::new();
        self.input.take(END_BYTES + 1).read_to_end(&mut end)?;
        ensure!(end == [0; END_BYTES as usize], "it is damaged at its end");
        Ok(())
    }
}

fn manifest_size(input: &mut impl Read) -> Option<u64> {
    let mut header = Header::new_old();
    input.read_exact(header.as_mut_bytes()).ok()?;
    let size = header.size().ok().filter(|size| *size <= MAX_MANIFEST_BYTES)?;
    (*header.path_bytes() == *MANIFEST.as_bytes()).then_some(size)
}

fn parse_manifest(json: &[u8]) -> Result<Manifest> {
    let manifest: Manifest = versioned::parse("its manifest", VERSION, json)?;
    ensure!(manifest.volumes.len() <= MAX_VOLUMES, "it has more than {MAX_VOLUMES} volumes");
    for name in manifest.volumes.keys() {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        let is_name = name.len() <= 200 && name.chars().all(allowed);
        ensure!(is_name && !name.trim_matches('.').is_empty(), "{name:?} is not a volume's name");
    }
    Ok(manifest)
}

/// Holds entries to depth-first order, in which each lies in a folder that is still open. Then
/// none can be written through a link, and remembering one path is enough to know it.
struct Order<'a> {
    manifest: &'a Manifest,
    begun: BTreeSet<String>,
    /// The volume, and the deepest open folder in it.
    folder: Option<(String, PathBuf)>,
}

impl Order<'_> {
    fn check(&mut self, entry: &VolumeEntry) -> Result<()> {
        use EntryType::{Directory, Fifo, Link, Regular, Symlink};
        if !matches!(entry.kind, Directory | Fifo | Link | Regular | Symlink) {
            bail!("only files, folders, links and named pipes can be imported");
        }
        let Some(parent) = entry.path.parent() else {
            ensure!(self.manifest.volumes.contains_key(&entry.volume), "it is not in the manifest");
            let is_first = self.begun.insert(entry.volume.clone());
            ensure!(is_first && entry.kind == Directory, "a volume is one folder");
            self.folder = Some((entry.volume.clone(), PathBuf::new()));
            return Ok(());
        };
        let open = self.folder.as_mut();
        let open =
            open.filter(|(volume, open)| *volume == entry.volume && open.starts_with(parent));
        let (_, open) = open.context("it does not follow the folder that holds it")?;
        *open = if entry.kind == Directory { &entry.path } else { parent }.to_owned();
        Ok(())
    }
}

/// Fails once more is read than is `left`.
struct Bounded<'a, R> {
    input: R,
    left: &'a Cell<u64>,
}

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let left = self.left.get().checked_sub(count as u64);
        self.left.set(left.ok_or_else(|| io::Error::other("an entry's headers go on too long"))?);
        Ok(count)
    }
}
