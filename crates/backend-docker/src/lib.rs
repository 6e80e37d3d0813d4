//! The back end for one Docker engine. Only this crate knows its API and Compose's command line.
//!
//! [`Engine`] implements each part of [`backend::Backend`] in the module of that name. Every
//! container that it makes is described in `containers`.

mod channels;
mod containers;
mod engine;
mod image;
mod inspect;
mod instances;
mod labels;
mod launch;
mod listing;
mod own_images;
mod placement;
mod platform;
mod runtime;
mod volumes;

pub use self::engine::{Engine, client_version, compose_version, read_compose};
pub use self::image::LocalBuilder;
