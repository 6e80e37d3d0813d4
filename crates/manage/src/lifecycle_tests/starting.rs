//! First starts, restarts, repairs and one-offs.

use std::time::Duration;

use backend::VolumeInfo;
use config::settings::MergedSettings;
use model::plan::{EGRESS, Purpose, VolumeKind};
use wire::layout::{ALLOWLIST_FILE, HOST_CHANGES_FILE, RECORD_FILE};

use super::*;
use crate::launch::OneOffTemplate;

#[tokio::test]
async fn a_start_places_ensures_provisions_and_only_then_releases() {
    let scene = Scene::started("image: a").await;
    let steps = ["prepare_images", "place", "ensure", "provision", "release"];
    assert_eq!(
        Vec::from_iter(scene.fake.calls().into_iter().filter(|it| steps.contains(it))),
        steps
    );
    assert_eq!(scene.fake.apps_running(), [["/demo"]]);
    assert_eq!(scene.status().await["urls"], json!(["http://127.0.0.1:15173"]));
}

#[tokio::test]
async fn a_restart_keeps_the_data_and_the_flags_and_says_what_differs() {
    let scene = Scene::started("image: a\negress: [a.example.com]").await;
    scene.stop().await;
    scene
        .start_with(StartRequest { ttl: Some(Span::from_secs(77)), ..scene.request() })
        .await
        .unwrap();
    scene.stop().await;
    scene.write("sandbox.yaml", "image: a\negress: [b.example.com]");
    let said = said(scene.start_with(StartRequest::default())).await;
    assert!(said.contains("+b.example.com -a.example.com"), "{said}");
    assert_eq!(scene.status().await["seconds_left"], 77);
    scene.assert_the_work_is_kept().await;
}

#[tokio::test]
async fn placeholders_outlast_a_restart() {
    let scene = Scene::new("image: a\nsecrets: {T_KEY: {hosts: [a.example.com]}}");
    scene.write(".env", "T_KEY=0123456789abcdef");
    let first = scene.start().await.unwrap().record().await.unwrap().placeholders;
    scene.stop().await;
    assert_eq!(scene.start().await.unwrap().record().await.unwrap().placeholders, first);
    assert_eq!(first.len(), 1);
}

#[tokio::test]
async fn allow_and_revoke_hold_over_any_list_until_a_reset_succeeds() {
    let scene = Scene::started("image: a\negress: [a.example.com]").await;
    scene.change_hosts(HostAction::Revoke, "a.example.com").await;
    scene.stop().await;
    scene.change_hosts(HostAction::Allow, "b.example.com").await;
    scene.write("sandbox.yaml", "image: a\negress: [a.example.com, c.example.com]");
    scene.start().await.unwrap();
    let changed = json!(["b.example.com", "c.example.com"]);
    assert_eq!(scene.status().await["egress"], changed);

    scene.stop().await;
    scene.fake.take_port(2000);
    let reset = StartRequest { reset: true, ..scene.request() };
    assert!(scene.start_with(StartRequest { port: Some(2000), ..reset.clone() }).await.is_err());
    assert_eq!(scene.status().await["egress"], changed);
    scene.start_with(reset).await.unwrap();
    assert_eq!(scene.status().await["egress"], json!(["a.example.com", "c.example.com"]));
}

#[tokio::test]
async fn the_list_that_version_1_stored_becomes_allowed_and_revoked() {
    let first = Scene::started("image: a\negress: [a.example.com]").await;
    let record = first.now().await.read_state(RECORD_FILE).await.unwrap().unwrap();
    let scene = Scene { folder: first.folder, ..Scene::new("") };
    let state = VolumeInfo::new(VolumeKind::State.of(&scene.name), VolumeKind::State);
    scene.backend.create_volume(&scene.name, &state).await.unwrap();
    let stopped = scene.now().await;
    stopped.write_state(RECORD_FILE, &record).await.unwrap();
    stopped.write_state(ALLOWLIST_FILE, b"b.example.com\n").await.unwrap();
    assert_eq!(stopped.read_state(HOST_CHANGES_FILE).await.unwrap(), None);
    assert_eq!(scene.status().await["egress"], json!(["b.example.com"]));

    scene.write("sandbox.yaml", "image: a\negress: [a.example.com, c.example.com]");
    for _ in 0..2 {
        scene.start().await.unwrap();
        assert_eq!(scene.status().await["egress"], json!(["b.example.com", "c.example.com"]));
        scene.stop().await;
    }
}

