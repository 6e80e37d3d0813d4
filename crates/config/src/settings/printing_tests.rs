//! What `manage config` prints is a settings file, and means the same.

use std::fs;
use std::path::Path;

use model::spec::Spec;

use super::{Flags, MergedSettings, StartRequest, first_file, spec_yaml};
use crate::trust;

async fn load(file: &Path, flags: Flags) -> Spec {
    let flags = Flags { file: Some(file.to_owned()), ..flags };
    let request = StartRequest { flags, ..StartRequest::default() };
    let loaded = MergedSettings::for_instance(&request, None, first_file).await;
    let spec = loaded.unwrap_or_else(|it| panic!("{it:#}\n{:?}", fs::read_to_string(file))).spec;
    Spec { settings_file: None, policy_files: [].into(), ..spec }
}

#[tokio::test]
async fn it_gives_the_same_settings_again() {
    let everything = r#"
image: my-app:1
command: [sh, -c, "a && b # c"]
port: 80
port_hosts: [app.example.com]
ttl: 90m
workspace: .
include: [dist, build output]
egress: [a.example.com, intranet.]
env: {A: "1.10", B: "", C: "two\nlines", D: "no", E: "$F: é"}
pass_env: [MINE]
persist: [/my data]
writable: [/app, /]
limits: {memory: 1536m, cpus: 0.25, pids: 99, tmp: 1g, disk: 3g}
runtime: runsc
services: {app: {user: "33:33"}}
mounts: [{from: ./a$$b, to: /opt/docs}]
forwards: {db: {to: "host:5432"}, api: {to: "lan.example.com:443", token: {env: T, key: K}}}
secrets: {KEY: {hosts: [b.example.com, vault.], headers: [X-Custom]}}
rules: {c.example.com: [GET /team/*, POST /v1/messages], wiki.: [GET /*]}
ask: true
upstream_proxy: http://proxy.example.com:3128
extra_ca: ca.pem
dns: [192.0.2.1]"#;
    let flags = || Flags {
        secret: vec!["OTHER=d.example.com,e.example.com".into()],
        env: vec![("G".into(), "h".into())],
        ..Flags::default()
    };
    for (yaml, flags) in [
        ("ttl: 1h", Flags::default()),
        (everything, Flags::default()),
        (everything, flags()),
        ("build: {context: ., egress: [], args: {A: '1.10'}, target: app}", Flags::default()),
        ("build: {context: ., dockerfile: Other, network: open}", Flags::default()),
        ("compose: stack.yaml\nbuild: {egress: [m.example.com]}\nenv: {A: b}", Flags::default()),
        ("compose: stack.yaml\nservices: {db: {writable: [/var/log], user: db}}", Flags::default()),
    ] {
        let scratch = tempfile::tempdir().unwrap();
        let file = |name: &str, text: &str| {
            let path = scratch.path().canonicalize().unwrap().join(name);
            fs::write(&path, text).map(|()| path).unwrap()
        };
        file("ca.pem", &trust::pem(b"certificate"));
        file(
            "stack.yaml",
            "services: {web: {image: a, environment: {W: \"x\\ny\"}}, db: {image: b}}",
        );
        let spec = load(&file("sandbox.yaml", yaml), flags).await;
        let printed = spec_yaml::of(&spec).unwrap();
        assert_eq!(
            load(&file("printed.yaml", &printed), Flags::default()).await,
            spec,
            "{printed}"
        );
    }
}
