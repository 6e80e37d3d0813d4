//! `stop` and `rm`. Ending an instance waits for nothing; only the clean-up takes its turn, and not for long.

use std::time::Duration;

use anyhow::Result;
use backend::SharedBackend;
use model::spec::InstanceName;
use report::Step;
use tokio::time::timeout;

use super::Instance;

const PATIENCE: Duration = Duration::from_millis(700);
/// For a `start` that has been asked to give way.
const START_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) enum Stopped {
    Now,
    Already,
    /// Its containers have ended, and another command keeps them from being removed.
    Untidy,
    /// It was a one-off, so nothing of it is left.
    Gone,
}

impl Stopped {
    pub(crate) fn words(self, name: &InstanceName) -> String {
        let keeps = format!("Its data stays until `manage rm {name}`.");
        match self {
            Self::Now => format!("{name} is stopped. {keeps}"),
            Self::Already => format!("{name} was already stopped. {keeps}"),
            Self::Untidy => format!(
                "{name} is stopped. Another command is at work on it, so its ended containers stay until the next `stop`, `start` or `gc`."
            ),
            Self::Gone => format!("{name} is stopped, and removed"),
        }
    }
}

pub(crate) async fn stop(backend: &SharedBackend, name: &InstanceName) -> Result<Stopped> {
    let halt = async {
        let found = Instance::containers_of(backend, name).await?;
        let _step = found.members().next().map(|_| Step::begin(format!("Stopping {name}")));
        backend.halt(&found).await.map(|()| found)
    };
    let subject = name.project();
    let (was_starting, halted) = tokio::try_join!(backend.ask_to_give_way(&subject), halt)?;
    let was_up = was_starting || halted.members().next().is_some();

    let patience = if was_starting { START_PATIENCE } else { PATIENCE };
    let Ok(lock) = timeout(patience, super::take_turn(backend, name)).await else {
        return Ok(if was_up { Stopped::Untidy } else { Stopped::Already });
    };
    let _lock = lock?;
    let Ok(instance) = timeout(PATIENCE, halted.refresh()).await else {
        // The volumes that last for one run only are left to the next command.
        halted.without_volumes().await?.stop().await?;
        return Ok(if was_up { Stopped::Now } else { Stopped::Already });
    };
    let instance = instance?.less_a_killed_import().await?;
    if instance.is_one_off() || (halted.is_one_off() && !instance.exists()) {
        return instance.remove().await.map(|()| Stopped::Gone);
    }
    // Even with nothing else to show for the name, a killed start may have left networks.
    instance.stop().await?;
    if was_up { Ok(Stopped::Now) } else { instance.existing().map(|_| Stopped::Already) }
}

/// Stops the instance, and deletes its data and the images that were built for it.
pub(crate) async fn delete(backend: &SharedBackend, name: &InstanceName) -> Result<()> {
    remove_what_there_is(backend, name).await?.existing().map(drop)
}

/// The same for one that may not exist.
pub(crate) async fn discard(backend: &SharedBackend, name: &InstanceName) -> Result<()> {
    remove_what_there_is(backend, name).await.map(drop)
}

async fn remove_what_there_is(backend: &SharedBackend, name: &InstanceName) -> Result<Instance> {
    let (instance, _lock) = Instance::lock_any(backend, name).await?;
    instance.remove().await?;
    backend.forget_images(name).await?;
    Ok(instance)
}

impl Instance {
    /// Leaves only the data and the state volume. The caller holds the lock.
    pub(crate) async fn stop(&self) -> Result<()> {
        self.backend.halt(self).await?;
        self.keep_disk_endings().await;
        self.save_logs().await;
        self.backend.tidy(self).await
    }
}
