use tarball::Archive;

use super::*;
use crate::Blob;

/// Each entry is `PATH/`, `PATH=CONTENT`, `PATH->TARGET` or `PATH==OTHER_NAME`.
fn tree(layers: &[&[&str]]) -> Tree {
    let mut tree = Tree::default();
    for entries in layers {
        let mut archive = Archive::new().unwrap();
        for entry in *entries {
            let mut link = |kind, (name, target)| {
                archive.0.append_link(&mut tarball::header(Owner::ROOT, kind, 0o777), name, target)
            };
            if let Some(pair) = entry.split_once("->") {
                link(EntryType::Symlink, pair).unwrap();
            } else if let Some(pair) = entry.split_once("==") {
                link(EntryType::Link, pair).unwrap();
            } else if let Some((name, content)) = entry.split_once('=') {
                archive.file(name, Owner::ROOT, 0o644, content.as_bytes()).unwrap();
            } else {
                archive.folder(entry, Owner::PADDOCK, 0o700).unwrap();
            }
        }
        tree.add_layer(&Blob::layer(archive.into_file().unwrap()).unwrap().0.file).unwrap();
    }
    tree
}

fn files(tree: &Tree) -> Vec<String> {
    let files = tree.within(Path::new("/")).filter(|(_, node)| node.kind.is_file());
    let text = |node| io::read_to_string(tree.content(node)).unwrap();
    files.map(|(path, node)| format!("{}={}", path.display(), text(node))).collect()
}

#[test]
fn later_layers_replace_and_hide_what_earlier_ones_have() {
    let lower = ["a/old=1", "a/deep/old=2", "a-b=3", "gone/x=4", "folder/x=5", "kept=6"];
    let upper = ["a/new=7", "a/.wh..wh..opq=", ".wh.gone=", "folder=8", "twin==kept", "kept=9"];
    let expected = ["/a/new=7", "/a-b=3", "/folder=8", "/kept=9", "/twin=6"];
    assert_eq!(files(&tree(&[&lower, &upper])), expected);
    assert!(tree(&[&lower, &upper]).get(Path::new("/a/deep")).is_none());
}

#[test]
fn no_link_leads_out_of_the_image_or_round_for_ever() {
    let tree = tree(&[&["var/run->../run", "run/up->/../../etc", "loop->loop"]]);
    assert_eq!(tree.resolve(Path::new("/var/run/up/none")).unwrap(), Path::new("/etc/none"));
    assert!(tree.resolve(Path::new("/loop")).is_err());
}

#[test]
fn a_written_layer_names_each_path_once_and_keeps_the_folders_above() {
    let (lower, mut ours) =
        (tree(&[&["home/"]]), tree(&[&["home/a=1", "home/a=2", "home/b==home/a"]]));
    ours.reserve(Path::new("/one"), false);
    ours.reserve(Path::new("/two"), false);
    ours.inherit_folders(&lower);
    let (mut archive, mut entries) = (Archive::new().unwrap(), Vec::new());
    ours.write(Path::new("/"), Path::new("/"), &mut archive.0).unwrap();
    tarball::walk(archive.into_file().unwrap(), |entry, _| {
        entries.push(format!("{} {:?} {:o}", entry.path.display(), entry.kind, entry.mode));
        Ok(true)
    })
    .unwrap();
    let files = ["home/a Regular 644", "home/b Link 644", "one Regular 644", "two Regular 644"];
    assert_eq!(entries, [&["home Directory 700"], &files[..]].concat());
}
