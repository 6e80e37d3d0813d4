//! The files that an image's layers come to. Nothing is unpacked: each file is a place in a tar stream.

#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use model::Owner;
use session_protocol::archive::append_symlink;
use tar::{Builder, EntryType};
use tarball::TarEntry;

const MAX_BYTES: u64 = 32 << 30;
const MAX_ENTRIES: usize = 3_000_000;
const MAX_LINKS: usize = 255;
const WHITEOUT: &[u8] = b".wh.";

#[derive(Default)]
pub struct Tree {
    /// By absolute path. A folder comes just before all that is in it.
    nodes: BTreeMap<PathBuf, Node>,
    layers: Vec<File>,
    bytes: u64,
}

#[derive(Debug, Clone)]
pub struct Node {
    /// Never a hard link.
    pub kind: EntryType,
    pub mode: u32,
    pub owner: Owner,
    pub size: u64,
    modified: u64,
    link: PathBuf,
    layer: usize,
    offset: u64,
    /// A folder that only the path of something in it names.
    is_implied: bool,
}

impl Tree {
    /// In a layer, this name hides all that lower layers have in its folder.
    pub const OPAQUE: &str = ".wh..wh..opq";

    pub fn refuse_if_larger(bytes: u64) -> Result<()> {
        ensure!(bytes <= MAX_BYTES, "it holds more than 32 GiB");
        Ok(())
    }

    /// Lays a registry's layer over those so far.
    pub fn add_layer(&mut self, mut layer: &File) -> Result<()> {
        let mut tar = tempfile::tempfile()?;
        layer.rewind()?;
        io::copy(&mut unpacked(BufReader::new(layer))?.take(MAX_BYTES - self.bytes + 1), &mut tar)?;
        // Some builders end a layer with neither padding nor a marker.
        tar.write_all(&[0; 1024])?;
        self.add_tar(tar)
    }

