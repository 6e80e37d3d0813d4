use std::os::unix::fs::{PermissionsExt, symlink};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn hosts(names: &str) -> BTreeSet<Hostname> {
    names.split(' ').map(|name| name.parse().unwrap()).collect()
}

#[test]
fn a_host_is_added_in_the_style_of_the_list() {
    for (before, after) in [
        ("", "egress: [n.io]\n"),
        (
            "# egress: [x.io]\nttl: 1h # brief",
            "# egress: [x.io]\nttl: 1h # brief\negress: [n.io]\n",
        ),
        ("egress: [a.io]  # [why]\n", "egress: [a.io, n.io]  # [why]\n"),
        ("egress: [ ]", "egress: [n.io ]"),
        ("egress: [n.io]", "egress: [n.io]"),
        ("egress: [\n  a.io # why\n]\n", "egress: [\n  a.io, # why\n  n.io\n]\n"),
        ("egress: [\n  a.io, # why\n]\n", "egress: [\n  a.io, # why\n  n.io,\n]\n"),
        (
            "egress:\n- a.io # é\n\n# next\nttl: 1h",
            "egress:\n- a.io # é\n- n.io\n\n# next\nttl: 1h",
        ),
        ("egress:\n  - a.io\n  # or\n  - @list", "egress:\n  - a.io\n  # or\n  - @list\n  - n.io"),
        ("egress: # none yet\nttl: 1h\n", "egress: # none yet\n  - n.io\nttl: 1h\n"),
        ("egress: none # so far\n", "egress: [n.io] # so far\n"),
        ("egress: a.io, b.io\n", "egress: [a.io, b.io, n.io]\n"),
        ("egress: '@my list'\n", "egress: ['@my list', n.io]\n"),
        ("egress: |\n  a.io\nttl: 1h\n", "egress: |\n  a.io\n  n.io\nttl: 1h\n"),
        ("build: {egress: [b.io]}\negress: []", "build: {egress: [b.io]}\negress: [n.io]"),
        ("build:\n  egress: [b.io]\n", "build:\n  egress: [b.io]\negress: [n.io]\n"),
        ("---\n  ttl: 1h\n...\n", "---\n  egress: [n.io]\n  ttl: 1h\n...\n"),
        (r#"{"egress": ["a.io"], "ttl": "1h"}"#, r#"{"egress": ["a.io", "n.io"], "ttl": "1h"}"#),
        (r#"{"ttl": "1h"}"#, r#"{"egress": ["n.io"],"ttl": "1h"}"#),
        ("{egress: none, ttl: 1h}", "{egress: [n.io], ttl: 1h}"),
    ] {
        for line_end in
            ["\n", "\r\n", "\r"].into_iter().take(if before.contains('\n') { 3 } else { 1 })
        {
            let edited = with_hosts(&before.replace('\n', line_end), &hosts("n.io"));
            assert_eq!(edited.ok(), Some(after.replace('\n', line_end)), "{before:?}");
        }
    }
}

#[test]
fn a_list_that_a_secret_shares_is_left_to_the_user() {
    let shared = "egress: &all\n  - a.io\nsecrets: {KEY: {hosts: *all}}\n";
    let error = report::error::render(&with_hosts(shared, &hosts("n.io")).unwrap_err());
    assert!(error.contains("add n.io to it by hand"), "{error}");
}

#[test]
fn a_file_keeps_its_encoding_its_mode_and_the_link_to_it() {
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        let folder = tempfile::tempdir().unwrap();
        let [file, link] = ["real", "sandbox.yaml"].map(|name| folder.path().join(name));
        fs::write(&file, encode("\u{feff}egress: [a.io] # é\r\n")).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&file, &link).unwrap();
        add_to(&link, &hosts("a.io db. n.io")).unwrap();
        assert_eq!(fs::read(&file).unwrap(), encode("\u{feff}egress: [a.io, db., n.io] # é\r\n"));
        assert!(link.is_symlink() && file.metadata().unwrap().mode() & 0o777 == 0o640);
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }
}

#[test]
fn no_file_a_broken_one_and_a_read_only_one_are_errors_that_change_nothing() {
    let mut spec = Spec::instance(Vec::new());
    let failure = |spec: &Spec| format!("{:#}", save_hosts(spec, &hosts("n.io")).unwrap_err());
    assert!(failure(&spec).contains("no settings file"));
    let file = NamedTempFile::new().unwrap();
    spec.settings_file = Some(file.path().to_owned());
    for (text, mode, words) in [("egres: []", 0o600, ":1: "), ("egress: []", 0o400, "read-only")] {
        fs::write(&file, text).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(mode)).unwrap();
        assert!(failure(&spec).contains(words), "{}", failure(&spec));
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_usual_file_is_edited_and_keeps_its_comments(
        before in "(# é egress: \\[\n|\n)?(env: \\{A: 'egress: \\[a\\] #'\\}\n)?",
        list in "(egress:( # c\\])?\n(  - a\\.io( # c)?\n| *# c\n|\n){0,4}\
            |egress: \\[( # c\n )?(a\\.io,( # c\\]\n)? ){0,3}(b\\.io)?(\n )?\\]( # c)?\n\
            |'egress' : (none|a\\.io|\"a\\.io b\\.io\"|@list)( # c)?\n)?",
        after in "(# c\n)?(build:\n  egress:\n  - b\\.io\n|command: \\|\n  egress: x)?",
    ) {
        let text = format!("{before}{list}{after}");
        let edited = with_hosts(&text, &hosts("m.io n.io")).unwrap();
        let comments = |text: &str| Vec::from_iter(text.lines().filter_map(|it| Some(it.split_once('#')?.1.to_owned())));
        prop_assert_eq!(comments(&edited), comments(&text));
        prop_assert!(Meaning::of(&edited).unwrap().hosts.is_superset(&hosts("m.io n.io")));
    }
}
