//! What holds when an instance starts again.

use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

struct Project(TempDir);

impl Project {
    fn new(yaml: &str) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("sandbox.yaml", yaml);
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn with_file(&self, mut request: StartRequest) -> StartRequest {
        request.flags.file = Some(self.path("sandbox.yaml"));
        request
    }

    async fn first(&self, request: StartRequest) -> Record {
        start(None, self.with_file(request)).await.unwrap()
    }
}

/// Through the stored form, as between two commands.
async fn start(record: Option<&Record>, request: StartRequest) -> Result<Record> {
    let settings = MergedSettings::for_instance(&request, record, first_file).await?;
    Record::parse(Record::of(&settings.spec, &settings.source).to_json()?.as_bytes())
}

async fn again(record: &Record) -> Record {
    start(Some(record), StartRequest::default()).await.unwrap()
}

fn said(record: &Record, keys: &[&str]) -> Value {
    let shown = spec_json::of(&record.spec);
    keys.iter().map(|key| shown.pointer(&format!("/{key}")).cloned().unwrap_or_default()).collect()
}

fn flags(flags: Flags) -> StartRequest {
    StartRequest { flags, ..StartRequest::default() }
}

fn ttl(text: &str) -> StartRequest {
    StartRequest { ttl: Some(text.parse().unwrap()), ..StartRequest::default() }
}

#[tokio::test]
async fn an_edit_applies_and_the_flags_stay_with_or_without_the_file_being_named() {
    let project = Project::new("image: a\nttl: 1m\negress: [a.example.com]");
    let workspace = Flags { workspace: Some("/srv/w".into()), ..Flags::default() };
    let first = project.first(StartRequest { flags: workspace, ..ttl("4h") }).await;
    project.write("sandbox.yaml", "image: b\nttl: 2m");
    let named = start(Some(&first), project.with_file(StartRequest::default())).await.unwrap();
    for record in [again(&first).await, named] {
        let keys = ["image", "egress", "ttl", "workspace"];
        assert_eq!(said(&record, &keys), json!(["b", [], "4h", "/srv/w"]));
        let rows = differences(&first.spec, &record.spec);
        assert_eq!(rows, [["egress", "-a.example.com"], ["image", "b, was a"]]);
    }
}

#[tokio::test]
async fn a_flag_changes_one_setting_and_reset_forgets_them_all() {
    let project = Project::new("image: a\npersist: [/srv]\nenv: {K: file}");
    let env = |name: &str| Flags { env: vec![(name.into(), "flag".into())], ..Flags::default() };
    let first = project.first(StartRequest { flags: env("K"), ..ttl("4h") }).await;
    let image = Flags { image: Some("b".parse().unwrap()), ..env("L") };
    let second = again(&start(Some(&first), flags(image)).await.unwrap()).await;
    let keys = ["image", "ttl", "persist", "env"];
    assert_eq!(said(&second, &keys), json!(["b", "4h", ["/srv"], {"K": "flag", "L": "flag"}]));

    let passed = Flags { pass_env: vec!["K".into()], ..Flags::default() };
    let third = again(&start(Some(&second), flags(passed)).await.unwrap()).await;
    assert_eq!(said(&third, &["env", "pass_env"]), json!([{"L": "flag"}, ["K"]]));

    let reset = project.with_file(StartRequest { reset: true, ..StartRequest::default() });
    let fourth = again(&start(Some(&third), reset).await.unwrap()).await;
    assert_eq!(said(&fourth, &keys), json!(["a", "1h", ["/srv"], {"K": "file"}]));
}

#[tokio::test]
async fn a_runtime_from_a_flag_outlasts_the_file_and_its_loss_is_told() {
    let project = Project::new("image: a\nruntime: kata");
    let runsc = Flags { runtime: Some("runsc".parse().unwrap()), ..Flags::default() };
    let [from_file, from_flag] =
        [project.first(StartRequest::default()).await, project.first(flags(runsc)).await];
    project.write("sandbox.yaml", "image: a");
    assert_eq!(said(&again(&from_flag).await, &["runtime"]), json!(["runsc"]));
    let rows = differences(&from_file.spec, &again(&from_file).await.spec);
    assert_eq!(rows, [["runtime", "none, was kata"]]);
}

