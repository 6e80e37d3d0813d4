//! Takes from a stream everything that a terminal would obey, but for colours, tabs and line ends.

use encoding_rs::{Decoder, UTF_8};

pub(super) const RESET: &str = "\x1b[0m";
/// Room for several 24-bit colours in one sequence.
const MAX_PARAMETERS: usize = 128;

/// An escape is never copied. A colour is written anew once it is whole, so nothing depends on
/// how the stream is cut, or on a terminal reading sequences as we do.
pub(super) struct ColoursOnly {
    decoder: Decoder,
    state: SequencePart,
    is_coloured: bool,
}

/// Where in one of ECMA-48's sequences the stream stands.
enum SequencePart {
    Text,
    Escape,
    /// Such as `ESC [ 1 ; 31 m`, with its parameters so far.
    Control(String),
    /// Such as a title or a clipboard's content.
    Payload,
}

impl ColoursOnly {
    pub(super) fn new() -> Self {
        let decoder = UTF_8.new_decoder_without_bom_handling();
        Self { decoder, state: SequencePart::Text, is_coloured: false }
    }

    /// What may be shown of the next piece. Bytes that are not UTF-8 become U+FFFD.
    pub(super) fn pass(&mut self, piece: &[u8]) -> String {
        let room = self.decoder.max_utf8_buffer_length(piece.len()).expect("a piece is small");
        let mut text = String::with_capacity(room);
        let _all_fits = self.decoder.decode_to_string(piece, &mut text, false);
        let mut shown = String::with_capacity(text.len());
        text.chars().for_each(|character| self.take(character, &mut shown));
        shown
    }

    pub(super) fn is_coloured(&self) -> bool {
        self.is_coloured
    }

    fn take(&mut self, character: char, shown: &mut String) {
        self.state = match (std::mem::replace(&mut self.state, SequencePart::Text), character) {
            (_, '\x1b') => SequencePart::Escape,
            // A sequence that is never closed costs one line, and not all the rest.
            (SequencePart::Payload, '\x07' | '\u{9c}') => SequencePart::Text,
            (SequencePart::Payload, _) if character != '\n' => SequencePart::Payload,
            (SequencePart::Escape, '[') => SequencePart::Control(String::new()),
            (SequencePart::Escape, ']' | 'P' | 'X' | '^' | '_') => SequencePart::Payload,
            (SequencePart::Escape, ' '..='/') => SequencePart::Escape,
            (SequencePart::Control(mut parameters), ' '..='?')
                if parameters.len() < MAX_PARAMETERS =>
            {
                parameters.push(character);
                SequencePart::Control(parameters)
            }
            (SequencePart::Control(parameters), 'm')
                if parameters.bytes().all(|byte| matches!(byte, b'0'..=b';')) =>
            {
                self.is_coloured = parameters.bytes().any(|byte| byte != b'0');
                shown.extend(["\x1b[", &parameters, "m"]);
                SequencePart::Text
            }
            (SequencePart::Escape | SequencePart::Control(_), ' '..='~') => SequencePart::Text,
            _ => {
                let is_shown = !character.is_control() || matches!(character, '\n' | '\r' | '\t');
                shown.extend(is_shown.then_some(character));
                SequencePart::Text
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn shown(stream: &[u8], piece: usize) -> String {
        let mut filter = ColoursOnly::new();
        stream.chunks(piece).map(|piece| filter.pass(piece)).collect()
    }

    #[test]
    fn colours_and_text_pass_and_nothing_else_does() {
        let cases: [(&[u8], &str); 10] = [
            ("\x1b[1;38:5:9mé€\x1b[m\t\r\n".as_bytes(), "\x1b[1;38:5:9mé€\x1b[m\t\r\n"),
            (b"\x1b[01;31m\x1b[Kgrep\x1b[0m", "\x1b[01;31mgrep\x1b[0m"),
            (b"a\x1b]52;c;eA==\x07b\x1b]0;title\x1b\\c", "abc"),
            (b"\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\", "link"),
            (b"a\x1bP$qm\x1b\\b\x1b[6n\x1b[2J\x1b[?1049h\x1bc\x1b(0c", "abc"),
            (b"\x1b[>4;2m\x1b[?4m", ""),
            (b"a\x00\x05\x07\x08\x0e\x7fb", "ab"),
            ("\u{9b}2J \u{9d}0;x\u{9c}".as_bytes(), "2J 0;x"),
            (b"\x9b2J", "\u{fffd}2J"),
            (b"\x1b]never closed\nnext\x1b[\nlast", "\nnext\nlast"),
        ];
        for (stream, expected) in cases {
            for piece in 1..=stream.len() {
                assert_eq!(shown(stream, piece), expected, "in pieces of {piece}");
            }
        }
    }

    #[test]
    fn it_knows_whether_a_colour_was_left_on() {
        let mut filter = ColoursOnly::new();
        let after = ["a", "\x1b[8m", "\x1b[00m", "\x1b[0;30m", "\x1b[m"].map(|piece| {
            filter.pass(piece.as_bytes());
            filter.is_coloured()
        });
        assert_eq!(after, [false, true, false, true, false]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(2000)
        })]

        #[test]
        fn every_escape_that_is_shown_is_a_colour_however_the_stream_is_cut(
            stream in prop::collection::vec(
                prop::sample::select(&b"\x1b\x1b\x1b[[[]P\\mm15;?J \n\x07\x18\xc2\x9b\x9da"[..]),
                0..40,
            ),
            piece in 1..8_usize,
        ) {
            let whole = shown(&stream, usize::MAX);
            prop_assert_eq!(&shown(&stream, piece), &whole);
            prop_assert!(!whole.contains(|it: char| it.is_control() && !"\x1b\n".contains(it)));
            for sequence in whole.split('\x1b').skip(1) {
                let rest = sequence.strip_prefix('[').unwrap_or_default();
                prop_assert!(rest.trim_start_matches(['1', '5', ';']).starts_with('m'));
            }
        }
    }
}
