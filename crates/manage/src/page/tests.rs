//! The page's calls, on the back end that lives in memory.

use std::future::pending;

use backend::SharedBackend;
use backend_testing::Fake;
use config::settings::StartRequest;
use report::error;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::LocalSet;

use super::Server;
use super::calls::Calls;
use super::looks::Busy;
use crate::launch;

struct Page {
    calls: Calls,
    backend: SharedBackend,
    _folder: TempDir,
}

impl Page {
    async fn with_an_instance() -> Self {
        let (backend, folder) = (Fake::default().shared(), tempfile::tempdir().unwrap());
        let (file, mut request) = (folder.path().join("sandbox.yaml"), StartRequest::default());
        std::fs::write(&file, "egress: [a.example.com, b.example.com]").unwrap();
        (request.flags.file, request.ttl) = (Some(file), Some("2h".parse().unwrap()));
        launch::start(&backend, &"box".parse().unwrap(), &request, None, pending()).await.unwrap();
        Self { calls: Calls::new(backend.clone()), backend, _folder: folder }
    }

    async fn attempt(&self, call: Value) -> anyhow::Result<Value> {
        Ok(self.calls.perform(serde_json::from_value(call)?, &Default::default()).await?.parse()?)
    }

    async fn ask(&self, call: Value) -> Value {
        self.attempt(call).await.unwrap()
    }

    async fn row(&self) -> Value {
        self.ask(json!({"instances": {}})).await[0].take()
    }

    async fn seen(&self) -> Value {
        json!({"name": "box", "revision": self.row().await["revision"]})
    }

    async fn is_busy(&self, of: &Value) -> bool {
        let outcome = self.attempt(json!({"grants": {"of": of}})).await;
        outcome.is_err_and(|error| error::find::<Busy>(&error).is_some())
    }
}

#[tokio::test]
async fn grants_keep_their_origins_through_changes_and_a_stop() {
    let test = async {
        let page = Page::with_an_instance().await;
        page.ask(json!({"allow": {"name": "box", "host": " https://C.example.com/"}})).await;
        page.ask(json!({"stop": {"name": "box"}})).await;
        let said = page.ask(json!({"revoke": {"name": "box", "host": "b.example.com"}})).await;
        assert_eq!(said, "Revoked b.example.com");

        let grants = page.ask(json!({"grants": {"of": page.seen().await}})).await;
        let origin = |value: &str| {
            let grant = grants.as_array().unwrap().iter().find(|grant| grant["value"] == value);
            grant.unwrap()["origin"].as_str().unwrap()
        };
        assert!(origin("a.example.com:443").ends_with("sandbox.yaml"));
        let others = ["2h", "c.example.com:443", "not b.example.com"].map(origin);
        assert_eq!(others, ["--ttl", "manage allow", "manage revoke"]);
    };
    LocalSet::new().run_until(test).await;
}

#[tokio::test]
async fn a_host_is_one_exact_name() {
    let page = Page::with_an_instance().await;
    for host in ["@/etc/hostname", "*.example.com", "a.example.com,b.example.com", "", "192.0.2.1"]
    {
        assert!(
            page.attempt(json!({"allow": {"name": "box", "host": host}})).await.is_err(),
            "{host}"
        );
    }
}

#[tokio::test]
async fn no_helper_is_made_for_an_instance_that_a_command_is_changing() {
    let test = async {
        let page = Page::with_an_instance().await;
        let (running, left) = (page.seen().await, page.row().await["seconds_left"].as_u64());
        page.ask(json!({"extend": {"name": "box", "by": "30m"}})).await;
        assert!(page.row().await["seconds_left"].as_u64().unwrap() > left.unwrap() + 1700);
        let turn = page.backend.lock("paddock-box").await.unwrap();
        assert!(!page.is_busy(&running).await);
        drop(turn);

        page.ask(json!({"stop": {"name": "box"}})).await;
        let stopped = page.seen().await;
        assert!(page.is_busy(&running).await && !page.is_busy(&stopped).await);
        let _turn = page.backend.lock("paddock-box").await.unwrap();
        assert!(page.is_busy(&stopped).await);
    };
    LocalSet::new().run_until(test).await;
}

#[tokio::test]
async fn strangers_who_hold_connections_open_push_out_only_each_other() {
    let server = Server::bind(Fake::default().shared(), None).await.unwrap();
    let (address, url) = (server.listener.local_addr().unwrap(), server.url());
    let body = r#"{"instances": {}}"#;
    let request = format!(
        "POST /call HTTP/1.1\r\nHost: {address}\r\nOrigin: http://{address}\r\n\
         Authorization: Bearer {}\r\nContent-Length: {}\r\n\r\n{body}",
        url.split_once("#token=").unwrap().1,
        body.len(),
    );
    let is_answered = async |client: &mut TcpStream| {
        let mut answer = Vec::new();
        client.write_all(request.as_bytes()).await.unwrap();
        while !answer.ends_with(b"[]") && client.read_buf(&mut answer).await.unwrap() > 0 {}
        answer.starts_with(b"HTTP/1.1 200")
    };
    let test = async {
        let connect = async || TcpStream::connect(address).await.unwrap();
        let (mut ours, mut strangers) = (connect().await, Vec::new());
        assert!(is_answered(&mut ours).await);
        for _ in 0..100 {
            strangers.push(connect().await);
        }
        assert!(is_answered(&mut connect().await).await && is_answered(&mut ours).await);
        assert_eq!(strangers[0].read(&mut [0]).await.unwrap(), 0);
    };
    LocalSet::new().run_until(server.serve_until(test)).await;
}