#[tokio::test]
async fn while_the_file_is_gone_the_stored_settings_hold_and_a_wrong_one_is_an_error() {
    let project = Project::new("image: a\negress: [a.example.com]");
    let first = project.first(StartRequest::default()).await;
    fs::remove_file(project.path("sandbox.yaml")).unwrap();
    let second = start(Some(&first), ttl("2h")).await.unwrap();
    assert_eq!(said(&second, &["image", "egress", "ttl"]), json!(["a", ["a.example.com"], "2h"]));
    assert!(start(Some(&second), project.with_file(StartRequest::default())).await.is_err());
    project.write("sandbox.yaml", "imgae: a");
    assert!(start(Some(&second), StartRequest::default()).await.is_err());
    project.write("sandbox.yaml", "image: b");
    assert_eq!(said(&again(&second).await, &["image", "egress", "ttl"]), json!(["b", [], "2h"]));
}

#[tokio::test]
async fn the_env_file_and_each_list_of_hosts_are_read_again() {
    let project = Project::new("image: a");
    project.write(".env", "sandbox_ttl=2m\nSANDBOX_PORT=2000");
    project.write("hosts", "a.example.com\nb.example.com");
    let allow = vec![format!("@{}", project.path("hosts").display()).parse().unwrap()];
    let first = project.first(flags(Flags { allow, ..Flags::default() })).await;
    let keys = ["ttl", "host_port", "egress"];
    assert_eq!(said(&first, &keys), json!(["2m", 2000, ["a.example.com", "b.example.com"]]));

    project.write(".env", "SANDBOX_PORT=2001\nSANDBOX_EGRESS_HOSTS=c.example.com");
    project.write("hosts", "b.example.com");
    let mut second = again(&first).await;
    assert_eq!(said(&second, &keys), json!(["1h", 2001, ["b.example.com"]]));
    fs::remove_file(project.path("hosts")).unwrap();
    free_port(&mut second.source);
    assert_eq!(said(&again(&second).await, &keys), json!(["1h", null, ["b.example.com"]]));
}

#[tokio::test]
async fn settings_from_a_pipe_hold() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"image: a\npersist: [/srv]").unwrap();
    drop(writer);
    let file = Some(format!("/dev/fd/{}", reader.as_raw_fd()).into());
    let first = start(None, flags(Flags { file, ..Flags::default() })).await.unwrap();
    assert_eq!(said(&again(&first).await, &["image", "persist"]), json!(["a", ["/srv"]]));
}

#[tokio::test]
async fn no_config_holds_for_later_starts() {
    let project = Project::new("image: a");
    let first = project.first(StartRequest::default()).await;
    project.write("sandbox.yaml", "image: b");
    project.write(".env", "SANDBOX_TTL=2m");
    let second =
        start(Some(&first), StartRequest { no_config: true, ..StartRequest::default() }).await;
    assert_eq!(said(&again(&second.unwrap()).await, &["image", "ttl"]), json!(["a", "1h"]));
}

#[tokio::test]
async fn a_file_that_names_no_app_never_puts_the_demo_in_its_place() {
    let project = Project::new("image: a");
    let mut record = project.first(StartRequest::default()).await;
    project.write("sandbox.yaml", "ttl: 2h");
    assert_eq!(said(&again(&again(&record).await).await, &["image", "ttl"]), json!(["a", "2h"]));
    record.spec.services[0].name = "web".parse().unwrap();
    assert!(start(Some(&record), StartRequest::default()).await.is_err());
}

#[test]
fn a_file_whose_name_is_nearly_right_is_named() {
    for name in ["Sandbox.yaml", "SANDBOX.YML", "sandbox.yaml.txt", "sandbox.yaml "] {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(source::find_file(folder.path()).unwrap(), None);
        fs::write(folder.path().join(name), "").unwrap();
        assert!(source::find_file(folder.path()).unwrap_err().to_string().contains(name));
    }
}

