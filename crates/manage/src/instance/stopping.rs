//! `stop`. Ending an instance waits for nothing; only the clean-up takes its turn, and not for long.

use std::time::Duration;

use anyhow::Result;
use model::spec::InstanceName;
use report::Step;
use tokio::time::timeout;

use crate::engine::{Engine, TIMEOUT};
use crate::lock::Lock;
use super::Instance;

const PATIENCE: Duration = Duration::from_millis(700);

pub(crate) enum Stopped {
    Now,
    Already,
    /// Its containers have ended, and another command keeps them from being removed.
    Untidy,
    /// It was a one-off, so nothing of it is left.
    Gone,
}

pub(crate) async fn stop(engine: &Engine, name: &InstanceName) -> Result<Stopped> {
    let halt = async {
        let found = Instance::containers_of(engine, name).await?;
        let _step = found.members().next().map(|_| Step::begin(format!("Stopping {name}")));
        found.halt().await.map(|()| found)
    };
    let (was_starting, halted) = tokio::try_join!(Lock::ask_to_give_way(engine, name), halt)?;
    let was_up = was_starting || halted.members().next().is_some();

    let patience = if was_starting { TIMEOUT } else { PATIENCE };
    let Ok(lock) = timeout(patience, Lock::instance(engine, name)).await else {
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
