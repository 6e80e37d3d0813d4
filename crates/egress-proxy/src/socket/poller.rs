//! An epoll set of our own, inside the runtime's.
//!
//! tokio's registration takes 400 bytes of heap, and cannot stop listening for input. So it would
//! wake the process for every packet of a sender whose receiver has no room.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinHandle;

use crate::lock;

const EVENTS_AT_ONCE: usize = 256;

thread_local! {
    static CURRENT: RefCell<Option<(Arc<Poller>, JoinHandle<()>)>> = const { RefCell::new(None) };
}

/// Its sockets must be used on its own thread, so that no event is collected between a call that
/// finds one unready and [`Poller::exhausted`].
pub struct Poller {
    epoll: AsyncFd<OwnedFd>,
    /// By descriptor.
    entries: Mutex<Vec<Entry>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Read,
    Write,
}

#[derive(Default)]
struct Entry {
    /// Tells a socket's events from those of an earlier one with the same descriptor.
    generation: u32,
    is_registered: bool,
    /// All the kinds of event that it has had.
    seen: Option<EventFlags>,
    /// These are by [`Way`].
    flags: [Flags; 2],
    wakers: [Option<Waker>; 2],
}

#[derive(Default, Clone, Copy)]
struct Flags {
    /// A new socket counts as ready, and is registered only once it has to be waited for.
    is_exhausted: bool,
    /// No call will block again, and no further event will say so.
    is_closed: bool,
    is_watched: bool,
}

impl Poller {
    /// That of this thread's runtime.
    pub fn current() -> io::Result<Arc<Self>> {
        CURRENT.with_borrow_mut(|current| {
            if let Some((poller, _)) = current.as_ref().filter(|(_, task)| !task.is_finished()) {
                return Ok(Arc::clone(poller));
            }
            debug_assert_eq!(Handle::current().runtime_flavor(), RuntimeFlavor::CurrentThread);
            let epoll = epoll::create(CreateFlags::CLOEXEC)?;
            #[expect(deprecated, reason = "sound for an `OwnedFd`, and its successor is `unsafe`")]
            let epoll = AsyncFd::with_interest(epoll, Interest::READABLE)?;
            let poller = Arc::new(Self { epoll, entries: Mutex::default() });
            *current = Some((Arc::clone(&poller), tokio::spawn(Arc::clone(&poller).run())));
            Ok(poller)
        })
    }

    pub fn poll_ready(
        &self,
        socket: BorrowedFd<'_>,
        way: Way,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        self.with_entry(socket, |entry| {
            let flags = entry.flags[way as usize];
            if !flags.is_exhausted || flags.is_closed {
                return Poll::Ready(Ok(()));
            }
            if !flags.is_watched {
                let mut watched = entry.flags.map(|flags| flags.is_watched);
                watched[way as usize] = true;
                self.watch(socket, entry, watched)?;
            }
            entry.wakers[way as usize] = Some(context.waker().clone());
            Poll::Pending
        })
    }

    /// The socket counts as not ready until the kernel says otherwise.
    pub fn exhausted(&self, socket: BorrowedFd<'_>, way: Way) {
        self.with_entry(socket, |entry| entry.flags[way as usize].is_exhausted = true);
    }

    /// For a socket that is connecting, and so is ready in neither way.
    pub fn await_both(&self, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.with_entry(socket, |entry| {
            entry.flags.iter_mut().for_each(|flags| flags.is_exhausted = true);
            self.watch(socket, entry, [true, true])
        })
    }

    pub fn may_have_failed(&self, socket: BorrowedFd<'_>) -> bool {
        self.has_seen(socket, EventFlags::ERR | EventFlags::HUP)
    }

    pub fn has_had_urgent_data(&self, socket: BorrowedFd<'_>) -> bool {
        self.has_seen(socket, EventFlags::PRI)
    }

    /// Input raises no event until it is waited for again.
    pub fn ignore_input(&self, socket: BorrowedFd<'_>) {
        self.with_entry(socket, |entry| {
            if let [true, output] = entry.flags.map(|flags| flags.is_watched) {
                // Otherwise the events merely go on.
                self.watch(socket, entry, [false, output]).ok();
            }
        });
    }

    /// Before it is closed, which takes it out of the set.
    pub fn forget(&self, socket: BorrowedFd<'_>) {
        self.with_entry(socket, |entry| {
            *entry = Entry { generation: entry.generation.wrapping_add(1), ..Entry::default() };
        });
    }

    fn has_seen(&self, socket: BorrowedFd<'_>, kinds: EventFlags) -> bool {
        self.with_entry(socket, |entry| entry.seen.is_some_and(|seen| seen.intersects(kinds)))
    }

    fn with_entry<T>(&self, socket: BorrowedFd<'_>, action: impl FnOnce(&mut Entry) -> T) -> T {
        let (mut entries, index) = (lock(&self.entries), socket.as_raw_fd() as usize);
        if entries.len() <= index {
            entries.resize_with(index + 1, Entry::default);
        }
        action(&mut entries[index])
    }

    /// The kernel raises an event for whatever is watched and is ready already.
    fn watch(
        &self,
        socket: BorrowedFd<'_>,
        entry: &mut Entry,
        [input, output]: [bool; 2],
    ) -> io::Result<()> {
        let mut wanted = EventFlags::ET | EventFlags::RDHUP;
        wanted.set(EventFlags::IN | EventFlags::PRI, input);
        wanted.set(EventFlags::OUT, output);
        let token =
            EventData::new_u64(u64::from(entry.generation) << 32 | socket.as_raw_fd() as u64);
        if entry.is_registered {
            epoll::modify(&self.epoll, socket, token, wanted)?;
        } else {
            epoll::add(&self.epoll, socket, token, wanted)?;
        }
        entry.is_registered = true;
        (entry.flags[0].is_watched, entry.flags[1].is_watched) = (input, output);
        Ok(())
    }

    async fn run(self: Arc<Self>) {
        while let Ok(mut readiness) = self.epoll.readable().await {
            while self.dispatch() {
                let_others_run().await;
            }
            readiness.clear_ready();
        }
    }

    /// Returns whether there may be more events.
    fn dispatch(&self) -> bool {
        let mut events = [MaybeUninit::<Event>::uninit(); EVENTS_AT_ONCE];
        let events = match epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())) {
            Ok((events, _)) => events,
            Err(error) => return error == rustix::io::Errno::INTR,
        };
        let mut entries = lock(&self.entries);
        for &Event { flags, data, .. } in &*events {
            let entry = &mut entries[data.u64() as u32 as usize];
            if u64::from(entry.generation) == data.u64() >> 32 {
                entry.seen = Some(entry.seen.map_or(flags, |seen| seen | flags));
                entry.note(Way::Read, flags, EventFlags::IN, EventFlags::HUP | EventFlags::RDHUP);
                entry.note(Way::Write, flags, EventFlags::OUT, EventFlags::HUP);
            }
        }
        !events.is_empty()
    }
}

impl Entry {
    fn note(&mut self, way: Way, event: EventFlags, ready: EventFlags, closed: EventFlags) {
        if event.intersects(ready | closed | EventFlags::ERR) {
            let flags = &mut self.flags[way as usize];
            flags.is_exhausted = false;
            flags.is_closed |= event.intersects(closed);
            if let Some(waker) = self.wakers[way as usize].take() {
                waker.wake();
            }
        }
    }
}

/// Unlike `yield_now`, this takes no system call.
fn let_others_run() -> impl Future<Output = ()> {
    let mut has_yielded = false;
    poll_fn(move |context| {
        if mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}