/// Written by a release, in /srv/example/app with these two files, an exported `SANDBOX_PORT=2000`
/// and `--allow a.example.com --memory 100m --env EXTRA=1 --workspace /srv/example/work`.
const FLAGS_V1: &str = include_str!("../../../manage/tests/formats/instance-v1-flags.json");
const YAML_V1: &str = "image: example-app:1\ncommand: sleep 600\negress: [a.example.com, b.example.com]\n\
    env: {MODE: demo}\nlimits: {pids: 99}\n";
const ENV_V1: &str = "SANDBOX_TTL=10m\n";
const KEYS_V1: [&str; 7] =
    ["ttl", "host_port", "egress", "limits/memory", "limits/pids", "env", "workspace"];

/// The same record, had the project been in a folder of our own. Its digest covers that path.
async fn moved_version_1() -> (Project, Record) {
    let project = Project::new(YAML_V1);
    project.write(".env", ENV_V1);
    let request = project.with_file(StartRequest { port: Some(2000), ..StartRequest::default() });
    let mut read = MergedSettings::for_instance(&request, None, first_file).await.unwrap();
    read.spec.transparent = false;
    let (here, there) = (project.0.path().to_str().unwrap(), "/srv/example/app");
    let new_digest = version_1::digest(&read).unwrap();
    let spec = serde_json::to_string(&read.spec).unwrap().replace(here, there);
    read.spec = serde_json::from_str(&spec).unwrap();
    let old_digest = version_1::digest(&read).unwrap();
    assert!(FLAGS_V1.contains(&old_digest), "the digest is not the release's");
    let moved = FLAGS_V1.replace(there, here).replace(&old_digest, &new_digest);
    (project, Record::parse(moved.as_bytes()).unwrap())
}

#[tokio::test]
async fn the_flags_of_a_version_1_instance_are_found_and_outlast_an_edit() {
    let (project, stored) = moved_version_1().await;
    let first = again(&stored).await;
    assert_eq!(first.spec, Spec { transparent: true, ..stored.spec });
    project.write("sandbox.yaml", &YAML_V1.replace("99", "98").replace("demo", "edited"));
    project.write(".env", "");
    let env = json!({"EXTRA": "1", "MODE": "edited"});
    let expected = json!(["1h", 2000, ["a.example.com"], "100m", 98, env, "/srv/example/work"]);
    assert_eq!(said(&again(&first).await, &KEYS_V1), expected);
}

#[tokio::test]
async fn what_a_version_1_instances_file_no_longer_says_is_not_taken_for_a_flag() {
    let (project, stored) = moved_version_1().await;
    project.write("sandbox.yaml", "image: example-app:1");
    let expected = json!(["10m", 2000, [], "2g", 256, {}, "/srv/example/work"]);
    assert_eq!(said(&again(&stored).await, &KEYS_V1), expected);
}

#[tokio::test]
async fn a_version_1_instance_without_a_file_keeps_its_flags_and_follows_its_env_file() {
    let project = Project::new("image: never-read");
    project.write(".env", "SANDBOX_EGRESS_HOSTS=a.example.com");
    let text = include_str!("../../../manage/tests/formats/instance-v1-no-file.json");
    let text = text.replace("/srv/example/plain", project.0.path().to_str().unwrap());
    let stored = Record::parse(text.as_bytes()).unwrap();
    assert_eq!(again(&stored).await.spec, Spec { transparent: true, ..stored.spec.clone() });
    project.write(".env", "");
    let keys = ["image", "command", "ttl", "pass_env", "egress"];
    let expected = json!(["example-app:1", ["sleep", "600"], "4h", ["HOME"], []]);
    assert_eq!(said(&again(&stored).await, &keys), expected);
}

#[tokio::test]
async fn a_version_1_stack_whose_files_are_gone_starts_as_it_was() {
    let stored =
        Record::parse(include_bytes!("../../../manage/tests/formats/instance-v1.json")).unwrap();
    let expected = Spec { env_file: None, ..stored.spec.clone() };
    assert_eq!(again(&again(&stored).await).await.spec, expected);
}