    pub fn add_tar(&mut self, mut tar: File) -> Result<()> {
        self.bytes += tar.metadata()?.len();
        Self::refuse_if_larger(self.bytes)?;
        let position = Cell::new(0);
        tar.rewind()?;
        let input = Counted { input: BufReader::new(&tar), position: &position };
        tarball::walk(input, |entry, _| self.add(entry, position.get()).map(|()| true))?;
        self.layers.push(tar);
        Ok(())
    }

    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.nodes.get(path)
    }

    /// `folder`, and all that is in it.
    pub fn within<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Node)> {
        self.nodes.range(folder.to_owned()..).take_while(move |(path, _)| path.starts_with(folder))
    }

    pub fn content(&self, node: &Node) -> impl Read {
        Slice { file: &self.layers[node.layer], offset: node.offset }.take(node.size)
    }

    /// With every link followed, as far as the path exists. No link leads out of the image.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let (mut real, mut links) = (PathBuf::from("/"), 0);
        let mut left = Vec::from_iter(path.components().rev());
        while let Some(part) = left.pop() {
            step(&mut real, part);
            if let Some(node) = self.get(&real).filter(|node| node.kind.is_symlink()) {
                links += 1;
                ensure!(links <= MAX_LINKS, "{} leads through too many links", path.display());
                real.pop();
                left.extend(node.link.components().rev());
            }
        }
        Ok(real)
    }

    /// Writes what is [within](Self::within) `path`, by names below `base`.
    pub fn write(&self, path: &Path, base: &Path, archive: &mut Builder<impl Write>) -> Result<()> {
        let mut first_names = HashMap::new();
        for (path, node) in self.within(path) {
            let name = path.strip_prefix(base)?;
            let mut header = node.header();
            match node.kind {
                EntryType::Symlink => append_symlink(archive, header, name, &node.link)?,
                EntryType::Regular => match first_names.entry((node.layer, node.offset)) {
                    Entry::Occupied(first) => {
                        header.set_entry_type(EntryType::Link);
                        archive.append_link(&mut header, name, first.get())?;
                    }
                    Entry::Vacant(first) => {
                        header.set_size(node.size);
                        archive.append_data(&mut header, first.insert(name), self.content(node))?;
                    }
                },
                _ => archive.append_data(&mut header, name, io::empty())?,
            }
        }
        Ok(())
    }

    /// Gives the folders that no entry has named the owner, mode and time that they have in `lower`.
    pub fn inherit_folders(&mut self, lower: &Self) {
        for (path, node) in self.nodes.iter_mut().filter(|(_, node)| node.is_implied) {
            if let Some(known) = lower.get(path).filter(|it| it.kind.is_dir()) {
                *node = known.clone();
            }
        }
    }

    /// Adds an empty file or folder of root's, unless something is there. No name has a meaning here.
    pub fn reserve(&mut self, path: &Path, is_folder: bool) {
        self.imply_folders_above(path);
        let (kind, mode) =
            if is_folder { (EntryType::Directory, 0o755) } else { (EntryType::Regular, 0o644) };
        // Its place is unlike any other's, or it would be written as a hard link.
        let offset = u64::MAX - self.nodes.len() as u64;
        let empty = Node { kind, mode, offset, is_implied: is_folder, ..Node::implied(0) };
        self.nodes.entry(path.to_owned()).or_insert(empty);
    }

    fn add(&mut self, entry: TarEntry, offset: u64) -> Result<()> {
        let (path, layer) = (absolute(&entry.path), self.layers.len());
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        if entry.kind.is_pax_global_extensions() {
            return Ok(());
        }
        ensure!(self.nodes.len() < MAX_ENTRIES, "it holds more than {MAX_ENTRIES} files");
        self.imply_folders_above(&path);
        if name == Self::OPAQUE {
            self.remove(folder, |path, node| path != folder && node.layer < layer);
            return Ok(());
        }
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
            self.remove(&folder.join(OsStr::from_bytes(hidden)), |_, node| node.layer < layer);
            return Ok(());
        }
        let TarEntry { kind, mode, size, modified, link, owner: (uid, gid), .. } = entry;
        let node = if kind.is_hard_link() {
            self.get(&absolute(&link)).cloned().context("a hard link leads nowhere")?
        } else {
            let size = if kind.is_file() { size } else { 0 };
            Node {
                kind,
                mode,
                owner: Owner { uid, gid },
                size,
                modified,
                link,
                layer,
                offset,
                is_implied: false,
            }
        };
        if !node.kind.is_dir() {
            self.remove(&path, |_, _| true);
        }
        self.nodes.insert(path, node);
        Ok(())
    }

    fn imply_folders_above(&mut self, path: &Path) {
        for folder in path.ancestors().skip(1).filter(|folder| folder.parent().is_some()) {
            if self.get(folder).is_some_and(|node| node.kind.is_dir()) {
                break;
            }
            self.nodes.insert(folder.to_owned(), Node::implied(self.layers.len()));
        }
    }

    fn remove(&mut self, folder: &Path, chosen: impl Fn(&Path, &Node) -> bool) {
        let gone = self.within(folder).filter(|(path, node)| chosen(path, node));
        for path in Vec::from_iter(gone.map(|(path, _)| path.clone())) {
            self.nodes.remove(&path);
        }
        for kept in Vec::from_iter(self.within(folder).map(|(path, _)| path.clone())) {
            self.imply_folders_above(&kept);
        }
    }
}

impl Node {
    fn implied(layer: usize) -> Self {
        let (kind, link) = (EntryType::Directory, PathBuf::new());
        Self {
            kind,
            mode: 0o755,
            owner: Owner::ROOT,
            size: 0,
            modified: 0,
            link,
            layer,
            offset: 0,
            is_implied: true,
        }
    }

    fn header(&self) -> tar::Header {
        let mut header = tarball::header(self.owner, self.kind, self.mode);
        header.set_mtime(self.modified);
        header
    }
}

/// A layer's tar stream. Its first bytes say how it is packed, whatever its manifest does.
pub(crate) fn unpacked<'a>(mut layer: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>> {
    Ok(match layer.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(layer)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => bail!("a layer is packed with zstd, and only gzip is read"),
        _ => Box::new(layer),
    })
}

fn absolute(name: &Path) -> PathBuf {
    let mut path = PathBuf::from("/");
    name.components().for_each(|part| step(&mut path, part));
    path
}

fn step(path: &mut PathBuf, part: Component) {
    match part {
        Component::ParentDir => drop(path.pop()),
        Component::CurDir => {}
        other => path.push(other),
    }
}

struct Counted<'a, R> {
    input: R,
    position: &'a Cell<u64>,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|length| self.position.update(|it| it + *length as u64))
    }
}

struct Slice<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for Slice<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|length| self.offset += *length as u64)
    }
}
