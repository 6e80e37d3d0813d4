//! Output on its way to a tap.

use std::time::Duration;

use bytes::Bytes;
use session_protocol::{CallEvent, Incoming, Stream};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::{LONG, repl_with};
use crate::tools::Evaluation;
use crate::tools::repl::GRACE;

const SHORT: Duration = Duration::from_millis(200);

fn numbers(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

/// Prints as many numbers as the code says, and with `wait` answers only when it is interrupted.
async fn counter(Incoming { mut input, output, mut controls, .. }: Incoming) {
    while let Ok(CallEvent::Data(_, request)) = input.next().await {
        let request: serde_json::Value = serde_json::from_slice(&request).unwrap();
        for word in request["code"].as_str().unwrap().split_whitespace() {
            match word.parse() {
                Ok(count) => output.send(Stream::Stdout, numbers(count).as_bytes()).await.unwrap(),
                Err(_) => drop(controls.recv().await),
            }
        }
        output.send(Stream::Results, b"{}\n").await.unwrap();
        output.send(Stream::Stderr, b"between").await.unwrap();
    }
}

/// The tap takes nothing for `delay`.
async fn tapped(code: &str, timeout: Duration, delay: Duration) -> (Evaluation, String) {
    let mut repl = repl_with(counter).await;
    let (tap, mut pieces) = mpsc::channel::<(Stream, Bytes)>(1);
    let run = async move { repl.run_tapped(code, timeout, Some(&tap)).await.unwrap() };
    let read = async {
        sleep(delay).await;
        let mut all = Vec::new();
        while let Some((_, data)) = pieces.recv().await {
            all.extend(data);
        }
        String::from_utf8(all).unwrap()
    };
    tokio::join!(run, read)
}

#[tokio::test]
async fn a_tap_gets_the_backlog_and_more_than_is_kept() {
    let (evaluation, all) = tapped("400000", LONG, Duration::ZERO).await;
    assert!(all == format!("between{}", numbers(400_000)));
    assert_eq!((evaluation.stdout.len(), evaluation.truncated), (1 << 20, true));
}

#[tokio::test]
async fn a_slow_tap_costs_an_interrupted_python_neither_output_nor_state() {
    let (evaluation, all) = tapped("400000 wait 3", SHORT, GRACE * 3).await;
    assert!(all == format!("between{}{}", numbers(400_000), numbers(3)));
    assert!(evaluation.timed_out && !evaluation.state_lost);
}

#[tokio::test]
async fn code_that_ended_in_time_is_not_late_for_a_slow_tap() {
    let (evaluation, all) = tapped("30000", SHORT, SHORT * 3).await;
    assert!(all == format!("between{}", numbers(30_000)) && !evaluation.timed_out);
}

#[tokio::test]
async fn a_closed_tap_is_ignored() {
    let (tap, _) = mpsc::channel(1);
    let evaluation = repl_with(counter).await.run_tapped("2", LONG, Some(&tap)).await.unwrap();
    assert_eq!(evaluation.stdout, "0\n1\n");
}
