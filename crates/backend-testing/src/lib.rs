//! For tests alone: a back end that lives in memory, and the [suite] that every back end passes.
//!
//! The suite keeps the [`Fake`] honest, so a lifecycle rule that holds on it holds on the others.

mod fake;
pub mod suite;

pub use self::fake::{Fake, Mishap};
