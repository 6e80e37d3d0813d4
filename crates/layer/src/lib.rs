//! Our layer on an app's image: the supervisor, a name for the app's user, and its folders under its
//! ownership. What goes into it is decided here, and each back end reads images and stores it its own way.

mod accounts;
mod assembly;
mod defaults;
mod hand_over;
mod own_folders;
mod reader;
mod settings;
mod users;

pub use self::assembly::{add_supervisor, assemble};
pub use self::defaults::defaults;
pub use self::reader::{ImageFiles, PathKind, SurveyRequest};
pub use self::settings::LayerSettings;
pub use self::users::{settle, tell_of_left_out};
