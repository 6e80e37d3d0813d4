//! A path that a rule allows stays under that rule, however often an origin decodes it.
#![no_main]

use egress_policy::{RuledRequest, Rules};
use percent_encoding::percent_decode;

libfuzzer_sys::fuzz_target!(|rest: &[u8]| {
    let rules = Rules::from_iter(["GET /team/*".parse().unwrap()]);
    let target = &[b"/team/", rest].concat();
    if rules.check(RuledRequest { method: "GET", target, headers: &[], has_body: false }).is_ok() {
        let mut path = target.split(|&byte| byte == b'?').next().unwrap().to_vec();
        for _ in 0..3 {
            assert!(path.split(|byte| b"/\\;?#\0".contains(byte)).all(|part| part != b".."));
            path = percent_decode(&path).collect();
        }
    }
});
