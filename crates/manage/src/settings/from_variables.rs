//! What the `SANDBOX_*` variables change in a spec.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Result, anyhow};

use super::variables::Found;
use super::{DEFAULT, PortNumber, Request, Settings};
use crate::spec::{Seen, Spec};
use crate::ui;

pub(super) const IMAGE: &str = "SANDBOX_IMAGE";
const TTL: &str = "SANDBOX_TTL";
const PORT: &str = "SANDBOX_PORT";
pub(super) const HOSTS: &str = "SANDBOX_EGRESS_HOSTS";
const VARIABLES: [&str; 4] = [IMAGE, TTL, PORT, HOSTS];

impl Settings {
    pub(super) fn apply_variables(&mut self, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
        for name in VARIABLES.into_iter().filter(|name| is_wanted(name)) {
            if let Some(said) = self.apply_variable(name)? {
                let env_file = self.variables.file_of(name).map(Path::to_owned);
                self.spec.variables_seen.insert(name.to_owned(), Seen { said, env_file });
            }
        }
        Ok(())
    }

    /// A setting whose line has left the instance's own `.env` becomes what `now` says.
    pub(super) fn take_back_removed(&mut self, now: &Spec) {
        let file = self.variables.file();
        let removed = self.spec.variables_seen.extract_if(.., |name, seen| {
            file.is_some() && seen.env_file.as_deref() == file && self.variables.get(name).is_none()
        });
        for (name, _) in Vec::from_iter(removed) {
            match name.as_str() {
                HOSTS => self.set("egress", DEFAULT).egress.clone_from(&now.egress),
                TTL => self.set("ttl", DEFAULT).ttl = now.ttl,
                PORT => self.set("port", DEFAULT).host_port = now.host_port,
                // The demo must not take the place of an app.
                _ => {}
            }
            self.spec.sources.clone_from(&now.sources);
        }
    }

    pub(super) fn warn_of_unknown_variables(&self) {
        let used = || self.spec.pass_env.iter().chain(self.spec.outside_keys());
        for name in self.variables.names_in_file().filter(|name| name.starts_with("SANDBOX_")) {
            if !VARIABLES.contains(&name) && used().all(|other| other.as_str() != name) {
                ui::warn(format!("{name} in .env is none of {}", VARIABLES.join(", ")));
            }
        }
    }

    /// A flag has replaced what an absent variable once said, so to set it again is a change.
    pub(super) fn forget_overruled(&mut self, request: &Request) {
        let flagged = [
            (TTL, request.ttl.is_some()),
            (PORT, request.port.is_some()),
            (HOSTS, !request.flags.allow.is_empty()),
        ];
        for (name, is_flagged) in flagged {
            if is_flagged && self.variables.get(name).is_none() {
                self.spec.variables_seen.remove(name);
            }
        }
    }

    /// Returns what it says, if anything.
    fn apply_variable(&mut self, name: &str) -> Result<Option<String>> {
        let Some(Found { value, origin }) = self.variables.get(name) else { return Ok(None) };
        let text = value.expose();
        match name {
            // Unlike the others, it means something when empty: that everything is denied.
            HOSTS => {
                let entry =
                    if text.is_empty() { Default::default() } else { parse(name, text, &origin)? };
                let env_file = self.variables.file_of(name);
                let folder = env_file.and_then(Path::parent).unwrap_or(Path::new("")).to_owned();
                self.set_hosts(&[entry], &folder, &origin)?;
                // A list in a file may have changed under the same name.
                return Ok(Some(serde_json::to_string(&self.spec.egress)?));
            }
            _ if text.is_empty() => return Ok(None),
            IMAGE => self.set_image(parse(name, text, &origin)?, &origin)?,
            TTL => self.set("ttl", &origin).ttl = parse(name, text, &origin)?,
            _ => {
                let PortNumber(port) = parse(name, text, &origin)?;
                self.set("port", &origin).host_port = Some(port);
            }
        }
        Ok(Some(text.to_owned()))
    }
}

fn parse<T: FromStr<Err: Display>>(name: &str, text: &str, origin: &str) -> Result<T> {
    text.parse().map_err(|error| anyhow!("{origin}: {name}: {error}"))
}