#[tokio::test]
async fn a_version_1_stack_keeps_its_flags_though_its_files_are_now_read_otherwise() {
    let project = Project::new("compose: compose.yaml");
    project.write("compose.yaml", "services: {web: {image: a, env_file: .env}}");
    project.write(".env", "ONCE_LEFT_OUT=1");
    let web = Service::new("web".parse().unwrap(), Image::Named("a".parse().unwrap()));
    let defaults = MergedSettings::over(MergedSettings::defaults(), Variables::default());
    let (file, mut read) = (project.path("sandbox.yaml"), defaults.clone());
    let (file, stack) = (SettingsFile::read(&file).unwrap(), Spec::instance(vec![web]));
    read.apply_file(file, &Overrides::default(), None, Some(&stack), first_file).await.unwrap();
    let sources = version_1::digest(&read).unwrap();
    let unsorted = json!({"sources": sources, "stack_flags": {"env": {"A": "1"}, "pass_env": []}});

    let mut stored = Spec { ttl: "7m".parse().unwrap(), ..read.spec };
    stored.services[0].env.insert("A".to_owned(), "1".into());
    let mut source =
        SettingsSource::of_version_1(&stored, serde_json::from_value(unsorted).unwrap());
    version_1::find_flags(&mut source, &stored, &StartRequest::default(), first_file)
        .await
        .unwrap();
    let mut again = defaults;
    again.apply(&source.flags).unwrap();
    assert_eq!((again.spec.ttl, again.spec.services[0].env.len()), (stored.ttl, 1));
}

#[tokio::test]
async fn a_version_1_stack_keeps_its_flags_though_only_some_services_name_what_env_set() {
    let project = Project::new("compose: compose.yaml");
    let services = [
        "a: {image: a, environment: {A: 'x${A}', B: '${B}'}}",
        "b: {image: a, environment: {A: own}}",
        "c: {image: a}",
    ];
    project.write("compose.yaml", &format!("services: {{{}}}", services.join(", ")));
    let stack_flags = json!({"env": {"A": "1"}, "pass_env": []});
    let mut read = MergedSettings::over(MergedSettings::defaults(), Variables::default());
    let (file, mut earlier) =
        (SettingsFile::read(&project.path("sandbox.yaml")).unwrap(), Overrides::default());
    earlier.set(FlagValue::Env("A".to_owned(), "1".to_owned()), "--env", None);
    read.apply_file(file, &earlier, None, None, first_file).await.unwrap();
    let unsorted =
        json!({"sources": version_1::digest(&read).unwrap(), "stack_flags": stack_flags});
    let mut stored = Spec { ttl: "7m".parse().unwrap(), ..read.spec };
    for service in &mut stored.services {
        service.env.insert("A".to_owned(), "1".into());
    }

    // Version 1 left this value out, where today's start must be told what to do with it.
    project.write(".env", "B=2");
    let request = flags(Flags { pass_env: vec!["B".to_owned()], ..Flags::default() });
    let mut source =
        SettingsSource::of_version_1(&stored, serde_json::from_value(unsorted).unwrap());
    version_1::find_flags(&mut source, &stored, &request, first_file).await.unwrap();
    let mut again = MergedSettings::over(MergedSettings::defaults(), Variables::default());
    again.apply(&source.flags).unwrap();
    assert_eq!(again.spec.ttl, stored.ttl);
}

#[tokio::test]
async fn a_secret_and_ask_need_no_file_and_are_remembered() {
    let project = Project::new("image: a");
    let secret = vec!["KEY=https://a.example.com/, b.example.com".into()];
    let first = project.first(flags(Flags { secret, ask: Some(true), ..Flags::default() })).await;
    let expected = json!([["a.example.com", "b.example.com"], true]);
    assert_eq!(said(&again(&first).await, &["secrets/KEY/hosts", "ask"]), expected);

    for text in ["KEY", "KEY=", "KEY=sk-hunter2", "sk-hunter2", "KEY=*.hunter2.example.com"] {
        let request = flags(Flags { secret: vec![text.into()], ..Flags::default() });
        let message = report::error::render(&start(Some(&first), request).await.unwrap_err());
        assert!(message.contains("--secret API_KEY=") && !message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn transparent_is_the_default_unless_a_forward_has_its_port() {
    for (yaml, expected) in [("image: a", true), ("forwards: {api: {to: 'host:443'}}", false)] {
        let record = Project::new(yaml).first(StartRequest::default()).await;
        assert_eq!(record.spec.transparent, expected);
    }
}
