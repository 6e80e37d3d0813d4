//! What a builder is given for a Dockerfile. The lab shows what the builders make of it.

use anyhow::Result;
use futures_util::FutureExt;
use model::spec::Build;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::dockerfile::Dockerfile;
use super::sources::{self, BaseImage, is_on_docker_hub};
use super::steps;

/// Each image's ID is its name in brackets. One named `on…` has the trigger that is given.
fn pinned(text: &str, build: &Build, trigger: &str) -> Result<String> {
    let mut dockerfile = Dockerfile::parse(text)?;
    let find = async |name: String| {
        let triggers = Vec::from_iter(name.starts_with("on").then(|| trigger.to_owned()));
        Ok(BaseImage { id: format!("<{name}>"), triggers })
    };
    sources::pin(&mut dockerfile, build, find).now_or_never().unwrap()?;
    Ok(dockerfile.to_string())
}

fn classic(text: &str) -> Result<String> {
    pinned(text, &Build::default(), "")
}

#[test]
fn instructions_are_joined_as_docker_joins_them_and_keep_their_lines() {
    let text = "\u{feff}# syntax=x\r\n  from a\r\nRUN b \\ \r\n# c\r\n\r\n  d # e\r\nonbuild run f";
    let dockerfile = Dockerfile::parse(text).unwrap();
    assert_eq!(dockerfile.syntax.as_deref(), Some("x"));
    assert_eq!(dockerfile.to_string(), "\nFROM a\nRUN b   d # e\n\n\n\nONBUILD RUN f\n");
    let windows = Dockerfile::parse("#escape = `\nRUN a\\\nRUN b`\nc").unwrap();
    assert_eq!(windows.to_string(), "# escape=`\nRUN a\\\nRUN bc\n");
}

#[test]
fn what_could_choose_a_frontend_is_no_instruction() {
    for text in ["//syntax=x\nFROM a", r#"{"syntax": "x"}"#, "ONBUILD ONBUILD ADD a b"] {
        assert!(Dockerfile::parse(text).unwrap_err().to_string().starts_with("line 1"), "{text}");
    }
}

#[test]
fn images_are_named_by_id_and_stages_by_names_that_no_image_has() {
    let text = "ARG A=\"x\" B\nARG C=${A}/${B:-y}:$D\nFROM $C as One\nCOPY --from='z' a b\n\
                FROM one AS two\nCOPY --from=ONE a b\nCOPY --from=0 a b\nFROM unused";
    let args = [("A", "given"), ("D", "undeclared")].map(|(name, it)| (name.into(), it.into()));
    let build = Build { target: Some("TWO".into()), args: args.into(), ..Build::default() };
    let written = pinned(text, &build, "").unwrap();
    let expected = [
        "FROM <given/y:> AS paddock-stage-one",
        r#"COPY --from=<z> ["a","b"]"#,
        "FROM paddock-stage-one AS paddock-stage-two",
        r#"COPY --from=paddock-stage-one ["a","b"]"#,
        r#"COPY --from=0 ["a","b"]"#,
    ];
    assert_eq!(written.lines().skip(2).collect::<Vec<_>>(), expected);
}

#[test]
fn what_cannot_be_judged_is_refused_by_its_line() {
    let lines = [
        "ADD https://example.com/a /",
        "ONBUILD ADD https://example.com/a /",
        "COPY --fro\\m=a b c",
        "COPY --chown=à--from=b c d",
        "COPY -- --from=a b c",
        "COPY --from=../containers/a b c",
        "RUN --network=host a",
        "RUN a\\\\\nFROM b",
        "RUN <<A\nFROM b\nA",
        "FROM ${A#b}",
    ];
    for line in lines {
        let error = classic(&format!("FROM scratch\n{line}")).unwrap_err();
        assert!(error.to_string().starts_with("line 2"), "{line}");
    }
}

#[test]
fn a_base_may_have_only_triggers_that_fetch_nothing() {
    let is_taken = |trigger| pinned("FROM on", &Build::default(), trigger).is_ok();
    for harmless in ["RUN curl https://example.com", r#"COPY ["a", "$B"]"#, "add --chown=a:b . /"] {
        assert!(is_taken(harmless), "{harmless}");
    }
    let others = [
        "ADD http:''//example.com /",
        "ONBUILD ADD $A /",
        "ADD http:`//example.com /",
        r#"ADD ["http:\/\/example.com", "/"]"#,
        "COPY --fr'om'=example.com/a b c",
        "# a\nADD http://example.com /",
    ];
    others.iter().for_each(|trigger| assert!(!is_taken(trigger), "{trigger}"));
}

#[test]
fn a_registry_is_told_from_an_account() {
    for hub in ["debian", "debian:12", "a_b/c.d:e", "docker.io/library/debian"] {
        assert!(is_on_docker_hub(hub), "{hub}");
    }
    for other in ["example.com/a", "localhost/a", "lan:80/a", "LAN/a", "docker.io.example.com/a"] {
        assert!(!is_on_docker_hub(other), "{other}");
    }
}

#[test]
fn the_doors_do_not_show_in_the_builders_output() {
    let text = "FROM a\nRUN --mount=type=cache,target=/c b\nRUN [\"c\"]\nRUN <<A\n#!/d\nA\n";
    let mut dockerfile = Dockerfile::parse(text).unwrap();
    steps::add_variables(&mut dockerfile);
    steps::add_doors(&mut dockerfile, "image");
    let written = dockerfile.to_string();
    assert_eq!(written.matches("--mount=type=ssh").count(), 3);
    let shown = written.lines().filter_map(steps::as_written).map(|line| line + "\n");
    assert_eq!(shown.collect::<String>(), text);
}

#[test]
fn no_argument_steers_a_confined_builder_or_its_proxy() {
    let given = |name: &str| [(name.to_owned(), "given".to_owned())].into();
    for name in ["BUILDKIT_SYNTAX", "BUILDKIT_ATTEST_SBOM", "https_proxy", "ALL_PROXY"] {
        let is_passed = |confined| {
            super::arguments(&given(name), confined).unwrap().values().any(|it| it == "given")
        };
        assert!(is_passed(false) && !is_passed(true), "{name}");
    }
    assert!(super::arguments(&given("A=b "), true).is_err());
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_the_text_no_source_of_add_is_left_that_could_be_a_url(
        pieces in prop::collection::vec(prop::sample::select(&[
            "\nADD ", "\nadd ", "\nONBUILD ADD ", "\nRUN ", "http", ":", "//", "a", " ", " /", "$A",
            "\\", "\\\n", "\n#", "\"", "'", "[\"", "\",\"", "\"]", "--b ", "<<a", "\r", "\u{a0}",
        ][..]), 0..16),
    ) {
        let written = classic(&format!("FROM scratch\nADD {}", pieces.concat())).unwrap_or_default();
        for line in written.split('\n') {
            prop_assert!(!line.trim_end().ends_with('\\') && !line.starts_with('#'));
            let Some(add) = line.trim_start_matches("ONBUILD ").strip_prefix("ADD ") else { continue };
            let list = add.split(' ').skip_while(|word| word.starts_with("--")).collect::<Vec<_>>();
            let paths: Vec<String> = serde_json::from_str(&list.join(" ")).unwrap();
            for source in paths.iter().rev().skip(1).filter(|source| !source.starts_with("./")) {
                prop_assert!(!source.contains("://") && !source.contains(['$', '"', '\'', '\\']));
            }
        }
    }
}
