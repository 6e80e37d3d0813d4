//! The pure decisions of the egress proxy.
