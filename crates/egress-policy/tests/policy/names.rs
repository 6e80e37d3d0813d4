use std::net::{Ipv4Addr, Ipv6Addr};

use egress_policy::{Allowlist, Denial, Hostname, ListItem, Target};
use proptest::prelude::*;

fn complaint(entry: &str) -> String {
    entry.parse::<Hostname>().unwrap_err().to_string()
}

#[test]
fn a_bad_entry_is_refused_with_what_to_write_instead() {
    let long = format!("{}.example", "a".repeat(64));
    for (entry, advice) in [
        ("*.example.com", "no wildcards"),
        ("*", "no wildcards"),
        (".example.com", "no wildcards"),
        ("https://API.example.com", "only the name, api.example.com;"),
        ("api.example.com/v1", "only the name, api.example.com;"),
        ("api.example.com:443", "only the name, api.example.com;"),
        ("a.example\nb.example", "an entry of its own"),
        ("a.example b.example", "an entry of its own"),
        ("http://10.0.0.1:8080/", "`forwards`"),
        ("bücher.example", "xn--"),
        ("", "empty"),
        (&long, "63 between dots"),
        ("a..example", "letters, digits and hyphens"),
        ("a.example..", "letters, digits and hyphens"),
        ("-a.example", "letters, digits and hyphens"),
        ("[a.example]", "letters, digits and hyphens"),
    ] {
        assert!(complaint(entry).contains(advice), "{entry:?}: {}", complaint(entry));
    }
}

#[test]
fn a_pasted_url_does_not_put_its_secrets_in_the_error() {
    for url in ["https://me:hunter2@a.example/", "https://a.example/v1?key=hunter2"] {
        assert!(!complaint(url).contains("hunter2"), "{}", complaint(url));
    }
}

#[test]
fn a_name_may_start_with_a_digit_or_look_like_a_number() {
    for name in ["1password.example", "1.2.3.4.example", "0x7f.example", "a.0xg", "a_b.example"] {
        assert_eq!(name.parse::<Hostname>().unwrap().as_str(), name);
    }
}

#[test]
fn a_list_is_read_as_people_save_it() {
    let list: Allowlist =
        "\u{feff}# models\r\nB.example. # why, though\r\n\r\n a.example, b.example,"
            .parse()
            .unwrap();
    assert_eq!(list.to_string(), "a.example\nb.example\n");
}

#[test]
fn a_typed_name_may_have_around_it_only_what_a_tunnel_implies() {
    let name = ListItem::Host("a.example".parse().unwrap());
    for typed in
        ["HTTPS://a.example", "https://a.example:443/", "- 'a.example:443',", "[a.example]"]
    {
        assert_eq!(ListItem::split(typed), Ok(vec![name.clone()]), "{typed}");
    }
    for typed in [
        "http://a.example",
        "a.example:4430",
        "a.example/v1",
        "https://me@a.example",
        "; a.example",
    ] {
        assert!(ListItem::split(typed).is_err(), "{typed}");
    }
}

#[test]
fn only_the_exact_name_is_listed() {
    let list: Allowlist = "api.example.com".parse().unwrap();
    let check = |host| list.check(format!("{host}:443").parse().unwrap());
    assert!(check("API.Example.COM.").is_ok());
    for near in ["example.com", "x.api.example.com", "xapi.example.com", "api.example.com.x"] {
        assert_eq!(check(near).unwrap_err(), Denial::NotListed(near.parse().unwrap()));
    }
}

#[test]
fn a_port_is_plain_digits() {
    for target in ["a.example", "a.example:", "a.example:+443", "a.example:65979", ":443"] {
        assert_eq!(target.parse::<Target>(), Err(Denial::Malformed), "{target}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn what_parses_is_plain_lower_case_and_parses_to_itself(
        text in prop_oneof!["[a-zA-Z0-9._-]{0,20}", "[a-c.:/@%*\\[\\]\\x00\\n\u{212a} ]{0,8}", ".*"],
    ) {
        match text.parse::<Hostname>() {
            Ok(name) => {
                let plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_');
                prop_assert!(name.as_str().bytes().all(plain));
                prop_assert!(name.as_str().eq_ignore_ascii_case(text.trim_end_matches('.')));
                prop_assert_eq!(format!("{name}.").to_uppercase().parse(), Ok(name));
            }
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }

    #[test]
    fn an_address_in_any_spelling_is_neither_an_entry_nor_a_target(v4: Ipv4Addr, v6: Ipv6Addr) {
        let ([a, b, c, d], number) = (v4.octets(), v4.to_bits());
        for spelling in [
            format!("{v4}"),
            format!("{v4}."),
            format!("{number}"),
            format!("0X{number:X}"),
            format!("0{number:o}"),
            format!("{a}.{}", number & 0xff_ffff),
            format!("0x{a:x}.0{b:o}.{c}.0x{d:x}"),
            format!("{v6}"),
            format!("[{v6}]"),
            format!("[::ffff:{v4}]"),
        ] {
            prop_assert!(complaint(&spelling).contains("IP address"), "{}", complaint(&spelling));
            prop_assert_eq!(format!("{spelling}:443").parse::<Target>(), Err(Denial::Address));
        }
    }
}
