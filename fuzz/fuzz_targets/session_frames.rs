//! A call ends whatever the supervisor sends, and never yields more than was sent.
#![no_main]

use session_protocol::{CallEvent, Client, Request};
use tokio::io::{AsyncWriteExt, duplex, split};

libfuzzer_sys::fuzz_target!(|frames: &[u8]| {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let (near, mut far) = duplex(frames.len() + 1024);
        far.write_all(b"paddock-session 1\n").await.unwrap();
        let (reader, writer) = split(near);
        let client = Client::connect(reader, writer).await.unwrap();
        let (_sender, mut receiver) = client.call(&Request::Status).unwrap();
        far.write_all(frames).await.unwrap();
        far.shutdown().await.unwrap();

        let mut received = 0;
        while let Ok(CallEvent::Data(_, data)) = receiver.next().await {
            received += data.len();
        }
        assert!(received <= frames.len());
    });
});
