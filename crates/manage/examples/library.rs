//! Uses each tool of the library in a running instance whose image has Python.
//!
//! `cargo run --example library NAME`

use std::time::Duration;

use anyhow::{Context, Result};
use manage::{Command, Failure, FailureKind, Sandbox, Search};

const PATIENCE: Duration = Duration::from_secs(30);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let name = std::env::args().nth(1).context("name an instance")?;
    let sandbox = Sandbox::connect(&name, None).await?;

    sandbox.write("/tmp/example/greet.sh", b"echo hullo $WHO; cat").await?;
    assert_eq!(sandbox.edit("/tmp/example/greet.sh", "hullo", "hello", false).await?, 1);
    let greet = Command::new(["sh", "greet.sh"]).cwd("/tmp/example").env("WHO", "you");
    let greeted =
        sandbox.execute(greet.stdin("and more").output_limit(13).timeout(PATIENCE)).await?;
    assert_eq!((&greeted.stdout[..], greeted.truncated), (&b"hello you\nand"[..], true));

    let mut search = Search::new("HELLO");
    search.ignore_case = true;
    assert_eq!(sandbox.grep("/tmp/example", search).await?.items[0].line, 1);
    assert_eq!(
        sandbox.glob("/tmp/example", "*.sh").await?.items,
        sandbox.list("/tmp/example").await?
    );
    let error = sandbox.read("/tmp/example/missing").await.unwrap_err();
    assert_eq!(error.downcast::<Failure>()?.kind, FailureKind::NotFound);

    let here = tempfile::tempdir()?;
    sandbox.download("/tmp/example/.", here.path()).await?;
    sandbox.upload(here.path().join("greet.sh"), "/tmp/example/copy").await?;
    assert_eq!(sandbox.read("/tmp/example/copy").await?, b"echo hello $WHO; cat");

    // A call can move to another task.
    let mut python = sandbox.repl();
    python.run("x = 6", PATIENCE).await?;
    let answer = tokio::spawn(async move { python.run("x * 7", PATIENCE).await }).await??;
    assert_eq!(answer.value.as_deref(), Some("42"));
    Ok(())
}
