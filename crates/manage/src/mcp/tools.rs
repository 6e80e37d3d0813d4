//! The tools. Their names, arguments and fields are public.

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::handler::server::tool::Extension;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::{tool, tool_router};
use serde_json::json;
use session_protocol::{CHUNK, Search};
use tokio::io::BufReader;
use tokio_util::sync::CancellationToken;

use super::arguments::{Bash, Edit, Encoding, Glob, Grep, List, Python, Read, Write};
use super::progress::Progress;
use super::results::{ToolAnswer, ToolOutcome};
use super::{McpServer, displays, page, streams};

#[tool_router(vis = "pub(super)")]
impl McpServer {
    /// Run a bash command in the sandbox. Returns stdout, stderr and exitCode. Of long output you
    /// get both ends, and the name of a file with the rest. A timeout ends the command and is an
    /// error, which keeps the output so far.
    #[tool]
    async fn bash_execute(
        &self,
        Parameters(call): Parameters<Bash>,
        Extension(progress): Extension<Progress>,
        cancel: CancellationToken,
    ) -> ToolOutcome {
        let timeout = call.timeout_ms.clamped();
        let applied = self.sandboxes.bash(&call.command, timeout, &progress, &cancel).await?;
        let answer = ToolAnswer::applied(applied, |(exit, streams)| {
            let mut fields = json!({
                "exitCode": exit.code,
                "timedOut": exit.timed_out,
                "truncated": exit.truncated,
                "outOfMemory": exit.out_of_memory,
            });
            if exit.timed_out {
                fields["error"] =
                    format!("the command timed out after {} ms", timeout.as_millis()).into();
            }
            ToolAnswer::new(fields).with_streams(streams)
        });
        self.fit(answer).await
    }

    /// Run Python in a session whose variables last from call to call. Returns stdout, stderr and
    /// the value of a last expression, or a traceback as the error. Top-level await works. You see
    /// matplotlib figures, images and what you pass to display(); a figure stays open until
    /// plt.show() or plt.close(). stateLost says that the variables are gone.
    #[tool]
    async fn python_repl(
        &self,
        Parameters(call): Parameters<Python>,
        Extension(progress): Extension<Progress>,
        cancel: CancellationToken,
    ) -> ToolOutcome {
        let sandbox = self.sandboxes.lasting().await?;
        let timeout = call.timeout_ms.clamped();
        let evaluate = streams::python(&sandbox, &call.code, timeout, &progress);
        let applied = sandbox.change(&cancel, evaluate).await?;
        let replaced = self.sandboxes.python_has_moved(&sandbox).await;
        let answer = ToolAnswer::applied(applied, |(done, streams)| {
            let late = || format!("the code timed out after {} ms", timeout.as_millis());
            let mut answer = ToolAnswer::new(json!({
                "value": done.value,
                "error": done.error.or_else(|| done.timed_out.then(late)),
                "timedOut": done.timed_out,
                "truncated": done.truncated,
                "stateLost": done.state_lost || replaced,
            }));
            displays::add(&mut answer, &done.displays, done.value.as_deref());
            answer.with_streams(streams)
        });
        self.fit(answer).await
    }

    /// List a folder in the sandbox.
    #[tool(annotations(read_only_hint = true))]
    async fn fs_ls(
        &self,
        Parameters(call): Parameters<List>,
        cancel: CancellationToken,
    ) -> ToolOutcome {
        let sandbox = self.sandboxes.lasting().await?;
        let entries = sandbox.look(&cancel, sandbox.tools.list(&call.path)).await?;
        self.fit(ToolAnswer::list("entries", &entries, false)).await
    }

    /// Read a file in the sandbox, up to 38 KB at a time. If it goes on, nextStart says where. A
    /// PNG, JPEG, GIF or WebP comes as an image, and whatever else is not UTF-8 as base64.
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
                page = page::read(BufReader::new(reader), &call) => Ok(page?),
            }
        };
        self.fit(sandbox.look(&cancel, read).await?).await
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
        let describe = |()| ToolAnswer::new(json!({ "size": content.len() }));
        self.fit(ToolAnswer::applied(applied, describe)).await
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
        let describe = |count| ToolAnswer::new(json!({ "replacements": count }));
        self.fit(ToolAnswer::applied(sandbox.change(&cancel, edit).await?, describe)).await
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
        self.fit(ToolAnswer::list("matches", &found.items, found.truncated)).await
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
        self.fit(ToolAnswer::list("entries", &found.items, found.truncated)).await
    }

    async fn fit(&self, answer: ToolAnswer) -> ToolOutcome {
        Ok(answer.fit(async |texts| self.sandboxes.save(texts).await).await)
    }
}
