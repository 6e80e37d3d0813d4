//! Decides whether a request may carry keys to the tunnel's host.

use egress_policy::Hostname;
use hyper::header::{HOST, HeaderValue, TRANSFER_ENCODING, UPGRADE};
use hyper::{Method, Request};

use crate::Failure;

pub(crate) fn check<B>(request: &mut Request<B>, host: &Hostname) -> Result<(), Failure> {
    // One leads past these checks, and the other asks the origin to echo the key.
    if [Method::CONNECT, Method::TRACE].contains(request.method()) {
        return Err(Failure::Method);
    }
    if !is_addressed_to(request, host) {
        return Err(Failure::OtherHost);
    }
    // An origin that ended this body elsewhere than we do would read the next request's key as data.
    let codings = request.headers().get_all(TRANSFER_ENCODING).iter();
    if (0..).zip(codings).any(|(index, coding)| index > 0 || !is(coding, "chunked")) {
        return Err(Failure::TransferCoding);
    }
    // Over HTTP/2 later requests could name any host unseen. An upgrade is only an offer.
    if request.headers().get_all(UPGRADE).iter().any(offers_http) {
        request.headers_mut().remove(UPGRADE);
    }
    Ok(())
}

/// One server may answer for many names, and would hand the key to whichever is asked for.
fn is_addressed_to<B>(request: &Request<B>, host: &Hostname) -> bool {
    let names_host = |authority: &str| {
        let name = authority.strip_suffix(":443").unwrap_or(authority);
        name.strip_suffix('.').unwrap_or(name).eq_ignore_ascii_case(host.as_str())
    };
    let mut headers = request.headers().get_all(HOST).iter();
    let (Some(header), None) = (headers.next(), headers.next()) else {
        return false;
    };
    header.to_str().is_ok_and(names_host)
        && request.uri().authority().is_none_or(|authority| names_host(authority.as_str()))
}

fn is(value: &HeaderValue, word: &str) -> bool {
    value.as_bytes().eq_ignore_ascii_case(word.as_bytes())
}

fn offers_http(protocols: &HeaderValue) -> bool {
    protocols.as_bytes().split(|&byte| byte == b',').any(|protocol| {
        let protocol = protocol.trim_ascii().to_ascii_lowercase();
        protocol.starts_with(b"h2") || protocol.starts_with(b"http/")
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn checked(target: &str, headers: &[(&str, &str)]) -> Result<Request<()>, Failure> {
        let builder = Request::builder().uri(target);
        let builder = headers.iter().fold(builder, |all, (name, value)| all.header(*name, *value));
        let mut request = builder.body(()).unwrap();
        check(&mut request, &"api.example.com".parse().unwrap()).map(|()| request)
    }

    #[test]
    fn an_upgrade_to_http2_is_not_offered_but_any_other_is() {
        for (offer, kept) in [("websocket", true), ("h2c", false), ("x, HTTP/2.0", false)] {
            let request = checked("/", &[("host", "api.example.com"), ("upgrade", offer)]).unwrap();
            assert_eq!(request.headers().contains_key(UPGRADE), kept, "{offer}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn only_the_usual_spellings_name_the_host(
            before in "(|||x|x\\.|u@|\\.)",
            name in "(?i-u)api\\.example\\.com",
            after in "(\\.|:443|:80|:|\\.org|@x){0,2}",
        ) {
            let authority = format!("{before}{name}{after}");
            let usual = before.is_empty() && ["", ".", ":443", ".:443"].contains(&after.as_str());
            prop_assert_eq!(checked("/", &[("host", &authority)]).is_ok(), usual);

            let target = format!("https://{authority}/");
            if target.parse::<hyper::Uri>().is_ok() {
                prop_assert_eq!(checked(&target, &[("host", "api.example.com")]).is_ok(), usual);
            }
        }
    }
}
