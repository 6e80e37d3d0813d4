use std::net::Ipv4Addr;

use egress_policy::{Allowlist, BuildPolicy, Denial, Target};

const HOST: Ipv4Addr = Ipv4Addr::new(100, 128, 0, 2);
const PUBLIC: Ipv4Addr = Ipv4Addr::new(100, 128, 0, 10);

fn policy(only: Option<&str>) -> BuildPolicy {
    BuildPolicy { only: only.map(|list| list.parse().unwrap()), host_addresses: vec![HOST] }
}

fn target(text: &str) -> Target {
    text.parse().unwrap()
}

#[test]
fn a_build_dials_the_port_that_it_asked_for_and_only_80_or_443() {
    let (policy, app) = (policy(None), "example.com".parse::<Allowlist>().unwrap());
    let mut dialled = Vec::new();
    for port in 0..=u16::MAX {
        let target = Target { port, ..target("example.com:1") };
        assert_eq!(app.check(target.clone()).is_ok(), port == 443);
        if let Ok(listed) = policy.check(target) {
            dialled.push(policy.permit(listed, &[PUBLIC]).unwrap().addresses()[0].socket().port());
        }
    }
    assert_eq!(dialled, [80, 443]);
}

#[test]
fn a_list_narrows_it_and_an_empty_one_leaves_nothing() {
    let allowed = |list, host| policy(Some(list)).check(target(host)).is_ok();
    assert!(allowed("a.example.com", "a.example.com:80"));
    assert!(!allowed("a.example.com", "b.example.com:80"));
    assert!(!allowed("", "a.example.com:443"));
}

#[test]
fn the_hosts_own_address_spoils_an_answer_as_a_private_one_does() {
    for bad in [HOST, Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(169, 254, 169, 254)] {
        let listed = policy(None).check(target("example.com:80")).unwrap();
        let denial = policy(None).permit(listed, &[PUBLIC, bad]).unwrap_err();
        assert!(matches!(denial, Denial::NotPublic(address, _) if address == bad));
    }
}
