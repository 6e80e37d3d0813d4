//! Decides which requests are answered. An app's own page runs in the same browser, on another port of
//! the same address, and every user of the machine can connect.

use std::net::SocketAddr;

use hyper::header::{AUTHORIZATION, AsHeaderName, HOST, ORIGIN};
use hyper::{Method, Request, StatusCode};
use sha2::{Digest, Sha256};

const CALL_PATH: &str = "/call";

pub(super) struct Gate {
    host: String,
    origin: String,
    token: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Admitted {
    /// The files are the same for everybody, and hold nothing of an instance.
    File,
    Call,
}

#[derive(Debug)]
pub(super) struct Refusal {
    pub(super) status: StatusCode,
    pub(super) words: &'static str,
}

impl Gate {
    pub(super) fn new(address: SocketAddr) -> Self {
        let token = (0..4).map(|_| host::random::suffix()).collect();
        Self { host: address.to_string(), origin: format!("http://{address}"), token }
    }

    /// A browser sends no fragment, so the token is in no request line and no `Referer`.
    pub(super) fn url(&self) -> String {
        format!("{}/#token={}", self.origin, self.token)
    }

    pub(super) fn admit<Body>(&self, request: &Request<Body>) -> Result<Admitted, Refusal> {
        let require =
            |holds: bool, status, words| holds.then_some(()).ok_or(Refusal { status, words });
        // A web page can point a name of its own at 127.0.0.1.
        require(
            values(request, HOST) == [self.host.as_bytes()] && request.uri().authority().is_none(),
            StatusCode::FORBIDDEN,
            "use the URL that `manage ui` printed, with 127.0.0.1 and the same port",
        )?;
        // To a browser, another port is the same site. Only `none` is the user's own doing.
        let (origins, sites) = (values(request, ORIGIN), values(request, "sec-fetch-site"));
        require(
            origins.iter().all(|origin| *origin == self.origin.as_bytes())
                && sites.iter().all(|site| matches!(*site, b"none" | b"same-origin")),
            StatusCode::FORBIDDEN,
            "no other page may lead here; paste the URL into the address bar",
        )?;
        if request.uri().path() != CALL_PATH {
            let is_get = request.method() == Method::GET;
            return require(is_get, StatusCode::METHOD_NOT_ALLOWED, "use GET")
                .map(|()| Admitted::File);
        }
        require(request.method() == Method::POST, StatusCode::METHOD_NOT_ALLOWED, "use POST")?;
        require(!origins.is_empty(), StatusCode::FORBIDDEN, "a call must name its origin")?;
        // Digests, so that the time of a comparison tells nothing of the token.
        let given = values(request, AUTHORIZATION).into_iter().map(Sha256::digest);
        require(
            given.eq([Sha256::digest(format!("Bearer {}", self.token))]),
            StatusCode::UNAUTHORIZED,
            "this is not the token of this run",
        )?;
        Ok(Admitted::Call)
    }
}

fn values<Body>(request: &Request<Body>, name: impl AsHeaderName) -> Vec<&[u8]> {
    request.headers().get_all(name).iter().map(|value| value.as_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "host: 127.0.0.1:61700";
    const ORIGIN: &str = "origin: http://127.0.0.1:61700";

    fn gate() -> Gate {
        Gate::new("127.0.0.1:61700".parse().unwrap())
    }

    fn admit(gate: &Gate, line: &str, headers: &[&str]) -> Result<Admitted, u16> {
        let (method, target) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(target);
        for (name, value) in headers.iter().map(|it| it.split_once(": ").unwrap()) {
            request = request.header(name, value);
        }
        gate.admit(&request.body(()).unwrap()).map_err(|refusal| refusal.status.as_u16())
    }

    #[test]
    fn a_call_needs_this_runs_token_in_its_own_header() {
        let (gate, other) = (gate(), gate());
        let (token, bearer) = (&gate.token, |token: &str| format!("authorization: Bearer {token}"));
        assert_eq!(admit(&gate, "POST /call", &[HOST, ORIGIN, &bearer(token)]), Ok(Admitted::Call));
        let cookie = format!("cookie: token={token}");
        for wrong in [bearer(&other.token), bearer(""), bearer(&token[..31]), cookie] {
            assert_eq!(admit(&gate, "POST /call", &[HOST, ORIGIN, &wrong]), Err(401), "{wrong}");
        }
        assert_eq!(admit(&gate, &format!("POST /call?token={token}"), &[HOST, ORIGIN]), Err(401));
        for line in ["GET /call", "OPTIONS /call", "POST /", "POST /call/"] {
            assert_eq!(admit(&gate, line, &[HOST, ORIGIN, &bearer(token)]), Err(405), "{line}");
        }
    }

    #[test]
    fn even_the_token_does_not_help_another_host_or_origin() {
        let gate = gate();
        let bearer = format!("authorization: Bearer {}", gate.token);
        let wrong: [&[&str]; 10] = [
            &[ORIGIN],
            &["host: rebound.example.com:61700", ORIGIN],
            &["host: localhost:61700", ORIGIN],
            &[HOST, "host: rebound.example.com", ORIGIN],
            &[HOST, "origin: http://127.0.0.1:15173"],
            &[HOST, "origin: http://127.0.0.1:617001"],
            &[HOST, "origin: null"],
            &[HOST, ORIGIN, "origin: null"],
            &[HOST, ORIGIN, "sec-fetch-site: same-site"],
            &[HOST, ORIGIN, "sec-fetch-site: cross-site"],
        ];
        for headers in wrong.map(|headers| [headers, &[&bearer]].concat()) {
            for line in ["POST /call", "GET /"] {
                assert_eq!(admit(&gate, line, &headers), Err(403), "{line} {headers:?}");
            }
        }
        assert_eq!(admit(&gate, "POST /call", &[HOST, &bearer]), Err(403));
        assert_eq!(admit(&gate, "GET http://rebound.example.com/", &[HOST]), Err(403));
        assert_eq!(admit(&gate, "GET /", &[HOST, "sec-fetch-site: none"]), Ok(Admitted::File));
    }
}
