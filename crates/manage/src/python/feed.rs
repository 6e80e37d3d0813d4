//! Output on its way to the program, which asks for each batch.
//!
//! A reader that is slow holds the writer up, and loses nothing. With no reader the oldest output
//! is dropped instead, so that a server whose log nobody reads does not come to a halt.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use session_protocol::{Sender, Stream};
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::tools::Tap;

const ROOM: usize = 1 << 20;
/// For all that a process has in its pipes and its session when it is killed.
const LAST_ROOM: usize = 8 << 20;
/// What a piece takes beside its bytes, which bounds the number of tiny ones.
const SURCHARGE: usize = 64;
/// How long a writer that has no room waits for a reader to come.
const PATIENCE: Duration = Duration::from_millis(if cfg!(test) { 100 } else { 2000 });

#[derive(Default)]
pub(super) struct Feed {
    queue: RefCell<Queue>,
    changed: Notify,
    /// Of a process that has started.
    pub(super) input: OnceCell<Sender>,
    /// Writes take turns, so that they do not mix. It says whether the input has been ended.
    pub(super) is_input_ended: Mutex<bool>,
}

#[derive(Default)]
struct Queue {
    pieces: VecDeque<(Stream, Bytes)>,
    taken_room: usize,
    /// The bytes dropped since the last batch.
    skipped: u64,
    has_reader: bool,
    /// Whoever killed the writer waits for its end, and may be the reader.
    is_winding_up: bool,
    is_abandoned: bool,
    has_ended: bool,
}

/// With no pieces, it is the end.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) skipped: u64,
    pub(super) pieces: Vec<(Stream, Vec<u8>)>,
}

impl Feed {
    pub(super) fn with_reader() -> Self {
        Self { queue: Queue { has_reader: true, ..Queue::default() }.into(), ..Self::default() }
    }

    /// Runs `work`, and queues what it writes to the tap.
    pub(super) async fn carry<T>(
        &self,
        cancel: &CancellationToken,
        work: impl AsyncFnOnce(&Tap) -> T,
    ) -> T {
        let (tap, mut written) = mpsc::channel(1);
        let queue = async {
            while let Some((stream, data)) = written.recv().await {
                cancel.run_until_cancelled(self.wait_for_room()).await;
                self.change(|queue| queue.add(stream, data));
            }
        };
        // The last piece too is taken, since the tap goes with the work.
        let outcome = tokio::join!(async move { work(&tap).await }, queue).0;
        self.change(|queue| queue.has_ended = true);
        outcome
    }

    /// Waits for some output, and takes all that there is. The caller is a reader from now on.
    pub(super) async fn next(&self) -> Batch {
        self.change(|queue| queue.has_reader = true);
        self.until(|queue| !queue.pieces.is_empty() || queue.has_ended || queue.is_abandoned).await;
        self.change(Queue::take)
    }

    pub(super) fn leave(&self) {
        self.change(|queue| queue.has_reader = false);
    }

    pub(super) fn wind_up(&self) {
        self.change(|queue| queue.is_winding_up = true);
    }

    /// Nobody will ever read it.
    pub(super) fn abandon(&self) {
        self.change(|queue| *queue = Queue { is_abandoned: true, ..Queue::default() });
    }

    async fn wait_for_room(&self) {
        let may_write =
            |queue: &Queue| queue.taken_room < ROOM || queue.is_winding_up || queue.skipped > 0;
        loop {
            self.until(|queue| may_write(queue) || !queue.has_reader).await;
            tokio::select! {
                biased;
                () = self.until(|queue| may_write(queue) || queue.has_reader) => {}
                () = sleep(PATIENCE) => return,
            }
            if may_write(&self.queue.borrow()) {
                return;
            }
        }
    }

    async fn until(&self, holds: impl Fn(&Queue) -> bool) {
        while !holds(&self.queue.borrow()) {
            self.changed.notified().await;
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        self.changed.notify_waiters();
        change(&mut self.queue.borrow_mut())
    }
}

impl Queue {
    fn add(&mut self, stream: Stream, data: Bytes) {
        let room = if self.is_winding_up { LAST_ROOM } else { ROOM };
        while self.taken_room >= room
            && let Some((_, oldest)) = self.pieces.pop_front()
        {
            self.taken_room -= oldest.len() + SURCHARGE;
            self.skipped += oldest.len() as u64;
        }
        if !self.is_abandoned && !data.is_empty() {
            self.taken_room += data.len() + SURCHARGE;
            self.pieces.push_back((stream, data));
        }
    }

    fn take(&mut self) -> Batch {
        let mut batch = Batch { skipped: std::mem::take(&mut self.skipped), ..Batch::default() };
        self.taken_room = 0;
        for (stream, data) in self.pieces.drain(..) {
            match batch.pieces.last_mut().filter(|(last, _)| *last == stream) {
                Some((_, joined)) => joined.extend_from_slice(&data),
                None => batch.pieces.push((stream, data.into())),
            }
        }
        batch
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const PIECES: usize = 200;
    const PIECE: usize = 50_000;

    async fn write(feed: &Feed, written: &Cell<usize>) {
        let work = async |tap: &Tap| {
            for number in 0..PIECES {
                tap.send((Stream::Stdout, vec![number as u8; PIECE].into())).await.unwrap();
                written.set(written.get() + PIECE);
            }
        };
        feed.carry(&CancellationToken::new(), work).await
    }

    /// What was skipped, and what was read.
    async fn read_all(feed: &Feed) -> (usize, Vec<u8>) {
        let (mut skipped, mut all) = (0, Vec::new());
        loop {
            let batch = feed.next().await;
            if batch.pieces.is_empty() {
                return (skipped, all);
            }
            skipped += batch.skipped as usize;
            all.extend(batch.pieces.into_iter().flat_map(|(_, data)| data));
        }
    }

    fn everything() -> Vec<u8> {
        (0..PIECES).flat_map(|number| [number as u8; PIECE]).collect()
    }

    #[tokio::test]
    async fn a_reader_holds_the_writer_up_for_any_time_and_loses_nothing() {
        for (feed, was_there) in [(Feed::with_reader(), true), (Feed::default(), false)] {
            let written = Cell::new(0);
            let read = async {
                feed.until(|queue| queue.taken_room >= ROOM).await;
                if was_there {
                    sleep(PATIENCE * 3).await;
                }
                assert!(written.get() < 2 * ROOM);
                read_all(&feed).await
            };
            assert!(tokio::join!(write(&feed, &written), read).1 == (0, everything()));
        }
    }

    #[tokio::test]
    async fn with_no_reader_the_writer_goes_on_and_what_was_dropped_is_counted() {
        let ways: [fn(&Feed); 2] = [Feed::leave, Feed::wind_up];
        for let_go in ways {
            let (feed, written) = (Feed::with_reader(), Cell::new(0));
            let go = async {
                feed.until(|queue| queue.taken_room >= ROOM).await;
                let_go(&feed);
            };
            tokio::join!(write(&feed, &written), go);
            let (skipped, rest) = read_all(&feed).await;
            assert!(skipped > 0 && rest == everything()[skipped..]);
        }
    }
}
