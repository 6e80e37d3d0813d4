//! The tools. Their names, arguments and fields are public.

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::{tool, tool_router};
use serde_json::json;
use session_protocol::{CHUNK, Exec, Search};
use tokio::io::BufReader;
use tokio_util::sync::CancellationToken;

use super::McpServer;
use super::arguments::{Bash, Edit, Encoding, Glob, Grep, List, Python, Read, Write};
use super::page::Page;
use super::results::{ToolAnswer, ToolOutcome};
use crate::tools::shell;

#[tool_router(vis = "pub(super)")]
impl McpServer {
    /// Run a bash command in the sandbox. Returns stdout, stderr and exitCode. Each stream is cut
    /// at 1 MiB. A timeout ends the command and is an error, which keeps the output so far.
    #[tool]
    async fn bash_execute(
        &self,
        Parameters(call): Parameters<Bash>,
        cancel: CancellationToken,
    ) -> ToolOutcome {
        let timeout = call.timeout_ms.clamped();
        let exec =
            Exec { argv: shell::bash(&call.command), timeout: Some(timeout), ..Exec::default() };
        Ok(ToolAnswer::applied(self.sandboxes.execute(exec, &cancel).await?, |done| {
            let mut fields = json!({
                "stdout": String::from_utf8_lossy(&done.stdout),
                "stderr": String::from_utf8_lossy(&done.stderr),
                "exitCode": done.exit_code,
                "timedOut": done.timed_out,
                "truncated": done.truncated,
                "outOfMemory": done.out_of_memory,
            });
            if done.timed_out {
                fields["error"] =
                    format!("the command timed out after {} ms", timeout.as_millis()).into();
            }
            fields
        }))
    }

    /// Run Python in a session whose variables last from call to call. Returns stdout, stderr and
    /// the value of a last expression, or a traceback as the error. stateLost says that the
    /// variables are gone.
    #[tool]
    async fn python_repl(
        &self,
        Parameters(call): Parameters<Python>,
        cancel: CancellationToken,
    ) -> ToolOutcome {
        let sandbox = self.sandboxes.lasting().await?;
        let timeout = call.timeout_ms.clamped();
        let applied = sandbox.change(&cancel, sandbox.evaluate(&call.code, timeout, None)).await?;
        let replaced = self.sandboxes.python_has_moved(&sandbox).await;
        Ok(ToolAnswer::applied(applied, |done| {
            let late = || format!("the code timed out after {} ms", timeout.as_millis());
            json!({
                "stdout": done.stdout,
                "stderr": done.stderr,
                "value": done.value,
                "error": done.error.or_else(|| done.timed_out.then(late)),
                "timedOut": done.timed_out,
                "truncated": done.truncated,
                "stateLost": done.state_lost || replaced,
            })
        }))
    }

    /// List a folder in the sandbox.
    #[tool(annotations(read_only_hint = true))]
    async fn fs_ls(
        &self,
        Parameters(call): Parameters<List>,
        cancel: CancellationToken,
    ) -> ToolOutcome {
        let sandbox = self.sandboxes.lasting().await?;
        Ok(ToolAnswer::list(
            "entries",
            sandbox.look(&cancel, sandbox.tools.list(&call.path)).await?,
            false,
        ))
    }

    /// Read a file in the sandbox, up to 1 MiB at a time. If it goes on, nextStart says where.
    /// What is not UTF-8 comes as base64.
    #[tool(annotations(read_only_hint = true))]
    async fn fs_read(
        &self,
        Parameters(call): Parameters<Read>,
        cancel: CancellationToken,
    ) -> ToolOutcome {
        let sandbox = self.sandboxes.lasting().await?;
        let (mut writer, reader) = tokio::io::duplex(CHUNK);
        let (session, path) = (sandbox.tools.session(), &call.path);
        let download = async move { session.read(path, &mut writer).await };
        let read = async {
            // A full page ends the download.
            tokio::select! {
                biased;
                Err(error) = download => Err(error),
                page = Page::read(BufReader::new(reader), call.start, call.offset, call.limit) => Ok(page?),
            }
        };
        Ok(ToolAnswer::new(sandbox.look(&cancel, read).await?))
    }

    /// Create or replace a file in the sandbox, and create its parents.
    #[tool]
    async fn fs_write(
        &self,
        Parameters(call): Parameters<Write>,
        cancel: CancellationToken,
    ) -> ToolOutcome {
        let content = match call.encoding {
            Encoding::Text => call.content.into_bytes(),
            Encoding::Base64 => {
                BASE64_STANDARD.decode(call.content).context("content is not base64")?
            }
        };
        let sandbox = self.sandboxes.lasting().await?;
        let applied = sandbox.change(&cancel, sandbox.tools.write(&call.path, &content)).await?;
        Ok(ToolAnswer::applied(applied, |()| json!({ "size": content.len() })))
    }

    /// Replace an exact piece of text in a file in the sandbox.
    #[tool]
    async fn fs_edit(
        &self,
        Parameters(call): Parameters<Edit>,
        cancel: CancellationToken,
    ) -> ToolOutcome {
        let sandbox = self.sandboxes.lasting().await?;
        let edit = sandbox.tools.edit(&call.path, &call.old, &call.new, call.replace_all);
        Ok(ToolAnswer::applied(
            sandbox.change(&cancel, edit).await?,
            |count| json!({ "replacements": count }),
        ))
    }

    /// Find the lines that match a pattern in the sandbox's text files.
    #[tool(annotations(read_only_hint = true))]
    async fn fs_grep(
        &self,
        Parameters(call): Parameters<Grep>,
        cancel: CancellationToken,
    ) -> ToolOutcome {
        let mut search = Search::new(call.pattern);
        (search.literal, search.ignore_case, search.glob) =
            (call.literal, call.ignore_case, call.glob);
        let sandbox = self.sandboxes.lasting().await?;
        let found = sandbox.look(&cancel, sandbox.tools.grep(&call.path, search)).await?;
        Ok(ToolAnswer::list("matches", found.items, found.truncated))
    }

    /// Find files and folders in the sandbox by name.
    #[tool(annotations(read_only_hint = true))]
    async fn fs_glob(
        &self,
        Parameters(call): Parameters<Glob>,
        cancel: CancellationToken,
    ) -> ToolOutcome {
        let sandbox = self.sandboxes.lasting().await?;
        let found = sandbox.look(&cancel, sandbox.tools.glob(&call.path, &call.pattern)).await?;
        Ok(ToolAnswer::list("entries", found.items, found.truncated))
    }
}
