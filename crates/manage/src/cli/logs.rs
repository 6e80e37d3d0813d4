//! `logs`.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use backend::LogQuery;
use futures_util::TryStreamExt;
use model::spec::ServiceName;
use report::text;

use crate::cli::print;
use crate::instance::Instance;

pub(super) async fn show(
    instance: &Instance,
    service: Option<&ServiceName>,
    follow: bool,
) -> Result<()> {
    ensure!(
        !instance.is_one_off(),
        "a sandbox of `run`, `mcp` or Python keeps no log: its output goes to its caller"
    );
    if instance.apps().next().is_none() {
        return show_saved(instance, service).await;
    }
    let apps: Vec<_> = match service {
        None if instance.apps().count() > 1 => instance.apps().collect(),
        _ => vec![instance.app(service)?],
    };
    let query = LogQuery { follow, ..LogQuery::default() };
    let streams = apps.iter().map(|app| {
        let prefix = prefix(&app.service, apps.len());
        let lines = instance.backend.logs(app, query);
        Box::pin(lines.map_ok(move |line| [prefix.as_bytes(), line.as_ref()].concat()))
    });
    let mut lines = futures_util::stream::select_all(streams);
    while let Some(line) = lines.try_next().await? {
        write(&line)?;
    }
    Ok(())
}

/// What was saved when the containers were last removed.
pub(super) async fn show_saved(instance: &Instance, service: Option<&ServiceName>) -> Result<()> {
    let record = instance.record().await?;
    let services = match service {
        Some(_) => vec![instance.recorded_service(&record, service)?],
        None => record.layouts.into_keys().collect(),
    };
    for service in services.iter().map(ServiceName::as_str) {
        let (prefix, log) = (prefix(service, services.len()), instance.saved_log(service).await?);
        let lines = log.split_inclusive(|byte| *byte == b'\n');
        let mut text =
            lines.flat_map(|line| [prefix.as_bytes(), line]).collect::<Vec<_>>().concat();
        if services.len() > 1 && text.last().is_some_and(|last| *last != b'\n') {
            text.push(b'\n');
        }
        write(&text)?;
    }
    Ok(())
}

fn prefix(service: &str, among: usize) -> String {
    if among > 1 { format!("{service} | ") } else { String::new() }
}

fn write(text: &[u8]) -> Result<()> {
    if !std::io::stdout().is_terminal() {
        return print::bytes(text);
    }
    print::bytes(
        text::printable_lines(&text::without_colours(&String::from_utf8_lossy(text))).as_bytes(),
    )
}
