//! Looking after the host, and not any one instance.

pub(crate) mod doctor;
pub(crate) mod gc;
