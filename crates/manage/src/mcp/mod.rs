//! `manage mcp`: the agent tools as a Model Context Protocol server on stdin and stdout.

mod arguments;
mod page;
mod results;
mod sandboxes;
mod spares;
mod tools;

use std::sync::Arc;

use anyhow::{Context, Result};
use host::signals;
use rmcp::handler::server::tool::{ToolCallContext, ToolRouter};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt, tool_handler};
use tokio::sync::RwLock;

use self::results::ToolAnswer;
use self::sandboxes::Sandboxes;
use crate::agent::SandboxSource;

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
    let served = match server.serve_with_ct(rmcp::transport::stdio_pipes(), ending).await {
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

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let _busy = self.busy.read().await;
        let cancel = context.ct.clone();
        let mut response = self.router.call(ToolCallContext::new(self, request, context)).await?;
        if let CallToolResponse::Complete(result) = &mut response
            && !cancel.is_cancelled()
            && let Some(fields) = &result.structured_content
            && let Some(notice) = self.sandboxes.take_notice().await
        {
            *result = ToolAnswer::new(fields).with_notice(notice).into();
        }
        Ok(response)
    }
}
