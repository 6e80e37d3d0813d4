//! What the tools answer: one JSON object, as structured content and as text.

use anyhow::Result;
use report::error;
use rmcp::ErrorData;
use rmcp::handler::server::tool::IntoCallToolResult;
use rmcp::model::{CallToolResponse, CallToolResult};
use serde::Serialize;
use serde_json::{Value, json};
use session_protocol::Failure;

use crate::agent::Applied;

/// Lists are cut here, as all of an answer goes into a model's context.
const MAX_ITEMS: usize = 1000;
const MAX_CHANGES: usize = 200;

/// An object. With an `error` in it, the call counts as failed.
pub(super) struct ToolAnswer(Value);

pub(super) type ToolOutcome = Result<ToolAnswer, ToolAnswer>;

impl ToolAnswer {
    pub(super) fn new(fields: impl Serialize) -> Self {
        Self(json!(fields))
    }

    pub(super) fn list(name: &str, mut items: Vec<impl Serialize>, truncated: bool) -> Self {
        let truncated = truncated || items.len() > MAX_ITEMS;
        items.truncate(MAX_ITEMS);
        Self(json!({ name: items, "truncated": truncated }))
    }

    pub(super) fn with_notice(mut self, notice: String) -> Self {
        self.0["notice"] = notice.into();
        self
    }

    /// If the changes could not be applied, the call fails but keeps its output.
    pub(super) fn applied<T>(applied: Applied<T>, describe: impl FnOnce(T) -> Value) -> Self {
        let mut fields = describe(applied.value);
        if let Some(mut changes) = applied.changes {
            let omitted = changes.shorten(MAX_CHANGES);
            fields["workspace"] = json!(changes);
            if omitted > 0 {
                fields["workspace"]["omitted"] = omitted.into();
            }
        }
        if let Err(error) = applied.arrival {
            let own = fields["error"].as_str().map(|own| format!("{own}\n")).unwrap_or_default();
            fields["error"] = (own + &error::describe(&error)).into();
        }
        Self(fields)
    }
}

impl From<anyhow::Error> for ToolAnswer {
    fn from(error: anyhow::Error) -> Self {
        let mut fields = json!({ "error": error::describe(&error) });
        if let Some(failure) = error.downcast_ref::<Failure>() {
            fields["kind"] = json!(failure.kind);
        }
        Self(fields)
    }
}

impl From<ToolAnswer> for CallToolResult {
    fn from(ToolAnswer(fields): ToolAnswer) -> Self {
        if fields["error"].is_null() {
            Self::structured(fields)
        } else {
            Self::structured_error(fields)
        }
    }
}

impl IntoCallToolResult for ToolAnswer {
    fn into_call_tool_result(self) -> Result<CallToolResponse, ErrorData> {
        CallToolResult::from(self).into_call_tool_result()
    }
}
