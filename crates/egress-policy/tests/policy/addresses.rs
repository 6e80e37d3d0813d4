use std::net::Ipv4Addr;

use egress_policy::{Allowlist, Denial, Permit};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

/// First and last addresses, written out so as not to share a mistake with the prefixes.
const NOT_PUBLIC: [([u8; 4], [u8; 4]); 18] = [
    ([0, 0, 0, 0], [0, 255, 255, 255]),
    ([10, 0, 0, 0], [10, 255, 255, 255]),
    ([100, 64, 0, 0], [100, 127, 255, 255]),
    ([127, 0, 0, 0], [127, 255, 255, 255]),
    ([161, 26, 0, 0], [161, 26, 255, 255]),
    ([166, 8, 0, 0], [166, 11, 255, 255]),
    ([34, 118, 224, 0], [34, 118, 239, 255]),
    ([168, 63, 129, 16], [168, 63, 129, 16]),
    ([169, 254, 0, 0], [169, 254, 255, 255]),
    ([172, 16, 0, 0], [172, 31, 255, 255]),
    ([192, 0, 0, 0], [192, 0, 0, 255]),
    ([192, 0, 2, 0], [192, 0, 2, 255]),
    ([192, 88, 99, 0], [192, 88, 99, 255]),
    ([192, 168, 0, 0], [192, 168, 255, 255]),
    ([198, 18, 0, 0], [198, 19, 255, 255]),
    ([198, 51, 100, 0], [198, 51, 100, 255]),
    ([203, 0, 113, 0], [203, 0, 113, 255]),
    ([224, 0, 0, 0], [255, 255, 255, 255]),
];

fn is_public(address: &Ipv4Addr) -> bool {
    !NOT_PUBLIC.iter().any(|(first, last)| (*first..=*last).contains(&address.octets()))
}

fn permit(answer: &[Ipv4Addr]) -> Result<Permit, Denial> {
    let list: Allowlist = "a.example".parse().unwrap();
    list.check("a.example:443".parse().unwrap()).unwrap().permit(answer)
}

fn reserved_address() -> impl Strategy<Value = Ipv4Addr> {
    select(&NOT_PUBLIC[..])
        .prop_flat_map(|(first, last)| u32::from_be_bytes(first)..=u32::from_be_bytes(last))
        .prop_map(Ipv4Addr::from)
}

#[test]
fn every_range_ends_exactly_where_it_should() {
    for (first, last) in NOT_PUBLIC {
        let (first, last) = (u32::from_be_bytes(first), u32::from_be_bytes(last));
        for edge in [first.wrapping_sub(1), first, last, last.wrapping_add(1)].map(Ipv4Addr::from) {
            assert_eq!(permit(&[edge]).is_ok(), is_public(&edge), "{edge}");
        }
    }
}

#[test]
fn an_empty_answer_permits_nothing() {
    assert_eq!(permit(&[]).unwrap_err(), Denial::NoAddress);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn public_answers_pass_unchanged_and_one_reserved_address_spoils_them(
        mut answer in vec(any::<Ipv4Addr>().prop_filter("public", is_public), 1..8),
        reserved in reserved_address(),
        place in any::<Index>(),
    ) {
        let permitted: Vec<_> = permit(&answer).unwrap().addresses().iter().map(|at| at.ip()).collect();
        prop_assert_eq!(&permitted, &answer);

        answer.insert(place.index(answer.len() + 1), reserved);
        prop_assert!(matches!(permit(&answer), Err(Denial::NotPublic(at, _)) if at == reserved));
    }
}
