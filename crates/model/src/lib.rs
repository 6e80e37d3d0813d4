//! What an instance is, as data and pure functions: the [spec] that the user asks for, the [plan]
//! of its parts, and the [record] that is stored of both. Nothing here does I/O or knows a back end.

pub mod audit;
mod owner;
pub mod plan;
pub mod record;
pub mod spec;
pub mod versioned;

pub use self::owner::Owner;
