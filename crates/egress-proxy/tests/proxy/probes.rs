//! What `verify` announces stays out of the audit, and nothing else does.

use wire::audit::{Reason, Subject};
use wire::egress::Probe;

use crate::rig::{HOST, Rig, assert_refusal, connect, rest};

fn denial(host: &str, reason: Reason) -> Probe {
    Probe::Denial(vec![Subject::new(host, 443, reason)])
}

#[tokio::test]
async fn an_announcement_covers_one_exact_denial_while_its_announcer_lasts() {
    let rig = Rig::new().await;
    let announcer = rig.proxy.audit.probes.announcer();
    let unlisted = ["a.invalid", "b.invalid", "c.invalid"].map(|it| denial(it, Reason::NotListed));
    announcer.expect(unlisted.into());
    announcer.expect(vec![denial("d.invalid", Reason::Port), denial(HOST, Reason::Listed)]);
    for host in ["a.invalid", "b.invalid", "b.invalid", "x.a.invalid", "d.invalid"] {
        assert_refusal(&rig.refusal(connect(host)).await, 403, "not on the allowlist");
    }
    let _tunnel = rig.tunnel(HOST).await;
    drop(announcer);
    rig.refusal(connect("c.invalid")).await;

    rig.proxy.audit.close();
    let records = rig.log.records();
    let hosts = Vec::from_iter(records.iter().map(|record| &*record.subject().unwrap().host));
    assert_eq!(hosts, ["b.invalid", "x.a.invalid", "d.invalid", HOST, "c.invalid"]);
}

#[tokio::test]
async fn a_rehearsal_comes_once_and_reaches_nothing_even_for_a_host_without_rules() {
    let rig = Rig::new().await;
    let announcer = rig.proxy.audit.probes.announcer();
    announcer.expect(vec![Probe::Rehearsal { name: "a.invalid".into(), host: HOST.into() }]);
    assert_eq!(rest(&mut rig.send(connect("a.invalid")).await).await, b"HTTP/1.1 200 OK\r\n\r\n");
    assert_refusal(&rig.refusal(connect("a.invalid")).await, 403, "not on the allowlist");
    rig.assert_nothing_left_the_proxy();
}
