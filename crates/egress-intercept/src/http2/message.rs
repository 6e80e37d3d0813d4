//! Between h2's heads and those that the checks, the filling and the masks work on. What goes out is
//! made anew from what was checked.

use ::http::request::Parts;
use ::http::uri::Scheme;
use ::http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};

use super::paths;
use crate::InterceptError::{self, BadRequest, BadResponse};
use crate::Malformed;
use crate::answer::mask_fields;
use crate::http::{Fields, RequestHead, ResponseHead};
use crate::mask::Mask;

/// `:authority` becomes `Host`. Beside another `Host` there are then two, which is refused.
pub(super) fn read_request(parts: Parts) -> Result<RequestHead, InterceptError> {
    let Parts { method, uri, headers, .. } = parts;
    let mut fields = read_fields(&headers);
    fields.check_size().map_err(BadRequest)?;
    if uri.scheme().is_some_and(|scheme| *scheme != Scheme::HTTPS) {
        return Err(InterceptError::OtherHost);
    }
    if let Some(authority) = uri.authority().filter(|it| !fields.is("host", it.as_str())) {
        fields.0.push(("host".into(), authority.as_str().into()));
    }
    let target = paths::unescape(uri.path_and_query().map_or("/", |it| it.as_str()).as_bytes());
    RequestHead::check_line(method.as_str().as_bytes(), &target).map_err(BadRequest)?;
    Ok(RequestHead { method: method.to_string(), target, is_1_1: true, fields })
}

pub(super) fn request(mut head: RequestHead) -> Result<Request<()>, InterceptError> {
    let uri = Uri::builder()
        .scheme(Scheme::HTTPS)
        .authority(head.fields.only("host").unwrap_or_default())
        .path_and_query(paths::escape(&head.target))
        .build();
    head.fields.remove("host");
    let request = uri.and_then(|uri| Request::builder().method(&*head.method).uri(uri).body(()));
    let mut request = request.map_err(|_| BadRequest(Malformed::FirstLine))?;
    *request.headers_mut() = fields(head.fields).map_err(BadRequest)?;
    Ok(request)
}

pub(super) fn read_response<Body>(response: &Response<Body>) -> ResponseHead {
    let (status, fields) = (response.status().as_u16().into(), read_fields(response.headers()));
    ResponseHead { is_1_1: true, status, reason: Vec::new(), fields }
}

/// With its keys masked.
pub(super) fn response(
    mut head: ResponseHead,
    mask: &Mask,
) -> Result<Response<()>, InterceptError> {
    mask_fields(&mut head.fields, mask);
    let response = Response::builder().status(head.status as u16).body(());
    let mut response = response.map_err(|_| BadResponse(Malformed::FirstLine))?;
    *response.headers_mut() = fields(head.fields).map_err(BadResponse)?;
    Ok(response)
}

pub(super) fn read_fields(map: &HeaderMap) -> Fields {
    Fields(map.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect())
}

pub(super) fn fields(fields: Fields) -> Result<HeaderMap, Malformed> {
    let mut map = HeaderMap::new();
    for (name, value) in fields.0 {
        let name = HeaderName::from_bytes(name.as_bytes()).map_err(|_| Malformed::Field)?;
        // HTTP/2 forbids the space around a key that HTTP/1.1 drops.
        let value = HeaderValue::from_bytes(value.trim_ascii()).map_err(|_| Malformed::Field)?;
        map.try_append(name, value).map_err(|_| Malformed::ManyFields)?;
    }
    Ok(map)
}
