//! `export`, `import` and `fork`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use model::spec::{InstanceName, Size};

use crate::cli::print;
use crate::{backends, data};

#[derive(Debug, Subcommand)]
pub(crate) enum DataCommand {
    /// Write an instance's data to a tar archive, pausing it meanwhile
    Export {
        /// The instance
        name: InstanceName,
        /// The archive, or - for stdout
        file: PathBuf,
    },
    /// Make a new, stopped instance from an archive
    Import {
        /// The instance
        name: InstanceName,
        /// The archive, or - for stdin
        file: PathBuf,
        /// Limit on the data that it may bring, and keep afterwards [default: 20g]
        #[arg(long, value_name = "SIZE")]
        disk: Option<Size>,
    },
    /// Make a new, stopped instance with a copy of another's data and settings
    Fork {
        /// The instance
        name: InstanceName,
        /// The name of the copy
        new: InstanceName,
    },
}

impl DataCommand {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        let backend = backends::connect().await?;
        match self {
            Self::Export { name, file } => {
                data::export(&backend, &name, &file).await?;
                print::note(format!("Exported {name}."));
            }
            Self::Import { name, file, disk } => {
                match &data::import(&backend, &name, &file, disk).await?[..] {
                    [] => print::note(format!("Imported {name}. `manage start {name}` starts it.")),
                    withheld => print::note(format!(
                        "Imported {name}, without the settings that would reach into this machine: {}.\n\
                     `manage start {name} -f sandbox.yaml` starts it with settings of your own.",
                        withheld.join(", ")
                    )),
                }
            }
            Self::Fork { name, new } => {
                data::fork(&backend, &name, &new).await?;
                print::note(format!("Copied {name} to {new}. `manage start {new}` starts it."));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
