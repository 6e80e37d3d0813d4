//! The built-in demo: a page that shows a sandbox from the inside.

mod http;
mod reports;
mod sandbox;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Mutex;
use std::thread;

use probe::tunnel;
use serde_json::json;

use crate::http::{Request, Response};

const PORT: u16 = 5173;
/// A browser opens six connections at once, and may leave some of them idle.
const WORKERS: usize = 16;
const REMEMBERED_ATTEMPTS: usize = 20;

/// A line for each host tried lately, for the next report.
static ATTEMPTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[expect(clippy::print_stdout, reason = "the demo's one log line")]
fn main() -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT))?;
    println!("The demo is listening on port {PORT}.");
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| http::serve(&listener, route));
        }
    });
    Ok(())
}

fn route(request: &Request) -> io::Result<Response> {
    Ok(match (request.method.as_str(), request.path.as_str()) {
        ("GET", "/") => Response::ok("text/html", include_str!("../page/index.html")),
        ("GET", "/style.css") => Response::ok("text/css", include_str!("../page/style.css")),
        ("GET", "/page.js") => Response::ok("text/javascript", include_str!("../page/page.js")),
        ("GET", "/api/state") => Response::json(&json!({
            "seconds_left": sandbox::seconds_left(),
            "hosts": sandbox::hosts(),
            "reports": reports::list()?,
        })),
        ("GET", path) => match path.strip_prefix("/reports/").and_then(reports::read) {
            Some(report) => Response::ok("text/plain", report),
            None => Response::error(404, "Not Found"),
        },
        // Another site's page can post a form here, but cannot send JSON without asking first.
        ("POST", _) if !request.is_json => Response::error(415, "Unsupported Media Type"),
        ("POST", "/api/try") => match serde_json::from_slice::<String>(&request.body) {
            Ok(host) => Response::json(&serde_json::to_value(try_host(&host))?),
            Err(_) => Response::error(400, "Bad Request"),
        },
        ("POST", "/api/reports") => {
            Response::json(&reports::write(&ATTEMPTS.lock().expect("no holder panics"))?.into())
        }
        _ => Response::error(404, "Not Found"),
    })
}

fn try_host(typed: &str) -> tunnel::Outcome {
    let target = target(typed);
    let outcome = tunnel::attempt(&target, true);
    let verdict = match outcome {
        tunnel::Outcome::Refused { status: 400..500, .. } => "denied",
        tunnel::Outcome::Refused { .. } | tunnel::Outcome::Failed { .. } => "failed",
        _ => "allowed",
    };
    let mut attempts = ATTEMPTS.lock().expect("no holder panics");
    attempts.insert(0, format!("{}: {verdict}", target.escape_debug()));
    attempts.truncate(REMEMBERED_ATTEMPTS);
    outcome
}

/// People paste whole URLs.
fn target(typed: &str) -> String {
    let (scheme, rest) = typed.trim().split_once("://").unwrap_or(("https", typed.trim()));
    let host = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let port = if scheme == "http" { 80 } else { 443 };
    if host.contains(':') { host.to_owned() } else { format!("{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_or_a_url_becomes_a_host_and_a_port() {
        assert_eq!(target(" example.com "), "example.com:443");
        assert_eq!(target("https://example.com/a?b"), "example.com:443");
        assert_eq!(target("http://example.com"), "example.com:80");
        assert_eq!(target("example.com:8443/"), "example.com:8443");
    }
}
