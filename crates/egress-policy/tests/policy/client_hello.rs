use egress_policy::{HelloError, HelloReader, Hostname, MAX_HELLO_BYTES};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::tls::{browser_message, extension, hello, message, records, server_names};

fn read(bytes: &[u8]) -> Result<Option<Hostname>, HelloError> {
    HelloReader::default().push(bytes)
}

#[test]
fn anything_but_exactly_one_host_name_is_refused() {
    let one = || server_names(&["a.example"]);
    for extensions in [
        vec![],
        vec![server_names(&[])],
        vec![server_names(&["a.example", "b.example"])],
        vec![one(), server_names(&["b.example"])],
        vec![one(), one()],
        vec![server_names(&["a.example\0.b.example"])],
        vec![server_names(&["100.128.0.1"])],
    ] {
        assert_eq!(read(&records(&message(&extensions), 512)), Err(HelloError::NoServerName));
    }
}

#[test]
fn other_protocols_are_refused_at_their_first_byte() {
    for first in [b'G', b'S', 0x80, 23] {
        assert_eq!(read(&[first]), Err(HelloError::NotTls));
    }
}

#[test]
fn a_second_message_cannot_hide_behind_the_first() {
    let two = [browser_message("a.example"), browser_message("b.example")].concat();
    assert_eq!(read(&records(&two, 1 << 14)), Err(HelloError::NotTls));
}

#[test]
fn empty_records_cannot_keep_the_reader_going() {
    assert_eq!(read(&[22, 3, 1, 0, 0]), Err(HelloError::NotTls));
}

#[test]
fn a_hello_that_will_be_too_large_is_refused_before_it_arrives() {
    let padded = message(&[server_names(&["a.example"]), extension(21, &[0; MAX_HELLO_BYTES])]);
    assert_eq!(read(&records(&padded, 1 << 14)[..5]), Err(HelloError::TooLarge));
    assert_eq!(read(&records(&padded, 10)[..15]), Err(HelloError::TooLarge));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_name_is_found_however_the_hello_is_cut(
        name in "[a-z0-9]{1,30}\\.[a-z]{2,6}",
        record_size in prop_oneof![1..8_usize, 8..3000_usize],
        segment_size in prop_oneof![1..8_usize, 8..3000_usize],
    ) {
        let bytes = records(&browser_message(&name.to_uppercase()), record_size);
        let mut reader = HelloReader::default();
        let mut outcomes: Vec<_> = bytes.chunks(segment_size).map(|piece| reader.push(piece)).collect();
        prop_assert_eq!(outcomes.pop(), Some(Ok(Some(name.parse().unwrap()))));
        prop_assert!(outcomes.iter().all(|outcome| *outcome == Ok(None)));
        prop_assert_eq!(reader.into_bytes(), bytes);
    }

    #[test]
    fn damage_never_yields_a_name_that_is_not_in_the_bytes(
        damage in vec((any::<Index>(), any::<u8>()), 1..5),
    ) {
        let mut bytes = records(&message(&[server_names(&["api.example.com"])]), 512);
        for (index, byte) in damage {
            *index.get_mut(&mut bytes) = byte;
        }
        if let Ok(Some(name)) = read(&bytes) {
            prop_assert!(String::from_utf8_lossy(&bytes).to_lowercase().contains(name.as_str()));
        }
    }

    #[test]
    fn what_follows_the_hello_is_kept_and_changes_nothing(rest in vec(any::<u8>(), 0..200)) {
        let bytes = [hello("a.example"), rest].concat();
        let mut reader = HelloReader::default();
        prop_assert_eq!(reader.push(&bytes), Ok(Some("a.example".parse().unwrap())));
        prop_assert_eq!(reader.into_bytes(), bytes);
    }
}
