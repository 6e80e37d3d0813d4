//! Decides whether a request may carry keys to the tunnel's host.

use egress_policy::{Hostname, is_override};

use crate::InterceptError;
use crate::answer::RANGE_HEADERS;
use crate::http::{Fields, RequestHead, strip_prefix};

pub(crate) fn check(request: &RequestHead, host: &Hostname) -> Result<(), InterceptError> {
    // One leads past these checks, and the other asks the origin to echo the key.
    if ["CONNECT", "TRACE"].iter().any(|method| request.method.eq_ignore_ascii_case(method)) {
        return Err(InterceptError::Method);
    }
    is_addressed_to(request, host).then_some(()).ok_or(InterceptError::OtherHost)
}

/// Some servers merge trailers into the head, after we have checked that.
pub(crate) fn trailers(trailers: &mut Fields) {
    let checked = ["Host", "Content-Length", "Transfer-Encoding", "Accept-Encoding"];
    for name in checked.into_iter().chain(RANGE_HEADERS) {
        trailers.remove(name);
    }
    trailers.0.retain(|(name, value)| !is_override(name, value));
}

/// One server may answer for many names, and would hand the key to whichever is asked for.
fn is_addressed_to(request: &RequestHead, host: &Hostname) -> bool {
    let names_host = |authority: &[u8]| {
        let name = authority.strip_suffix(b":443").unwrap_or(authority);
        name.strip_suffix(b".").unwrap_or(name).eq_ignore_ascii_case(host.as_str().as_bytes())
    };
    let target = request.target.as_slice();
    let absolute = ["https://", "http://"].iter().find_map(|scheme| strip_prefix(target, scheme));
    let target_fits = match absolute {
        Some(rest) => rest.split(|&byte| byte == b'/').next().is_some_and(names_host),
        None => target.starts_with(b"/") || target.starts_with(b"?") || target == b"*",
    };
    target_fits && request.fields.only("Host").is_some_and(names_host)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn passes(target: &str, host: &str) -> bool {
        let head = format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n");
        let request = RequestHead::take(&mut head.as_str().into()).unwrap().unwrap();
        check(&request, &"api.example.com".parse().unwrap()).is_ok()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn only_the_usual_spellings_name_the_host(
            before in "(|||x|x\\.|u@|\\.)",
            name in "(?i-u)api\\.example\\.com",
            after in "(\\.|:443|:80|:|\\.org|@x|#@x|\\\\@x){0,2}",
        ) {
            let authority = format!("{before}{name}{after}");
            let usual = before.is_empty() && ["", ".", ":443", ".:443"].contains(&after.as_str());
            prop_assert_eq!(passes("/", &authority), usual);
            prop_assert_eq!(passes(&format!("https://{authority}/"), "api.example.com"), usual);
            let no_scheme = format!("{authority}/");
            prop_assert!(!passes(&no_scheme, "api.example.com"));
        }
    }
}
