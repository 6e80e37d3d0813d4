//! What `manage` and the programs in an instance's containers agree on.

pub mod audit;
pub mod deadline;
pub mod disk;
pub mod egress;
pub mod gvisor;
pub mod layout;
pub mod lending;
pub mod pod;
pub mod proc_table;
mod secret;
pub mod survey;

pub use secret::Secret;
