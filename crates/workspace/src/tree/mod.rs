//! The files of either side: their listings, the baseline, and safe access to the host's folder.

pub(crate) mod baseline;
pub(crate) mod buffer;
pub(crate) mod folder;
pub(crate) mod listing;
pub(crate) mod pending_file;
pub(crate) mod selection;
pub(crate) mod times;
