use std::fs;

use anyhow::anyhow;
use report::error::render;

use super::*;

async fn load(files: &[(&str, &[u8])], mut request: StartRequest) -> Result<MergedSettings> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    request.flags.file = Some(folder.path().join("sandbox.yaml"));
    let loaded = MergedSettings::for_instance(&request, None, first_file).await;
    let prefix = format!("{}/", folder.path().display());
    loaded.map_err(|error| anyhow!(render(&error).replace(&prefix, "")))
}

async fn shown(yaml: &[u8]) -> serde_json::Value {
    spec_json::of(&load(&[("sandbox.yaml", yaml)], StartRequest::default()).await.unwrap().spec)
}

#[tokio::test]
async fn flags_beat_the_env_file_which_beats_the_settings_file() {
    let files: [(&str, &[u8]); 2] = [
        ("sandbox.yaml", b"image: a\nttl: 1m\negress: [file.example.com]\nlimits: {pids: 99}"),
        (".env", b"SANDBOX_TTL=2m\nSANDBOX_PORT=2000\nSANDBOX_IMAGE=\nSANDBOX_EGRESS_HOSTS="),
    ];
    let settings =
        load(&files, StartRequest { port: Some(3000), ..StartRequest::default() }).await.unwrap();
    let spec = &settings.spec;
    assert_eq!((spec.host_port, settings.origins.of("port")), (Some(3000), "--port"));
    assert_eq!(spec.ttl.seconds(), 120);
    assert!(settings.origins.of("ttl").ends_with(".env:1"));
    assert!(spec.egress.is_empty(), "an empty list is a list");
    assert_eq!((spec.services[0].image.to_string().as_str(), spec.limits.pids), ("a", 99));
}

#[tokio::test]
async fn a_file_as_people_save_it_means_the_same_as_a_clean_one() {
    let clean =
        "image: a\nport: 80\ncommand: [sh, -c, a b]\negress: [a.example.com]\nenv: {V: '1.10'}\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let powershell: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let typed = "---\nimage: \"a\" # mine\nport: \"80\"\ncommand: sh -c 'a b'\negress: A.example.com.\n\
        env:\n    V: 1.10\npersist:\nlimits:\nsecrets:";
    let expected = shown(clean.as_bytes()).await;
    assert_eq!(expected["env"]["V"], "1.10");
    for variant in [windows.as_bytes(), &powershell, typed.as_bytes()] {
        assert_eq!(shown(variant).await, expected);
    }
    assert_eq!(shown(b"command: 'paint #fff'").await["command"][1], "#fff");
    assert_eq!(shown(b"# nothing yet\n").await["ttl"], "1h");
}

#[tokio::test]
async fn a_wrong_key_or_value_names_its_file_and_line() {
    let wrong_second_lines = [
        "image: a\nimgae: b",
        "image: a\nbuild: .",
        "ttl: 1m\nbuild: ./missing",
        "ttl: 1m\nbuild: {args: {V: 3.10}}",
        "image: a\n\"services\": {db: {}}",
        "image: a\negress: ['@missing']",
        "image: a\nextra_ca: missing",
        "image: a\nsecrets: {K: {hosts: []}}",
        "image: a\nupstream_proxy: ftp://example.com",
        "image: a\nmounts: [{from: $NEVER_SET, to: /opt/a}]",
        "image: a\nttl: 60",
        "egress:\n  - '*.example.com'",
        "limits:\n  memory: 0",
        "limits:\n  swap: 1g",
        "persist:\n  - relative",
        "pass_env:\n  - KEY=hunter2",
        "env:\n\tA: b",
        "image: a\nport: 0",
        "image: a\ncommand: echo 'open",
    ];
    for yaml in wrong_second_lines {
        let error = load(&[("sandbox.yaml", yaml.as_bytes())], StartRequest::default())
            .await
            .err()
            .unwrap()
            .to_string();
        assert!(
            error.starts_with("error: sandbox.yaml:2: ") && !error.contains("hunter2"),
            "{error}"
        );
    }
    let files: [(&str, &[u8]); 2] = [("sandbox.yaml", b""), (".env", b"A=1\rSANDBOX_TTL=soon")];
    let error = load(&files, StartRequest::default()).await.err().unwrap().to_string();
    assert!(error.starts_with("error: .env:2: SANDBOX_TTL"), "{error}");
}

#[tokio::test]
async fn settings_that_cannot_hold_together_are_refused() {
    let cases = [
        ("secrets: {K: {hosts: [a.example.com]}}\npass_env: [K]", "both `secrets` and `pass_env`"),
        ("forwards: {a: {to: 'host:3128'}}", "port 3128 is taken"),
        ("forwards: {nas: {to: 'NAS.:445'}}", "also a name inside"),
        ("forwards: {APP: {to: 'host:1'}}", "nothing else can have it"),
        ("forwards: {Egress: {to: 'host:1'}}", "nothing else can have it"),
        ("upstream_proxy: http://app:3128", "also a name inside"),
        ("upstream_proxy: http://127.0.0.1:3128", "loopback"),
        ("upstream_proxy: http://a:${PW:-b}@example.com:1\npass_env: [PW]", "proxy's login"),
        ("image: a\nbuild: .", "only one of"),
    ];
    for (yaml, expected) in cases {
        let error = load(&[("sandbox.yaml", yaml.as_bytes())], StartRequest::default())
            .await
            .err()
            .unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
