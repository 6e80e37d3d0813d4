//! Headers and parameters by which frameworks let a request stand for another. Each has its own
//! names for them, so they are known by their words, and not from a list.

use percent_encoding::percent_decode;

use super::METHODS;

/// A header moves a request if its name has one of these,
const IN_PLACE_OF: [&str; 4] = ["forwarded", "original", "override", "rewrite"];
/// and one of these.
const PLACES: [&str; 6] = ["host", "path", "prefix", "server", "uri", "url"];
/// These need no second word. The last is where WebDAV copies or moves to.
const MOVERS: [&str; 3] = ["forwarded", "xhost", "destination"];
const FRAMING: [&str; 3] = ["content-length", "transfer-encoding", "host"];

/// Whether a header could make an origin read another method, path, host or framing.
pub fn is_override(name: &str, value: &[u8]) -> bool {
    let (name, value) = (name.to_ascii_lowercase(), String::from_utf8_lossy(value));
    let bare = letters(&name);
    let has_any = |words: &[&str]| words.iter().any(|word| bare.contains(word));
    // CGI reads `Content_Length` as `Content-Length`, and a proxy drops what `Connection` names.
    let reframes = FRAMING.into_iter().any(|framing| {
        (name != framing && name.replace('_', "-") == framing)
            || (name == "connection" && value.to_ascii_lowercase().contains(framing))
    });
    // A browser asks with this whether it may use a method.
    let is_preflight = name == "access-control-request-method";
    reframes
        || MOVERS.contains(&bare.as_str())
        || (has_any(&IN_PLACE_OF) && has_any(&PLACES))
        || (names_a_method(&name, &value) && !is_preflight)
}

pub(super) fn is_in_query(query: &[u8]) -> bool {
    query.split(|byte| b"&;".contains(byte)).any(|parameter| {
        let parameter = percent_decode(parameter).decode_utf8_lossy().to_ascii_lowercase();
        let (name, value) = parameter.split_once('=').unwrap_or((&parameter, ""));
        names_a_method(name, value)
    })
}

/// `_method` and `x-http-method` do whatever their value is. `payment_method=card` does not.
fn names_a_method(name: &str, value: &str) -> bool {
    let (bare, value) = (letters(name), value.to_ascii_uppercase());
    let is_reserved = !name.starts_with(char::is_alphabetic)
        || ["http", "override"].iter().any(|word| bare.contains(word));
    let is_a_method = |word: &str| METHODS.contains(&word.trim_matches([' ', '\t', '+', '"']));
    bare.contains("method") && (is_reserved || value.split(',').any(is_a_method))
}

fn letters(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphabetic).collect()
}
