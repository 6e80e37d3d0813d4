//! What lies between PID 1 and a command or a job.

pub mod output;
pub mod stdio;
