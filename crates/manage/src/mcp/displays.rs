//! What a model gets of Python's displays: of each a picture if there is one, and one text.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::picture::{self, Picture, Unfit};
use super::results::ToolAnswer;

const MAX_DISPLAYS: usize = 20;
const PLAIN: &str = "text/plain";
/// In place of a `repr` that says nothing. A table's HTML would only say the same at greater length.
const RICHER: [&str; 4] = ["application/json", "text/latex", "text/html", "image/svg+xml"];

type Display = BTreeMap<String, String>;

pub(super) fn add(answer: &mut ToolAnswer, displays: &[Display], value: Option<&str>) {
    answer.fields["displays"] = json!(vec![json!({}); displays.len().min(MAX_DISPLAYS)]);
    for (index, display) in displays.iter().take(MAX_DISPLAYS).enumerate() {
        let mut entry = attach_picture(answer, display);
        let media_type = if entry["image"].is_null() { best_text(display) } else { PLAIN };
        if entry["mediaType"].is_null() {
            entry["mediaType"] = media_type.into();
        }
        answer.fields["displays"][index] = entry;
        if let Some(text) = display.get(media_type).filter(|it| Some(it.as_str()) != value) {
            answer.display_text(index, text);
        }
    }
    if let more @ 1.. = displays.len().saturating_sub(MAX_DISPLAYS) {
        answer.fields["truncated"] = true.into();
        answer.fields["note"] = format!("{more} more displays were left out: show fewer.").into();
    }
}

fn attach_picture(answer: &mut ToolAnswer, display: &Display) -> Value {
    let room = picture::MAX_BYTES - answer.pictures.iter().map(|it| it.bytes.len()).sum::<usize>();
    let mut entry = json!({});
    for media_type in ["image/png", "image/jpeg", "image/webp", "image/gif"] {
        let Some(Ok(bytes)) = display.get(media_type).map(|it| BASE64_STANDARD.decode(it)) else {
            continue;
        };
        entry["note"] = match Picture::new(&bytes) {
            Ok(picture) if bytes.len() <= room => {
                let media_type = picture.media_type;
                answer.pictures.push(picture);
                return json!({ "mediaType": media_type, "image": answer.pictures.len() });
            }
            Ok(_) => "No room is left for its picture: show it alone.",
            Err(Unfit::TooLarge) => "Its picture is too large: scale it down.",
            Err(Unfit::NoPicture) => "Its picture is not valid.",
        }
        .into();
    }
    if !entry["note"].is_null() {
        answer.fields["truncated"] = true.into();
    }
    entry
}

fn best_text(display: &Display) -> &'static str {
    let is_opaque = display.get(PLAIN).is_none_or(|it| it.is_empty() || it.starts_with('<'));
    let richer = RICHER.into_iter().filter(|_| is_opaque);
    ["text/markdown"]
        .into_iter()
        .chain(richer)
        .find(|it| display.contains_key(*it))
        .unwrap_or(PLAIN)
}
