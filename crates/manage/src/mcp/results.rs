//! What the tools answer: one JSON object, as structured content and as text.

use anyhow::Result;
use rmcp::ErrorData;
use rmcp::handler::server::tool::IntoCallToolResult;
use rmcp::model::{CallToolResponse, CallToolResult};
use serde::Serialize;
use serde_json::{Value, json};
use session_protocol::Failure;

use crate::error;
use crate::station::Applied;

/// Lists are cut here, as all of an answer goes into a model's context.
const MAX_ITEMS: usize = 1000;
const MAX_CHANGES: usize = 200;

/// An object. With an `error` in it, the call counts as failed.
pub(super) struct Answer(Value);

pub(super) type Outcome = Result<Answer, Answer>;

impl Answer {
    pub(super) fn new(fields: impl Serialize) -> Self {
        Self(json!(fields))
    }

    pub(super) fn list(name: &str, mut items: Vec<impl Serialize>, truncated: bool) -> Self {
        let truncated = truncated || items.len() > MAX_ITEMS;
        items.truncate(MAX_ITEMS);
        Self(json!({ name: items, "truncated": truncated }))
    }

    /// If the changes could not be applied, the call fails but keeps its output.
    pub(super) fn applied<T>(applied: Applied<T>, describe: impl FnOnce(T) -> Value) -> Self {
        let mut fields = describe(applied.value);
        let outcome = applied.changes.and_then(|changes| {
            let Some(mut changes) = changes else { return Ok(()) };
            let omitted = changes.shorten(MAX_CHANGES);
            fields["workspace"] = json!(changes);
            if omitted > 0 {
                fields["workspace"]["omitted"] = omitted.into();
            }
            changes.ensure_applied()
        });
        if let Err(error) = outcome {
            let own = fields["error"].as_str().map(|own| format!("{own}\n")).unwrap_or_default();
            fields["error"] = (own + &error::describe(&error)).into();
        }
        Self(fields)
    }
}

impl From<anyhow::Error> for Answer {
    fn from(error: anyhow::Error) -> Self {
        let mut fields = json!({ "error": error::describe(&error) });
        if let Some(failure) = error.downcast_ref::<Failure>() {
            fields["kind"] = json!(failure.kind);
        }
        Self(fields)
    }
}

impl IntoCallToolResult for Answer {
    fn into_call_tool_result(self) -> Result<CallToolResponse, ErrorData> {
        let failed = !self.0["error"].is_null();
        let result =
            if failed { CallToolResult::structured_error } else { CallToolResult::structured };
        result(self.0).into_call_tool_result()
    }
}
