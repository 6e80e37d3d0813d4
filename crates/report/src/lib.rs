//! How a library tells its caller what happens: [events](events) while it works, and
//! [errors](error) with hints when it fails. Nothing here prints.

pub mod error;
pub mod events;
pub mod text;

pub use self::error::Hint;
pub use self::events::Step;
