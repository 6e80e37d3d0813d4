//! The framed protocol between manage and the supervisor.
