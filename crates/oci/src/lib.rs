//! Images in registries, by the OCI distribution and image specifications. It needs no engine.

mod blob;
mod image;
mod login;
mod reference;
mod repository;
mod saved;
mod tree;

pub use self::blob::{Blob, Descriptor};
pub use self::image::Image;
pub use self::reference::Reference;
pub use self::repository::Repository;
pub use self::saved::read_saved;
pub use self::tree::{Node, Tree};
