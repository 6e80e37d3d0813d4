//! Asks about each host that waits, in `egress --follow`, where the app prints nothing.
//!
//! A question stays on the screen until the operator answers it, here or elsewhere. Nothing that
//! the app does can withdraw it, replace it or scroll it away.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use backend::ControlChannel;
use egress_policy::{HostChanges, Hostname};
use tokio::sync::Mutex;
use tokio::time::sleep;
use wire::egress::{ControlRequest, Description};

use super::change::{change, save};
use super::keyboard::{self, Guard, Heard, Keyboard, TICK};
use crate::cli::print;
use crate::instance::{HostAction, Instance};

const LOOK_TICKS: u32 = 5;
const LOOK: Duration = TICK.saturating_mul(LOOK_TICKS);

pub(super) struct Prompt<'a> {
    instance: &'a Instance,
    control: ControlChannel,
    ignored: BTreeSet<Hostname>,
}

enum Choice {
    Allow,
    Save,
    Refuse,
    Ignore,
    /// It was answered elsewhere, or the instance has ended.
    Moot,
}

impl<'a> Prompt<'a> {
    /// `None` where nobody could answer, or the instance does not ask.
    pub(super) async fn open(instance: &'a Instance) -> Option<Self> {
        if !print::has_a_reader() {
            return None;
        }
        let control = instance.control().await.ok()?;
        let mut prompt = Self { instance, control, ignored: BTreeSet::new() };
        // One that is still starting has not been told yet.
        let described = prompt.describe().await?;
        (described.asks || !described.provisioned).then_some(prompt)
    }

    /// Until the instance ends. It holds `screen` while it asks.
    pub(super) async fn run(mut self, screen: &Mutex<()>) -> Result<()> {
        while let Some(described) = self.describe().await {
            let mut waiting = described.waiting.iter().filter_map(|it| it.host.parse().ok());
            match waiting.find(|host| !self.ignored.contains(host)) {
                Some(host) if keyboard::is_ours() => {
                    let _screen = screen.lock().await;
                    self.settle(host).await?;
                }
                _ => sleep(LOOK).await,
            }
        }
        Ok(())
    }

    async fn settle(&mut self, host: Hostname) -> Result<()> {
        let choice = self.ask(&host).await?;
        let named = BTreeSet::from([host]);
        match choice {
            Choice::Allow => change(self.instance, &named, HostAction::Allow).await?,
            Choice::Refuse => change(self.instance, &named, HostAction::Revoke).await?,
            Choice::Save => match save(self.instance, &named).await {
                Ok(()) => change(self.instance, &named, HostAction::Allow).await?,
                Err(error) => print::warn(format!("{error:#}")),
            },
            Choice::Ignore => self.ignored.extend(named),
            Choice::Moot => {}
        }
        Ok(())
    }

    async fn ask(&mut self, host: &Hostname) -> Result<Choice> {
        let (keyboard, mut guard, mut ticks) = (Keyboard::take()?, Guard::default(), 0);
        print::verbatim(&format!("\n{} asks for {host}\n", self.instance.name));
        let (choice, echo) = loop {
            sleep(TICK).await;
            match guard.hear(&keyboard.typed()?) {
                Heard::Stillness => {
                    print::verbatim("\rAllow it? [y]es, yes and [s]ave, [n]o, [i]gnore: ")
                }
                Heard::Key(b'y') => break (Choice::Allow, "yes"),
                Heard::Key(b's') => break (Choice::Save, "save"),
                Heard::Key(b'n') => break (Choice::Refuse, "no"),
                Heard::Key(b'i') => break (Choice::Ignore, "ignored"),
                Heard::Key(_) | Heard::Nothing => {}
            }
            ticks = (ticks + 1) % LOOK_TICKS;
            if ticks == 0 {
                match self.describe().await {
                    None => break (Choice::Moot, "it has ended"),
                    Some(now) if is_answered(host, &now) => {
                        break (Choice::Moot, "answered elsewhere");
                    }
                    Some(_) => {}
                }
            }
        };
        print::verbatim(&format!("{echo}\n"));
        Ok(choice)
    }

    async fn describe(&mut self) -> Option<Description> {
        self.control.ask(&ControlRequest::Describe).await.ok()
    }
}

fn is_answered(host: &Hostname, now: &Description) -> bool {
    let changes = now.host_changes.as_ref().and_then(|text| text.parse::<HostChanges>().ok());
    now.hosts.iter().any(|listed| listed == host.as_str())
        || changes.is_some_and(|changes| changes.revoked().any(|revoked| revoked == host))
}
