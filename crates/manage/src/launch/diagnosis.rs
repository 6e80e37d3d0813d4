//! Guesses why an app did not come up, and what would mend it.

use std::collections::BTreeSet;
use std::path::Path;

use egress_policy::Hostname;
use model::plan::{Launch, PlannedService};
use model::spec::{MountPath, ServiceName};
use session_protocol::Status;
use wire::disk::Excess;
use wire::layout::{LAST_WORDS_MEMORY, LAST_WORDS_PROCESSES};

pub(super) struct Symptoms<'a> {
    pub(super) launch: &'a Launch,
    pub(super) service: &'a PlannedService,
    pub(super) output: &'a str,
    pub(super) out_of_memory: bool,
    /// From its supervisor, if that still runs.
    pub(super) status: Option<Status>,
    pub(super) denied: Vec<String>,
}

impl Symptoms<'_> {
    pub(super) fn hints(&self) -> Vec<String> {
        let hints = [
            self.read_only(),
            self.memory(),
            self.processes(),
            self.space(),
            self.disk(),
            self.port(),
            self.hosts(),
        ];
        hints.into_iter().flatten().collect()
    }

    fn read_only(&self) -> Option<String> {
        let folders = unwritable_folders(self.output, &self.service.working_dir)?;
        let is_file_in_root = |path: &&String| {
            let path = Path::new(path);
            path.parent() == Some(Path::new("/")) && path.extension().is_some()
        };
        if let Some(file) = folders.iter().find(is_file_in_root) {
            return Some(format!("no file in / can be written; have it put {file} in /tmp"));
        }
        let list = if folders.is_empty() {
            "/the/folder".to_owned()
        } else {
            Vec::from_iter(folders).join(", ")
        };
        let line = if self.is_single_app() {
            format!("writable: [{list}]")
        } else {
            format!("services: {{{}: {{writable: [{list}]}}}}", self.service.name)
        };
        Some(format!(
            "the image is read-only; add `{line}` to sandbox.yaml (`persist` keeps it across images)"
        ))
    }

    fn is_single_app(&self) -> bool {
        self.service.name == ServiceName::app() && self.launch.plan.services.len() == 1
    }

    fn memory(&self) -> Option<String> {
        let was_killed = self.out_of_memory
            || self.output.contains(LAST_WORDS_MEMORY)
            || self.status.as_ref().is_some_and(|status| status.oom_kills > 0);
        was_killed.then(|| {
            format!(
                "it reached the memory limit of {}; raise it with --memory",
                self.launch.plan.limits.memory
            )
        })
    }

    fn processes(&self) -> Option<String> {
        let was_refused = self.output.contains(LAST_WORDS_PROCESSES)
            || self.status.as_ref().is_some_and(|status| status.pids_limit_hits > 0);
        was_refused.then(|| {
            format!(
                "it reached the limit of {} processes; raise it with --pids",
                self.launch.plan.limits.pids
            )
        })
    }

    fn space(&self) -> Option<String> {
        let is_full = self.output.to_lowercase().contains("no space left on device");
        is_full.then(|| {
            format!(
                "/tmp holds {}; raise it with `limits: {{tmp: 1g}}`",
                self.launch.plan.limits.tmp
            )
        })
    }

    fn disk(&self) -> Option<String> {
        let limit = self.launch.plan.limits.disk;
        let excess = Excess::at_end_of(self.output).filter(|excess| excess.is_over_limit());
        excess.map(|_| format!("the disk limit is {limit}; raise it with --disk"))
    }

    fn port(&self) -> Option<String> {
        let status = self.status.as_ref().filter(|status| status.released)?;
        let awaited =
            self.launch.plan.ports.iter().find(|port| port.service == self.service.name)?;
        Some(match status.listening.iter().find(|port| **port != awaited.app) {
            Some(other) if self.is_single_app() => {
                format!("it listens on port {other}; if that is the one, set `port: {other}`")
            }
            Some(other) => format!("it listens on port {other}; see `ports` in the Compose file"),
            None => "if it only needs longer, raise --wait".to_owned(),
        })
    }

    fn hosts(&self) -> Option<String> {
        let hosts = self.denied.iter().filter_map(|name| name.parse::<Hostname>().ok());
        let flags: Vec<_> = hosts.take(5).map(|host| format!("--allow {host}")).collect();
        (!flags.is_empty()).then(|| {
            let flags = flags.join(" ");
            format!("it was refused a host; if you trust it, add it to `egress`, or start with {flags}, which replaces that list")
        })
    }
}

/// The folders that the output says could not be written, or `None` if it says no such thing.
fn unwritable_folders(output: &str, working_dir: &str) -> Option<BTreeSet<String>> {
    let is_complaint = |line: &&str| line.to_lowercase().contains("read-only file system");
    let complaints: Vec<&str> = output.lines().filter(is_complaint).collect();
    let folder = |line: &&str| {
        let mut words = line.split(|c: char| c.is_whitespace() || "'\"`‘’:,()".contains(c));
        // The program's own path comes first, if at all.
        let absolute =
            words.rfind(|word| word.starts_with('/')).filter(|word| !line.starts_with(word));
        let quoted = || line.split(['\'', '"', '‘', '’']).nth(1);
        let path = Path::new(working_dir).join(absolute.or_else(quoted)?);
        // A server that makes one folder in its /var/lib/NAME is about to make the next.
        let has_siblings = path.starts_with("/var") && path.iter().count() > 4;
        let makes_folder =
            !has_siblings && (line.contains("mkdir") || line.contains("create directory"));
        let parent = path.parent().filter(|parent| !makes_folder && *parent != Path::new("/"));
        parent.unwrap_or(&path).to_str()?.parse::<MountPath>().ok().map(|folder| folder.to_string())
    };
    (!complaints.is_empty()).then(|| complaints.iter().filter_map(folder).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folder_is_found_in_the_complaints_of_common_programs() {
        let cases = [
            ("/bin/sh: can't create /app/cache/x: Read-only file system", "/app/cache"),
            ("OSError: [Errno 30] Read-only file system: 'out/report.txt'", "/srv/out"),
            ("Error: EROFS: read-only file system, mkdir '/app/.next'", "/app/.next"),
            (
                "nginx: open() \"/var/log/nginx/error.log\" failed (30: Read-only file system)",
                "/var/log/nginx",
            ),
            ("mkdir() \"/var/lib/nginx/a\" failed (30: Read-only file system)", "/var/lib/nginx"),
            ("mkdir: cannot create directory ‘/data’: Read-only file system", "/data"),
        ];
        for (line, folder) in cases {
            assert_eq!(
                unwritable_folders(line, "/srv").unwrap(),
                BTreeSet::from([folder.to_owned()])
            );
        }
        assert_eq!(unwritable_folders("no such file /app/x", "/"), None);
    }
}