#[tokio::test]
async fn a_repair_keeps_the_app_and_the_deadline_and_moves_a_port_that_was_taken() {
    let scene = Scene::started("image: a\nttl: 100s").await;
    assert!(said(scene.start()).await.contains("box is already running"));
    scene.fake.pass_time(40);
    scene.fake.kill(&scene.name, EGRESS);
    scene.fake.take_port(15173);
    assert_eq!(scene.status().await["problems"], json!(["egress exited with code 137"]));

    scene.write("sandbox.yaml", "image: a\nttl: 5h");
    let said = said(scene.start()).await;
    assert!(said.contains("Repairing box") && said.contains("keeps the settings"), "{said}");
    let status = scene.status().await;
    assert_eq!([&status["state"], &status["seconds_left"]], [&json!("running"), &json!(60)]);
    assert_eq!(status["urls"], json!(["http://127.0.0.1:15174"]));
    let stored = scene.now().await.record().await.unwrap();
    assert_eq!(stored.launch().unwrap().placement.host_ports, [15174]);
}

#[tokio::test]
async fn a_taken_port_moves_unless_it_was_chosen() {
    let scene = Scene::new("image: a");
    scene.fake.take_port(15173);
    let chosen = scene.start_with(StartRequest { port: Some(15173), ..scene.request() }).await;
    assert_eq!(chosen.err().unwrap().to_string(), "port 15173 on 127.0.0.1 is taken");
    assert!(scene.is_gone().await);
    assert_eq!(scene.start().await.unwrap().egress().unwrap().host_ports, [15174]);
}

#[tokio::test]
async fn a_missing_key_is_reported_before_any_image_is_built() {
    let scene = Scene::new("build: .\nsecrets: {UNSET_KEY: {hosts: [a.example.com]}}");
    assert!(scene.refusal().await.starts_with("error: UNSET_KEY is not set"));
    assert!(!scene.fake.calls().contains(&"prepare_images"));
}

#[tokio::test]
async fn a_misspelt_variable_is_named() {
    let scene = Scene::new("image: a");
    scene.write(".env", "SANDBOX_EGRES_HOSTS=");
    assert!(said(scene.start()).await.contains("SANDBOX_EGRES_HOSTS in .env is none of"));
}

async fn template_of(scene: &Scene) -> OneOffTemplate {
    let settings =
        MergedSettings::for_one_off(&scene.request().flags, crate::backends::READ_COMPOSE).await;
    OneOffTemplate::new(&scene.backend, settings.unwrap()).await.unwrap()
}

#[tokio::test]
async fn a_one_off_is_provisioned_before_its_release_and_leaves_nothing() {
    let scene = Scene::new("image: a\negress: [a.example.com]");
    let template = template_of(&scene).await;
    let mut one_off = template.start(Purpose::OneOff, Duration::from_secs(60)).await.unwrap();
    assert!(one_off.session.status().await.unwrap().released);
    assert_eq!(one_off.egress().await.unwrap().unwrap().hosts, ["a.example.com"]);
    assert_eq!(json!(status::list(&scene.backend).await.unwrap())[0]["one_off"], true);
    one_off.finish().await.unwrap();
    assert!(scene.is_gone().await);
}

#[tokio::test]
async fn a_warm_one_off_gets_its_hosts_and_its_deadline_only_with_its_release() {
    let scene = Scene::new("image: a\negress: [a.example.com]");
    let template = template_of(&scene).await;
    let warm = template.warm().await.unwrap();
    let instance = Instance::all(&scene.backend).await.unwrap().remove(0);
    assert!(!instance.describe().await.unwrap().provisioned);
    assert!(!instance.session(None).await.unwrap().status().await.unwrap().released);

    let grants = json!({"allow": ["b.example.com"], "secrets": {}, "env": {}});
    let settings = template.settings.granted(&serde_json::from_value(grants).unwrap()).unwrap();
    let mut one_off = template.release(warm, &settings, Duration::from_secs(60)).await.unwrap();
    let egress = one_off.egress().await.unwrap().unwrap();
    assert_eq!(egress.hosts, ["b.example.com"]);
    assert!(egress.deadline <= scene.backend.now().await.unwrap() + 61);
    one_off.mark_deadline().await.unwrap();
    assert_eq!(instance.refresh().await.unwrap().deadline(), Some(egress.deadline));
    one_off.finish().await.unwrap();
    assert!(scene.is_gone().await);
}

#[tokio::test]
async fn a_repair_judges_the_mounts_of_an_app_that_ends_while_it_looks() {
    let scene = Scene::new("image: a\nmounts: [{from: shown, to: /shown}]");
    fs::create_dir(scene.folder.path().join("shown")).unwrap();
    scene.start().await.unwrap();
    scene.fake.kill(&scene.name, EGRESS);
    let as_found = scene.now().await;
    scene.fake.kill(&scene.name, "app");
    scene.write("shown/.env", "KEY=secret");

    let stored = as_found.stored().await.unwrap().unwrap();
    let repaired = launch::repair(
        &as_found,
        &stored,
        &stored.record.spec,
        &scene.request(),
        Some(Span::from_secs(1)),
    )
    .await;
    assert!(format!("{:#}", repaired.unwrap_err()).contains("is a .env file"));
    assert!(scene.fake.apps_running().is_empty());
}
