//! As much HTTP as one page needs: one small request for each connection.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

pub struct Request {
    pub method: String,
    pub path: String,
    pub is_json: bool,
    pub body: Vec<u8>,
}

pub struct Response {
    status: String,
    media_type: &'static str,
    body: Vec<u8>,
}

/// Cookies of other apps on 127.0.0.1 arrive here too, so a request can be far from empty.
const REQUEST_BYTES: u64 = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

pub fn serve(listener: &TcpListener, route: fn(&Request) -> io::Result<Response>) {
    for stream in listener.incoming().flatten() {
        let _client_left = answer(stream, route);
    }
}

impl Response {
    pub fn ok(media_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        Self { status: "200 OK".into(), media_type, body: body.into() }
    }

    pub fn json(value: &serde_json::Value) -> Self {
        Self::ok("application/json", value.to_string())
    }

    pub fn error(code: u16, phrase: &str) -> Self {
        Self { status: format!("{code} {phrase}"), ..Self::ok("text/plain", phrase) }
    }
}

fn answer(mut stream: TcpStream, route: fn(&Request) -> io::Result<Response>) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let Response { status, media_type, body } = match read((&stream).take(REQUEST_BYTES))? {
        Some(request) => route(&request).unwrap_or_else(|error| Response {
            body: error.to_string().into(),
            ..Response::error(500, "Internal Server Error")
        }),
        None => Response::error(400, "Bad Request"),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {media_type}; charset=utf-8\r\nContent-Length: {}\r\n\
         Content-Security-Policy: default-src 'self'; img-src data:\r\n\
         X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), &body].concat())
}

/// `None` is a request that is malformed or cut short.
fn read(mut client: impl Read) -> io::Result<Option<Request>> {
    let mut received = Vec::new();
    let mut chunk = [0; 4096];
    loop {
        let length = client.read(&mut chunk)?;
        received.extend(&chunk[..length]);
        match parse(&received) {
            Ok(None) if length > 0 => {}
            parsed => return Ok(parsed.ok().flatten()),
        }
    }
}

/// `None` is a request that is not complete yet.
fn parse(received: &[u8]) -> Result<Option<Request>, httparse::Error> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(head) = request.parse(received)? else { return Ok(None) };
    let header = |name: &str| {
        let found = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        str::from_utf8(found?.value).ok()
    };
    let length = header("content-length").map_or(Ok(0), str::parse);
    let length: usize = length.map_err(|_| httparse::Error::HeaderValue)?;
    Ok(received[head..].get(..length).map(|body| Request {
        method: request.method.unwrap_or_default().to_owned(),
        path: request.path.unwrap_or_default().split('?').next().unwrap_or_default().to_owned(),
        is_json: header("content-type") == Some("application/json"),
        body: body.to_vec(),
    }))
}
