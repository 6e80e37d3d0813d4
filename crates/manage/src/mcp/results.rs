//! What the tools answer: one JSON object of a bounded size, as structured content and as text,
//! and then any pictures.

use report::error;
use rmcp::ErrorData;
use rmcp::handler::server::tool::IntoCallToolResult;
use rmcp::model::{CallToolResponse, CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::{Value, json};
use session_protocol::Failure;
use workspace::Changes;

use super::picture::Picture;
use super::recording::{Recorder, Recording};
use super::room;
use super::streams::Streams;
use crate::agent::Applied;

const MAX_CHANGES: usize = 200;
const CHANGES_ROOM: usize = 12_000;
/// For the advice of a list, and for an entry of `saved`.
const NOTE_ROOM: usize = 500;
const PATH_ROOM: usize = 100;
const NOT_SAVED: &str = " It could not be saved: send it to a file, or ask for less.";

/// An object. With an `error` in it, the call counts as failed.
pub(super) struct ToolAnswer {
    pub(super) fields: Value,
    pub(super) pictures: Vec<Picture>,
    /// They enter the fields once it is known how much room each has.
    texts: Vec<Text>,
    /// All of a list that was cut, as JSON lines.
    list: Option<(&'static str, Recording)>,
}

/// Either way it is in the bounds.
pub(super) type ToolOutcome = Result<Fitted, Fitted>;

pub(super) struct Fitted(CallToolResult);

/// Where the texts of a call are now, in their order.
#[derive(Default)]
pub(super) struct Saved {
    pub(super) paths: Vec<Option<String>>,
    /// The tools that can read them.
    pub(super) readers: &'static str,
}

struct Text {
    name: String,
    /// A JSON pointer into the fields.
    place: String,
    content: Recording,
}

impl ToolAnswer {
    pub(super) fn new(fields: impl Serialize) -> Self {
        Self { fields: json!(fields), pictures: Vec::new(), texts: Vec::new(), list: None }
    }

    pub(super) fn list(name: &'static str, items: &[impl Serialize], truncated: bool) -> Self {
        let mut left = Some(room::FIELDS - NOTE_ROOM - PATH_ROOM);
        let fits = |item: &_| {
            left = left.and_then(|left| left.checked_sub(room::size(item) + 1));
            left.is_some()
        };
        let shown: Vec<_> = items.iter().take_while(fits).collect();
        let mut answer = Self::new(json!({ name: shown, "truncated": truncated }));
        if shown.len() < items.len() {
            let mut all = Recorder::default();
            items.iter().for_each(|item| all.add(format!("{}\n", json!(item)).as_bytes()));
            let count = format!("{}{}", items.len(), if truncated { " or more" } else { "" });
            answer.fields["note"] = format!("The first {} of {count}.", shown.len()).into();
            answer.list = Some((name, all.finish()));
        }
        answer
    }

    /// If the changes could not be applied, the call fails but keeps its output.
    pub(super) fn applied<T>(applied: Applied<T>, describe: impl FnOnce(T) -> Self) -> Self {
        let mut answer = describe(applied.value);
        if let Some(changes) = applied.changes {
            answer.fields["workspace"] = workspace_report(changes);
        }
        if let Err(error) = applied.arrival {
            let own = answer.fields["error"].as_str().map(|own| format!("{own}\n"));
            answer.fields["error"] = (own.unwrap_or_default() + &error::describe(&error)).into();
        }
        answer
    }

    pub(super) fn with_streams(mut self, streams: Streams) -> Self {
        self.text("stdout", streams.stdout.finish());
        self.text("stderr", streams.stderr.finish());
        self
    }

    pub(super) fn display_text(&mut self, index: usize, text: &str) {
        self.fields["displays"][index]["text"] = "".into();
        let (name, place) = (format!("display{}", index + 1), format!("/displays/{index}/text"));
        self.texts.push(Text { name, place, content: Recording::of(text) });
    }

    /// Cuts what is too long, and says where `save` put the whole of it.
    pub(super) async fn fit(mut self, save: impl AsyncFnOnce(&[(&str, &[u8])]) -> Saved) -> Fitted {
        for name in ["value", "error"] {
            if let Some(text) = self.fields[name].as_str() {
                self.text(name, Recording::of(text));
            }
        }
        let Self { mut fields, pictures, texts, list } = self;
        let taken = room::size(&fields) + PATH_ROOM * texts.len();
        let contents: Vec<_> = texts.iter().map(|text| &text.content.kept[..]).collect();
        let shares = room::shares(&contents, room::FIELDS.saturating_sub(taken));

        let mut long = Vec::from_iter(list.iter().map(|(name, all)| (*name, &all.kept[..])));
        for (text, share) in texts.iter().zip(&shares) {
            if !room::fits(&text.content.kept, *share) {
                long.push((&text.name, &text.content.kept));
            }
        }
        let saved = if long.is_empty() { Saved::default() } else { save(&long).await };
        for (index, (name, _)) in long.iter().enumerate() {
            fields["truncated"] = true.into();
            if let Some(Some(path)) = saved.paths.get(index) {
                fields["saved"][name] = path.as_str().into();
            }
        }

        let paths = fields.get("saved").cloned().unwrap_or_default();
        let whereabouts = |name: &str, content: &Recording| {
            Some(format!(
                " {} in {}, for {}.",
                content.extent(),
                paths[name].as_str()?,
                saved.readers
            ))
        };
        if let Some((name, all)) = &list {
            let rest = whereabouts(name, all).unwrap_or_else(|| " Ask for less.".into());
            fields["note"] =
                format!("{}{rest}", fields["note"].as_str().unwrap_or_default()).into();
        }
        for (Text { name, place, content }, share) in texts.iter().zip(shares) {
            let advice = |start| match whereabouts(name, content) {
                Some(place) => format!("{place} fs_read goes on with start={start}."),
                None => NOT_SAVED.to_owned(),
            };
            if let Some(field) = fields.pointer_mut(place) {
                *field = content.excerpt(share, advice).into();
            }
        }
        Fitted::new(fields, pictures)
    }

    fn text(&mut self, name: &str, content: Recording) {
        self.fields[name] = "".into();
        self.texts.push(Text { name: name.into(), place: format!("/{name}"), content });
    }
}

impl Fitted {
    fn new(fields: Value, pictures: Vec<Picture>) -> Self {
        let mut result = match fields["error"] {
            Value::Null => CallToolResult::structured(fields),
            _ => CallToolResult::structured_error(fields),
        };
        result.content.extend(pictures.into_iter().map(ContentBlock::from));
        Self(result)
    }
}

impl From<anyhow::Error> for Fitted {
    fn from(error: anyhow::Error) -> Self {
        let mut fields =
            json!({ "error": cut(&error::describe(&error), room::FIELDS - PATH_ROOM) });
        if let Some(failure) = error.downcast_ref::<Failure>() {
            fields["kind"] = json!(failure.kind);
        }
        Self::new(fields, Vec::new())
    }
}

impl IntoCallToolResult for Fitted {
    fn into_call_tool_result(self) -> Result<CallToolResponse, ErrorData> {
        self.0.into_call_tool_result()
    }
}

pub(super) fn add_notice(result: &mut CallToolResult, notice: &str) {
    if let (Some(fields), Some(text)) = (&mut result.structured_content, result.content.first_mut())
    {
        fields["notice"] = cut(notice, room::NOTICE).into();
        *text = ContentBlock::text(fields.to_string());
    }
}

/// rmcp's refusal of an argument is plain text, which may quote all of it.
pub(super) fn cut_refusal(result: &mut CallToolResult) {
    for block in &mut result.content {
        if let Some(refusal) = block.as_text() {
            *block = ContentBlock::text(cut(&refusal.text, room::NOTICE));
        }
    }
}

fn cut(text: &str, room: usize) -> String {
    Recording::of(text).excerpt(room, |_| String::new())
}

fn workspace_report(mut changes: Changes) -> Value {
    let (mut most, mut omitted) = (MAX_CHANGES, changes.shorten(MAX_CHANGES));
    while most > 0 && room::size(&changes) > CHANGES_ROOM {
        most /= 2;
        omitted += changes.shorten(most);
    }
    let mut report = json!(changes);
    if omitted > 0 {
        report["omitted"] = omitted.into();
    }
    report
}
