//! What is kept open between two calls, for as long as a page goes on asking for it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub(super) struct Feeds<Key, Feed>(RefCell<HashMap<Key, (Rc<Feed>, Instant)>>);

impl<Key, Feed> Default for Feeds<Key, Feed> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<Key: Eq + Hash, Feed> Feeds<Key, Feed> {
    pub(super) fn get(&self, key: Key, open: impl FnOnce() -> Feed) -> Rc<Feed> {
        let (mut all, now) = (self.0.borrow_mut(), Instant::now());
        let (feed, used) = all.entry(key).or_insert_with(|| (Rc::new(open()), now));
        *used = now;
        feed.clone()
    }

    pub(super) fn drop_unused_since(&self, time: Instant) {
        self.0.borrow_mut().retain(|_, (_, used)| *used >= time);
    }

    pub(super) fn drop_unused_for(&self, span: Duration) {
        self.0.borrow_mut().retain(|_, (_, used)| used.elapsed() < span);
    }
}
