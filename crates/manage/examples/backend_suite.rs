//! Runs the suite that every back end passes, on the one that `manage` would use.
//!
//! It makes and removes instances of the built-in demo. The lab runs it.

#![expect(clippy::print_stdout, reason = "this is the program's one report")]

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    for case in backend_testing::suite::run(&manage::connect().await?, &|_| {}).await {
        println!("ok {case}");
    }
    Ok(())
}
