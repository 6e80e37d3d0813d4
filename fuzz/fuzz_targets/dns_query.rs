//! An answer fits a datagram, and is never taken for a query.
#![no_main]

#[path = "../../crates/egress-proxy/src/dns_query.rs"]
mod dns_query;

use dns_query::Query;

libfuzzer_sys::fuzz_target!(|packet: &[u8]| {
    let Some(query) = Query::parse(packet) else { return };
    assert!(query.name.chars().count() <= 255);
    for answer in [query.answer(None), query.answer(Some([192, 0, 2, 1].into()))] {
        assert!(answer.len() <= 512 && Query::parse(&answer).is_none());
    }
});
