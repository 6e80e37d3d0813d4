//! A client against the real other end, and against one that breaks the rules.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use session_protocol::{
    CHUNK, CallEvent, Client, Control, Error, Incoming, Receiver, Request, Stream, serve,
};
use tokio::io::{AsyncWriteExt, DuplexStream, duplex, split};
use tokio::sync::mpsc;
use tokio::time::timeout;

const GREETING: &[u8] = b"paddock-session 1\n";
const STDOUT: u8 = 2;
const END: u8 = 5;
const CREDIT: u8 = 6;

async fn pair() -> (Client, mpsc::UnboundedReceiver<Incoming>) {
    let (near, far) = duplex(4096);
    let (accept, calls) = mpsc::unbounded_channel();
    let (reader, writer) = split(far);
    tokio::spawn(serve(reader, writer, move |call| drop(accept.send(call))));
    let (reader, writer) = split(near);
    (Client::connect(reader, writer).await.unwrap(), calls)
}

/// A client with call 0 open, and the raw other end, which reads nothing.
async fn unchecked() -> (session_protocol::Sender, Receiver, DuplexStream) {
    let (near, mut far) = duplex(4 << 20);
    far.write_all(GREETING).await.unwrap();
    let (reader, writer) = split(near);
    let client = Client::connect(reader, writer).await.unwrap();
    let (sender, receiver) = client.call(&Request::Status).unwrap();
    (sender, receiver, far)
}

fn header(call: u32, kind: u8, length: u32) -> Vec<u8> {
    [&call.to_be_bytes()[..], &[kind], &length.to_be_bytes()].concat()
}

fn frame(call: u32, kind: u8, payload: &[u8]) -> Vec<u8> {
    [&header(call, kind, payload.len() as u32), payload].concat()
}

/// Returns the data, and the reply or the error that followed it.
async fn drain(receiver: &mut Receiver) -> (Vec<u8>, Result<Vec<u8>, Error>) {
    let mut all = Vec::new();
    loop {
        match receiver.next().await {
            Ok(CallEvent::Data(_, data)) => all.extend_from_slice(&data),
            Ok(CallEvent::End(reply)) => return (all, Ok(reply.into())),
            Err(error) => return (all, Err(error)),
        }
    }
}

#[tokio::test]
async fn a_call_that_nobody_reads_stalls_only_itself_and_loses_nothing() {
    let (client, mut calls) = pair().await;
    let (_, mut slow) = client.call(&Request::Status).unwrap();
    let output = calls.recv().await.unwrap().output;
    let data: Vec<u8> = (0..3 << 20).map(|n: u32| (n % 251) as u8).collect();
    let sent = data.clone();
    let flood = tokio::spawn(async move {
        output.send(Stream::Stdout, &sent).await.unwrap();
        output.reply(Ok(1));
    });

    for _ in 0..500 {
        let (_, mut quick) = client.call(&Request::Status).unwrap();
        calls.recv().await.unwrap().output.reply(Ok(2));
        assert_eq!(drain(&mut quick).await.1.unwrap(), br#"{"Ok":2}"#);
    }
    assert!(!flood.is_finished());
    assert!(drain(&mut slow).await == (data, Ok(br#"{"Ok":1}"#.into())));
}

#[tokio::test]
async fn a_control_overtakes_unread_input_and_a_drop_cancels() {
    let (client, mut calls) = pair().await;
    let (input, output) = client.call(&Request::Status).unwrap();
    let mut call = calls.recv().await.unwrap();
    input.send(Stream::Stdin, b"half").await.unwrap();
    input.control(Control::Interrupt);
    assert_eq!(call.controls.recv().await, Some(Control::Interrupt));

    drop(output);
    assert_eq!(call.controls.recv().await, None);
    assert_eq!(drain(&mut call.input).await, (b"half".into(), Err(Error::Closed)));
    assert_eq!(call.output.send(Stream::Stdout, b"late").await, Err(Error::Closed));
    assert!(!client.is_closed());
}

#[tokio::test]
async fn the_session_ends_with_its_last_client() {
    let (client, mut calls) = pair().await;
    drop(client);
    assert!(calls.recv().await.is_none());
}

#[tokio::test]
async fn another_version_is_refused_by_name() {
    let refused = Client::connect(&b"paddock-session 2\n"[..], tokio::io::sink()).await;
    assert_eq!(refused.err(), Some(Error::Greeting("paddock-session 2".into())));
}

#[tokio::test]
async fn each_breach_of_the_rules_ends_the_session() {
    for (bytes, what) in [
        (header(0, STDOUT, u32::MAX), "length"),
        (header(0, END, CHUNK as u32 + 1), "length"),
        (header(0, 0, 1 << 20), "kind"),
        (header(0, 200, 0), "kind"),
        (frame(0, CREDIT, &1_u32.to_be_bytes()), "credit"),
        (frame(0, STDOUT, &[0; CHUNK]).repeat(17), "flow control"),
        (frame(0, STDOUT, &[]).repeat(10_000), "flow control"),
    ] {
        let (sender, mut receiver, mut far) = unchecked().await;
        far.write_all(&bytes).await.unwrap();
        // The session closes its end before anything was taken, and so before any new credit.
        tokio::io::copy(&mut far, &mut tokio::io::sink()).await.unwrap();
        let (data, ending) = drain(&mut receiver).await;
        assert!(data.len() <= 1 << 20);
        assert_eq!(ending, Err(Error::Broken(what)));
        assert!(sender.send(Stream::Stdin, b"more").await.is_err());
    }
}

#[tokio::test]
async fn credit_from_an_end_that_does_not_read_cannot_fill_our_memory() {
    let (sender, _receiver, mut far) = unchecked().await;
    for _ in 0..200 {
        let send = sender.send(Stream::Stdin, &[0; CHUNK]);
        match timeout(Duration::from_millis(200), send).await {
            Ok(sent) => sent.unwrap(),
            Err(_stalled) => return,
        }
        far.write_all(&frame(0, CREDIT, &(CHUNK as u32 + 128).to_be_bytes())).await.unwrap();
    }
    panic!("12 MiB were accepted for a pipe that holds 4");
}

fn some_frame() -> impl Strategy<Value = (u32, u8, Vec<u8>)> {
    (0..2_u32, prop_oneof![6 => Just(STDOUT), 1 => 0..12_u8], vec(any::<u8>(), 0..40))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_call_gets_exactly_its_frames_up_to_the_first_fault(
        frames in vec(some_frame(), 0..20),
        noise in vec(any::<u8>(), 0..9),
    ) {
        let mut expected = (Vec::new(), None);
        for (call, kind, payload) in &frames {
            match (call, *kind) {
                (0, 2..=4) => expected.0.extend(payload),
                (1, 2..=CREDIT) => {}
                (0, END) => {
                    expected.1 = Some(payload.clone());
                    break;
                }
                _ => break,
            }
        }
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let (data, ending) = runtime.block_on(async {
            let (_sender, mut receiver, mut far) = unchecked().await;
            for (call, kind, payload) in &frames {
                far.write_all(&frame(*call, *kind, payload)).await.unwrap();
            }
            far.write_all(&noise).await.unwrap();
            far.shutdown().await.unwrap();
            drain(&mut receiver).await
        });
        prop_assert_eq!((data, ending.ok()), expected);
    }
}
