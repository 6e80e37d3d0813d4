//! Only the listed name on port 443 passes, however a target is spelled.
#![no_main]

use egress_policy::Allowlist;

libfuzzer_sys::fuzz_target!(|authority: &str| {
    let list: Allowlist = "a.io".parse().unwrap();
    if authority.parse().is_ok_and(|target| list.check(target).is_ok()) {
        let (host, port) = authority.split_once(':').unwrap();
        assert!(["a.io", "a.io."].contains(&host.to_ascii_lowercase().as_str()));
        assert_eq!(port.trim_start_matches('0'), "443");
    }
});
