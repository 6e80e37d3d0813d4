use std::fs;
use std::io::Write;
use std::path::Path;

use egress_proxy::audit::AuditFile;
use serde_json::{Value, json};
use wire::audit::{AuditEvent, AuditRecord, Reason, Subject, TunnelEnd};

use crate::rig::{HOST, Rig, connect, eventually, pass};
use crate::tls::hello;

fn line(event: AuditEvent) -> String {
    serde_json::to_string(&AuditRecord::new(1, 1, event)).unwrap() + "\n"
}

fn denial(host: &str) -> String {
    line(AuditEvent::Decision {
        subject: Subject::new(host, 443, Reason::NotListed),
        address: None,
    })
}

fn stored(path: &Path) -> Vec<AuditRecord> {
    let text = fs::read_to_string(path).unwrap();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

fn total(records: &[AuditRecord]) -> u64 {
    records.iter().map(|record| record.count).sum()
}

#[tokio::test]
async fn the_records_of_a_tunnel_are_as_documented() {
    let rig = Rig::new().await;
    drop(rig.tunnel(HOST).await);
    rig.log.closing().await;
    let text = rig.log.text();
    let mut records: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    for record in &mut records {
        assert!(record.as_object_mut().unwrap().remove("time").unwrap().as_u64() > Some(1 << 40));
    }
    let decision = json!({
        "v": 1, "count": 1, "event": "decision", "host": HOST, "port": 443,
        "verdict": "allowed", "reason": "listed", "address": "100.128.0.10",
    });
    let close = json!({
        "v": 1, "count": 1, "event": "close", "host": HOST, "port": 443, "verdict": "allowed",
        "reason": "listed", "end": "closed", "sent": hello(HOST).len(), "received": 0,
    });
    assert_eq!(records, [decision, close]);
}

#[tokio::test]
async fn a_flood_is_merged_or_counted_and_hides_no_tunnel() {
    let rig = Rig::new().await;
    let (started, flood) = (std::time::Instant::now(), 4000);
    for number in 0..flood {
        rig.refusal(connect(&format!("{number}.example.com"))).await;
    }
    let _open = rig.tunnel(HOST).await;
    eventually(|| (total(&rig.log.records()) == flood + 1).then_some(())).await;

    let most = 1000 + (50 + 65) * (started.elapsed().as_secs() as usize + 2);
    assert!(rig.log.records().len() < most);
    assert_eq!(rig.log.host_with(Reason::Listed).await, HOST);
}

#[tokio::test]
async fn the_bytes_of_a_tunnel_are_recorded_while_it_is_open_and_only_once() {
    let rig = Rig::new().await;
    let (mut client, mut origin) = rig.tunnel(HOST).await;
    for _ in 0..64 {
        pass(&mut client, &mut origin, &[7; 16 << 10]).await;
    }
    let sent = (hello(HOST).len() + (1 << 20)) as u64;
    assert_eq!(rig.log.closing().await, (TunnelEnd::Open, sent, 0));

    pass(&mut origin, &mut client, b"bye").await;
    drop((client, origin));
    let last = eventually(|| rig.log.records().get(2).cloned()).await;
    assert!(matches!(
        last.event,
        AuditEvent::Close { end: TunnelEnd::Closed, sent: 0, received: 3, .. }
    ));
    assert_eq!(total(&rig.log.records()), 2);
}

#[tokio::test]
async fn while_the_audit_cannot_be_written_no_tunnel_opens_and_no_record_is_lost() {
    let rig = Rig::new().await;
    let ends = rig.tunnel(HOST).await;
    rig.log.host_with(Reason::Listed).await;
    rig.log.set_full(true);
    drop(ends);
    // The second failure shows that the first has been taken note of.
    eventually(|| (rig.log.failed_writes() > 1).then_some(())).await;
    let refusal = rig.refusal(connect(HOST)).await;
    assert!(refusal.contains(" 503 ") && refusal.contains("unrecorded"), "{refusal}");
    assert_eq!(rig.dialled().len(), 1);

    rig.log.set_full(false);
    assert_eq!(rig.log.closing().await, (TunnelEnd::Closed, hello(HOST).len() as u64, 0));
    assert_eq!(rig.log.host_with(Reason::Unrecorded).await, HOST);
    assert!(rig.log.records().iter().all(|record| record.event != AuditEvent::Dropped));
}

#[test]
fn the_file_stays_bounded_and_keeps_the_totals_of_what_came_first() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("audit.jsonl");
    let mut file = AuditFile::open(&path).unwrap();
    let subject = Subject::new(HOST, 443, Reason::Listed);
    let upload = line(AuditEvent::Close {
        subject: subject.clone(),
        end: TunnelEnd::Closed,
        sent: 7,
        received: 1,
    });
    file.write_all((denial("first.example") + &upload).as_bytes()).unwrap();
    let long = "x".repeat(240);
    for batch in 0..30 {
        let lines: String = (0..1000).map(|n| denial(&format!("{batch}-{n}.{long}"))).collect();
        file.write_all((lines + &upload).as_bytes()).unwrap();
        assert!(fs::metadata(&path).unwrap().len() <= 4 << 20);
    }

    let records = stored(&path);
    assert_eq!(total(&records), 2 + 30 * 1001);
    assert!(records.iter().any(|record| record.event == AuditEvent::Dropped));
    assert!(records.iter().filter_map(AuditRecord::subject).any(|it| it.host == "first.example"));
    let sent = |record: &AuditRecord| {
        if let AuditEvent::Close { sent, .. } = record.event { sent } else { 0 }
    };
    assert_eq!(records.iter().map(sent).sum::<u64>(), 31 * 7);
}

#[test]
fn a_line_torn_by_a_kill_does_not_spoil_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("audit.jsonl");
    fs::write(&path, denial("before.example") + "{\"v\":1,\"ti").unwrap();
    AuditFile::open(&path).unwrap().write_all(denial("after.example").as_bytes()).unwrap();
    assert_eq!(stored(&path).len(), 2);
}

#[test]
fn an_audit_of_version_1_opens_whole_and_is_continued() {
    let first = include_str!("../../../manage/tests/formats/audit-v1.jsonl");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("audit.jsonl");
    fs::write(&path, first).unwrap();
    AuditFile::open(&path).unwrap().write_all(denial("after.example").as_bytes()).unwrap();
    let lines = stored(&path).into_iter().map(|it| serde_json::to_string(&it).unwrap() + "\n");
    assert_eq!(String::from_iter(lines), first.to_owned() + &denial("after.example"));
}
