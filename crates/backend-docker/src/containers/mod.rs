//! The description of every container that Paddock makes on Docker. Each starts from the hardened
//! base in `compose/base.yaml`: an instance's own in `project`, and all others in [`helpers`].

mod create_body;
pub(crate) mod helpers;
mod project;
mod runtime;
mod service;
mod template;

pub(crate) use self::project::ComposeProject;
pub(crate) use self::service::{ContainerSpec, Mount};
