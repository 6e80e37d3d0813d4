//! The stages that an answer's content passes on its way to the client, whatever frames it.

use std::mem;
use std::time::Duration;

use super::RequestFacts;
use super::coding::Decoder;
use super::grpc::Messages;
use super::range::Window;
use crate::InterceptError;
use crate::http::ResponseHead;
use crate::mask::Mask;

/// A body of a stated length up to this is waited for, so that its new length can be stated too.
const SMALL_BYTES: u64 = 64 << 10;
pub(crate) const SMALL_WAIT: Duration = Duration::from_secs(1);
/// A small compressed piece can unpack to far more than we may hold.
const SEND_BYTES: usize = 32 << 10;

pub(crate) struct Content<'a> {
    pub(crate) mask: Mask<'a>,
    decoder: Option<Decoder>,
    messages: Option<Messages<'a>>,
    masked: Vec<u8>,
    /// What the client is owed, if the length stays as it is.
    window: Option<Window>,
    media_type: String,
    is_part: bool,
}

impl<'a> Content<'a> {
    /// Makes `head` that of the content which the client gets, but for its length.
    pub(crate) fn of(
        head: &mut ResponseHead,
        asked: &RequestFacts,
        mask: Mask<'a>,
    ) -> Result<Self, InterceptError> {
        let (is_part, media_type) = (head.status == 206, head.fields.media_type());
        let window = asked.range.narrow(head)?;
        let decoder = Decoder::take(&mut head.fields)?;
        if is_part && decoder.is_some() {
            return Err(InterceptError::Unreadable("it is a part of something compressed"));
        }
        let messages = Messages::of(&head.fields, decoder.is_some(), &mask).filter(|_| !is_part);
        // gRPC-Web's text form, say. A server compresses if the app's own message is compressed.
        let is_packed = |coding: &[u8]| coding != b"identity";
        if messages.is_none()
            && media_type.starts_with("application/grpc")
            && head.fields.list("Grpc-Encoding").any(is_packed)
        {
            return Err(InterceptError::Unreadable("its gRPC messages are compressed and encoded"));
        }
        let masked = Vec::new();
        let content = Self { mask, decoder, messages, masked, window, media_type, is_part };
        if content.is_reshaped() {
            // They are those of other bytes than the client gets.
            head.fields.remove("Content-Digest");
            head.fields.remove("Content-MD5");
        }
        Ok(content)
    }

    /// Whether a body of this length is to be waited for, and masked as a whole.
    pub(crate) fn is_small(&self, length: u64) -> bool {
        let is_whole = !self.is_reshaped() && !self.is_part;
        is_whole && length <= SMALL_BYTES && self.media_type != "text/event-stream"
    }

    /// Begins to pass it piece by piece. Returns the length that the client gets, if that is known.
    /// `shows_its_end` says that the framing tells a whole body from a cut one without a length.
    pub(crate) fn begin(&mut self, arriving: Option<u64>, shows_its_end: bool) -> Option<u64> {
        // Those who download a file rely on its length, and on the offsets in it.
        if !self.is_reshaped() && (self.is_part || !is_text(&self.media_type) || !shows_its_end) {
            self.window = arriving.map(Window::all);
        }
        if self.window.is_some() || self.messages.is_some() {
            self.mask.keep_length();
        }
        self.window.as_ref().map(Window::left)
    }

    /// Takes some of `piece`. Returns whether what is ready should be sent before more is taken.
    pub(crate) fn take(&mut self, piece: &mut &[u8]) -> Result<bool, InterceptError> {
        match (&mut self.decoder, &mut self.messages) {
            (Some(decoder), _) => {
                let decoded = decoder.decode(piece)?;
                self.take_decoded(&decoded)?;
            }
            (None, Some(messages)) => messages.take(piece, &mut self.mask, &mut self.masked)?,
            (None, None) => self.mask.push(mem::take(piece), &mut self.masked),
        }
        Ok(self.masked.len() >= SEND_BYTES)
    }

    /// Makes the rest ready, once the origin has sent all.
    pub(crate) fn finish(&mut self) -> Result<(), InterceptError> {
        if let Some(last) = self.decoder.take().map(Decoder::finish).transpose()?
            && !last.is_empty()
        {
            self.take_decoded(&last)?;
        }
        self.messages.as_ref().map(Messages::finish).transpose()?;
        self.mask.flush(&[], &mut self.masked);
        Ok(())
    }

    /// Hands over what is ready for the client, which may be nothing.
    pub(crate) fn ready<T>(&mut self, take: impl FnOnce(&[u8]) -> T) -> T {
        let taken = match &mut self.window {
            Some(window) => take(window.cut(&self.masked)),
            None => take(&self.masked),
        };
        self.masked.clear();
        self.masked.shrink_to(2 * SEND_BYTES);
        taken
    }

    /// Whether the client has had less than the length that it was told.
    pub(crate) fn is_short(&self) -> bool {
        self.window.as_ref().is_some_and(|window| window.left() > 0)
    }

    fn is_reshaped(&self) -> bool {
        self.window.is_some() || self.decoder.is_some() || self.messages.is_some()
    }

    fn take_decoded(&mut self, mut decoded: &[u8]) -> Result<(), InterceptError> {
        let Some(messages) = &mut self.messages else {
            self.mask.push(decoded, &mut self.masked);
            return Ok(());
        };
        while !decoded.is_empty() {
            messages.take(&mut decoded, &mut self.mask, &mut self.masked)?;
        }
        Ok(())
    }
}

fn is_text(kind: &str) -> bool {
    kind.is_empty() || kind.starts_with("text/") || kind.ends_with("json") || kind.ends_with("xml")
}
