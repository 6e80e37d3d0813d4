//! The order in which services are released.

use anyhow::{Result, bail, ensure};

use super::PlannedService;
use crate::spec::{Condition, ServiceName};

pub(super) fn by_dependency(mut waiting: Vec<PlannedService>) -> Result<Vec<PlannedService>> {
    let mut ordered: Vec<PlannedService> = Vec::new();
    while !waiting.is_empty() {
        let placed = |name: &ServiceName| ordered.iter().find(|service| service.name == *name);
        let is_ready =
            |service: &PlannedService| service.depends_on.keys().all(|name| placed(name).is_some());
        let Some(next) = waiting.iter().position(is_ready) else {
            let names: Vec<_> = waiting.iter().map(|service| service.name.as_str()).collect();
            bail!(
                "`depends_on` forms a circle or names a missing service, among {}",
                names.join(", ")
            );
        };
        let service = waiting.remove(next);
        for (name, condition) in &service.depends_on {
            let has_check = placed(name).is_some_and(|other| other.healthcheck.is_some());
            ensure!(
                *condition != Condition::Healthy || has_check,
                "{} waits for {name} to be healthy, but {name} has no health check",
                service.name
            );
        }
        ordered.push(service);
    }
    Ok(ordered)
}
