//! Progress and warnings. Libraries emit them, and the program chooses what becomes of them.

use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// Its text may span lines and hold untrusted parts.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    Note(String),
    Warning(String),
    Began { step: u64, what: String, counts_bytes: bool },
    Advanced { step: u64, bytes: u64 },
    Ended { step: u64 },
}

static LISTENER: OnceLock<Box<dyn Fn(Event) + Send + Sync>> = OnceLock::new();

thread_local! {
    static RECORDED: RefCell<Option<Vec<Event>>> = const { RefCell::new(None) };
}

/// Hands every event of this process to `listener`. Only the first call counts, and without one
/// events go nowhere.
pub fn listen(listener: impl Fn(Event) + Send + Sync + 'static) {
    LISTENER.get_or_init(|| Box::new(listener));
}

/// Runs `work`, and takes the events of this thread meanwhile away from the listener.
pub async fn record<T>(work: impl Future<Output = T>) -> (T, Vec<Event>) {
    let outer = RECORDED.replace(Some(Vec::new()));
    (work.await, RECORDED.replace(outer).unwrap_or_default())
}

pub fn note(text: impl Into<String>) {
    emit(Event::Note(text.into()));
}

pub fn warn(text: impl Into<String>) {
    emit(Event::Warning(text.into()));
}

/// Something that takes a while. It ends when this is dropped.
pub struct Step(u64);

impl Step {
    pub fn begin(what: impl Into<String>) -> Self {
        Self::new(what.into(), false)
    }

    /// A step that counts bytes with [`Step::advance`].
    pub fn transfer(what: impl Into<String>) -> Self {
        Self::new(what.into(), true)
    }

    pub fn advance(&self, bytes: u64) {
        emit(Event::Advanced { step: self.0, bytes });
    }

    fn new(what: String, counts_bytes: bool) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let step = NEXT.fetch_add(1, Ordering::Relaxed);
        emit(Event::Began { step, what, counts_bytes });
        Self(step)
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        emit(Event::Ended { step: self.0 });
    }
}

fn emit(event: Event) {
    if RECORDED.with_borrow(Option::is_some) {
        RECORDED.with_borrow_mut(|recorded| recorded.get_or_insert_default().push(event));
    } else if let Some(listener) = LISTENER.get() {
        listener(event);
    }
}
