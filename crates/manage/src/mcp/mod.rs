//! `manage mcp`: the agent tools as a Model Context Protocol server on stdin and stdout.

mod arguments;
mod displays;
mod overflow;
mod page;
mod picture;
mod progress;
mod recording;
mod results;
mod room;
mod sandboxes;
mod spares;
mod streams;
#[cfg(test)]
mod tests;
mod tools;
mod transport;

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, Result};
use host::signals;
use rmcp::handler::server::tool::{ToolCallContext, ToolRouter};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, InitializeRequestParams,
    InitializeResult, ProtocolVersion, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt, tool_handler};
use tokio::sync::RwLock;

use self::progress::Progress;
use self::sandboxes::Sandboxes;
use self::transport::Lines;
use crate::agent::SandboxSource;

/// Not 2025-03-26, the one version that demands batches.
const VERSIONS: &[ProtocolVersion] = &[
    ProtocolVersion::V_2024_11_05,
    ProtocolVersion::V_2025_06_18,
    ProtocolVersion::V_2025_11_25,
    ProtocolVersion::V_2026_07_28,
];

const IN_ONE: &str = "All tools work in one sandbox, in which files, installed packages and \
    background processes last from call to call. Relative paths start at its working directory.";
const COMES_BACK: &str = " Changes to the files in /home/agent/workspace reach the user's folder \
    after each call. Ignored files do not, and commits and stashes are only saved as a bundle.";
const IN_FRESH: &str = "Each bash_execute runs in a new container, so processes, variables and \
    files outside the workspace do not last. The file tools and python_repl share one other \
    container. Relative paths start at the working directory, normally /home/agent/workspace.";
const WITH_WORKSPACE: &str = " The files in /home/agent/workspace are shared by all tools and kept, unless git ignores them.";
const WITHOUT_WORKSPACE: &str =
    " No workspace is shared: bash_execute sees no file of another call.";

/// How long the container lasts that a command runs in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ContainerPer {
    Session,
    Command,
}

struct McpServer {
    sandboxes: Arc<Sandboxes>,
    router: ToolRouter<Self>,
    instructions: String,
    /// Each call holds this for reading, so that the end can wait for their changes.
    busy: Arc<RwLock<()>>,
}

/// Serves until the client closes stdin, or a signal asks it to end.
pub(crate) async fn serve(source: SandboxSource, lifetime: ContainerPer) -> Result<()> {
    let instructions = match (lifetime, source.has_workspace()) {
        (ContainerPer::Session, true) => [IN_ONE, COMES_BACK].concat(),
        (ContainerPer::Session, false) => IN_ONE.to_owned(),
        (ContainerPer::Command, true) => [IN_FRESH, WITH_WORKSPACE].concat(),
        (ContainerPer::Command, false) => [IN_FRESH, WITHOUT_WORKSPACE].concat(),
    };
    let ending = signals::on_termination()?;
    let (sandboxes, busy) = (Arc::new(Sandboxes::new(source, lifetime)), Arc::new(RwLock::new(())));
    let server = McpServer {
        sandboxes: sandboxes.clone(),
        router: McpServer::tool_router(),
        instructions,
        busy: busy.clone(),
    };
    let (stdin, stdout) = rmcp::transport::stdio_pipes();
    let served = match server.serve_with_ct(Lines::new(stdin, stdout), ending).await {
        Ok(running) => running.waiting().await.map(drop).context("the server failed"),
        Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => {
            Ok(())
        }
        Err(error) => Err(error).context("the MCP client's handshake failed"),
    };
    let _idle = busy.write().await;
    served.and(sandboxes.close().await)
}

#[tool_handler(router = self.router)]
impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("paddock", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        VERSIONS.into()
    }

    async fn initialize(
        &self,
        mut request: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<InitializeResult, ErrorData> {
        // Such a client knows the version before its own, and would leave if offered a later one.
        if request.protocol_version == ProtocolVersion::V_2025_03_26 {
            request.protocol_version = ProtocolVersion::V_2024_11_05;
        }
        context.peer.set_peer_info(request.clone());
        self.negotiate_initialize(&request)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        mut context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let _busy = self.busy.read().await;
        let (cancel, client) = (context.ct.clone(), context.peer.clone());
        let (progress, token) = (Progress::default(), context.meta.get_progress_token());
        context.extensions.insert(progress.clone());
        let call = self.router.call(ToolCallContext::new(self, request, context));
        let mut response = progress.report_during(call, client, token).await?;
        if let CallToolResponse::Complete(result) = &mut response {
            if result.structured_content.is_none() {
                results::cut_refusal(result);
            } else if !cancel.is_cancelled()
                && let Some(notice) = self.sandboxes.take_notice().await
            {
                results::add_notice(result, &notice);
            }
        }
        Ok(response)
    }
}
