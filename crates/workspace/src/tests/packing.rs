//! What goes into the archive of a build's context.

use std::io::Seek;
use std::path::Path;

use model::Owner;
use model::spec::Spec;
use tarball::Archive;

use super::shell;
use crate::pack::{Inclusion, pack};

#[test]
fn parents_come_first_and_nothing_below_what_is_left_out_goes_in() {
    let folder = tempfile::tempdir().unwrap();
    let script = "mkdir -p .env/bin a/enter/enter b/enter out; ln -s b link
        touch .env/bin/x a/enter/enter/x a/enter/y a/id_rsa b/enter/out out/x z";
    shell(folder.path(), script);
    let choose = |path: &Path| match path.file_name().unwrap().to_str().unwrap() {
        "out" => Inclusion::Exclude,
        "enter" => Inclusion::Enter,
        _ => Inclusion::Include,
    };
    let (mut archive, spec) = (Archive::new().unwrap(), Spec::instance(Vec::new()));
    pack(&mut archive, folder.path(), "".as_ref(), Owner::ROOT, &spec, choose).unwrap();

    let mut file = archive.into_file().unwrap();
    file.rewind().unwrap();
    let mut packed = tar::Archive::new(file);
    let names =
        packed.entries().unwrap().map(|it| it.unwrap().path().unwrap().display().to_string());
    let expected = "a a/enter a/enter/enter a/enter/enter/x a/enter/y b link z";
    assert_eq!(Vec::from_iter(names).join(" "), expected);
}
