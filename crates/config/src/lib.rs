//! What users write, turned into a spec: flags, variables, `.env`, `sandbox.yaml` and Compose files.
//!
//! [`settings`] merges them all, and is the place to begin.

mod dotenv;
mod environment;
pub mod hosts;
pub mod interpolate;
pub mod logins;
mod parse;
pub mod preset;
pub mod settings;
pub mod stack;
pub mod text_file;
pub mod trust;
mod variables;

pub use self::environment::Environment;
pub use self::parse::CommandLine;
pub use self::variables::Variables;
