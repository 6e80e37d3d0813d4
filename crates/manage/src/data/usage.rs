//! The disk that an instance's volumes take.

use std::time::Duration;

use bollard::query_parameters::ListVolumesOptions;
use bollard::{ClientVersion, Docker};

use crate::instance::Instance;

const PATIENCE: Duration = Duration::from_secs(3);
/// The last version that reports usage in the shape of a list of volumes.
const LAST_API: ClientVersion = ClientVersion { major_version: 1, minor_version: 51 };

/// Bytes, or `None` if the engine, which measures all its volumes for this, takes too long.
pub(crate) async fn disk_usage(instance: &Instance) -> Option<u64> {
    let docker = asking_for_usage(instance.engine.docker.clone());
    let measure = async {
        loop {
            // Engine 20.10 fails while another client measures, or a container is being removed.
            match docker.list_volumes(None::<ListVolumesOptions>).await {
                Ok(list) => return list.volumes.unwrap_or_default(),
                Err(_) => tokio::time::sleep(PATIENCE / 10).await,
            }
        }
    };
    let measured = tokio::time::timeout(PATIENCE, measure).await.ok()?;
    let own = measured.iter().filter(|it| instance.volumes.iter().any(|own| own.name == it.name));
    own.map(|volume| u64::try_from(volume.usage_data.as_ref()?.size).ok()).sum()
}

/// A client whose requests all go to `/system/df`. Bollard's own `df` reads only the answer of
/// Engine 29 and later, and the older answer has the shape that `list_volumes` reads.
fn asking_for_usage(docker: Docker) -> Docker {
    let version = docker.client_version();
    let version = if version < LAST_API { version } else { LAST_API };
    docker.with_request_modifier(move |mut request| {
        let mut uri = request.uri().clone().into_parts();
        uri.path_and_query = format!("/v{version}/system/df?type=volume").parse().ok();
        *request.uri_mut() = uri.try_into().expect("only the path was changed");
        request
    })
}
