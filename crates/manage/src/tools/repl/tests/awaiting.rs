//! Top-level `await`.

use std::time::Duration;

use super::{LONG, cells, local_python, repl_with, value};

#[tokio::test]
async fn nothing_is_imported_before_the_code_needs_it() {
    let [loaded] = cells(["import sys; {'asyncio', 'matplotlib'} & set(sys.modules)"]).await;
    assert_eq!(value(&loaded), "set()");
}

#[tokio::test]
async fn await_async_for_and_async_with_work_at_the_top() {
    let code = "
import asyncio, decimal
async def count():
    for n in range(3):
        yield await asyncio.sleep(0, n)
seen = []
async with asyncio.Lock():
    async for n in count():
        seen.append(n)
decimal.setcontext(decimal.Context(prec=3))
seen + [n async for n in count()]";
    let [all, precision, failed] =
        cells([code, "decimal.getcontext().prec", "await asyncio.sleep(0)\n1 / 0"]).await;
    assert_eq!((value(&all), value(&precision)), ("[0, 1, 2, 0, 1, 2]", "3"));
    let traceback = failed.error.unwrap();
    assert_eq!(traceback.matches("File ").count(), 1, "{traceback}");
    assert!(traceback.contains("line 2") && traceback.contains("ZeroDivisionError"));
}

#[tokio::test]
async fn tasks_outlast_their_cell_and_asyncio_run() {
    let [_, _, alone, mixed, both] = cells([
        "import asyncio; early = asyncio.create_task(asyncio.sleep(0, 'early'))",
        "queue = asyncio.Queue(); late = asyncio.create_task(queue.get()); await asyncio.sleep(0)",
        "asyncio.run(asyncio.sleep(0, 1))",
        "a = await asyncio.sleep(0, 1)\nb = asyncio.run(asyncio.sleep(0, 2))\na + b",
        "queue.put_nowait('late'); await asyncio.gather(early, late)",
    ])
    .await;
    assert_eq!([&alone, &mixed, &both].map(value), ["1", "3", "['early', 'late']"]);
}

#[tokio::test]
async fn an_interrupt_ends_the_cell_and_leaves_other_tasks() {
    let mut repl = repl_with(local_python).await;
    let setup = "
import asyncio, time
async def spin():
    while True:
        await asyncio.sleep(0)
async def block():
    time.sleep(99)
other = asyncio.create_task(spin())";
    repl.run(setup, LONG).await.unwrap();
    for code in ["await asyncio.sleep(99)", "await block()"] {
        let late = repl.run(code, Duration::from_millis(500)).await.unwrap();
        assert!(late.timed_out && !late.state_lost, "{late:?}");
        let traceback = late.error.unwrap();
        assert!(traceback.contains(code) && traceback.ends_with("KeyboardInterrupt\n"));
    }
    let after = repl.run("await asyncio.sleep(0); other.done()", LONG).await.unwrap();
    assert_eq!(value(&after), "False");
}

#[tokio::test]
async fn the_prompt_waits_for_the_rest_of_an_async_block() {
    let mut repl = repl_with(local_python).await;
    assert!(!repl.is_complete("async with a:\n    await b").await.unwrap());
    assert!(repl.is_complete("async with a:\n    await b\n").await.unwrap());
    assert!(repl.is_complete("await b").await.unwrap());
}
