//! Whatever both sides do, and wherever a transfer breaks off, no only copy is destroyed.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use session_protocol::{Failure, FailureKind};
use walkdir::WalkDir;

use super::{Pair, perform, stand_in};
use crate::tree::selection::Selection;

#[derive(Debug, Clone)]
enum Event {
    Edit {
        on_host: bool,
        script: String,
    },
    Send(Option<Kill>),
    Pull(Option<Kill>),
    /// What `run` and `mcp` do after a command.
    ApplyBack,
    Undo,
}

#[derive(Debug, Clone, Copy)]
enum Kill {
    /// The sandbox dies after so many bytes of an archive.
    Sandbox(u64),
    /// `manage` dies before it has stored the baseline.
    Manage,
}

fn event() -> impl Strategy<Value = Event> {
    let path = || select(vec!["a", "A", "b", "a/a", "a/b", "b/a", "b/a/b", ".envrc", ".env"]);
    let edit = (any::<bool>(), 0..7, path(), path()).prop_map(|(on_host, kind, path, other)| {
        let room = format!("rm -rf {path}; mkdir -p $(dirname {path})");
        let script = match kind {
            0..=2 => format!("{room}; echo NEW >{path}"),
            3 => format!("{room}; ln -s NEW {path}"),
            4 => format!("test -f {other} -a ! -L {other} && {{ {room}; ln {other} {path}; }}"),
            5 => format!("mkdir -p $(dirname {path}); mv -T {other} {path}"),
            _ => format!("rm -rf {path}"),
        };
        Event::Edit { on_host, script }
    });
    let kill =
        || prop::option::of(prop_oneof![(0..4000_u64).prop_map(Kill::Sandbox), Just(Kill::Manage)]);
    prop_oneof![
        12 => edit,
        3 => kill().prop_map(Event::Send),
        2 => kill().prop_map(Event::Pull),
        2 => Just(Event::ApplyBack),
        1 => Just(Event::Undo),
    ]
}

impl Pair {
    /// Each version is a number of its own, in a file, as a link's target or in a record.
    fn versions(&self, folders: &[&str]) -> BTreeSet<String> {
        let entries = folders.iter().flat_map(|it| WalkDir::new(self.scratch.path().join(it)));
        let mut text = String::new();
        for path in entries.map(|entry| entry.unwrap().into_path()) {
            let target = fs::read_link(&path).map(|it| it.display().to_string());
            text += &(target.or_else(|_| fs::read_to_string(&path)).unwrap_or_default() + " ");
        }
        let words = text.split([' ', '\n', '"']);
        words.filter(|word| word.starts_with("version-")).map(String::from).collect()
    }

    async fn transfer(&mut self, is_pull: bool, kill: Option<Kill>) {
        let stored = serde_json::to_vec(&self.mirror.host().baseline).unwrap();
        let mut session = self.session.clone();
        if let Some(Kill::Sandbox(bytes)) = kill {
            let inside = self.scratch.path().join("sandbox");
            session = stand_in(move |operation, input, output| {
                let is_listing = matches!(operation, session_protocol::FileOperation::Tree);
                let mut all = Vec::new();
                let reply = perform(&inside, operation, &mut input.take(bytes), &mut all);
                let sent = if is_listing { u64::MAX } else { bytes };
                let _ = io::copy(&mut (&all[..]).take(sent), output);
                if is_listing { reply } else { Err(Failure::new(FailureKind::Other, "killed")) }
            })
            .await;
        }
        // Only an instance is pulled or goes on after a kill, and its mirror does not watch.
        if is_pull || kill.is_some() {
            self.mirror.stop_watching();
        }
        let outcome = match is_pull {
            true => self.exchange(&session).pull(Selection::default(), None).await.map(drop),
            false => self.mirror.send(&session).await.map(drop),
        };
        match kill {
            Some(_) => self.mirror.host().baseline = serde_json::from_slice(&stored).unwrap(),
            None => outcome.unwrap(),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, max_shrink_iters: 40, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_version_that_one_side_had_is_on_the_host_or_in_the_store(events in prop::collection::vec(event(), 10..30), watches: bool) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut pair = Pair::new("mkdir b; echo version-100 >a; echo version-101 >b/a").await;
            let mut ever_on_host = pair.versions(&["host"]);
            for (number, event) in events.into_iter().chain([Event::Pull(None)]).enumerate() {
                if let Event::Edit { on_host, script } = &event {
                    let script = format!("({}) 2>&1 || true", script.replace("NEW", &format!("version-{number}")));
                    if *on_host { pair.host(&script) } else { pair.sandbox(&script) };
                    continue;
                }
                let (host, sandbox) = (pair.versions(&["host"]), pair.versions(&["sandbox"]));
                ever_on_host.extend(host.clone());
                match event {
                    Event::Send(kill) => pair.transfer(false, kill).await,
                    Event::Pull(kill) => pair.transfer(true, kill).await,
                    Event::ApplyBack => {
                        if watches {
                            pair.mirror.watch();
                        }
                        pair.run("true").await;
                    }
                    _ => drop(pair.history().undo().await),
                }
                let safe = pair.versions(&["host", "store"]);
                ever_on_host.extend(pair.versions(&["host"]));
                assert!(host.is_subset(&safe), "{event:?} lost the host's {:?}", &host - &safe);
                // What the host had earlier, and has since discarded itself, is its own affair.
                let mut unsafe_versions = &(&sandbox - &ever_on_host) - &safe;
                if !matches!(event, Event::Pull(None) | Event::ApplyBack) {
                    unsafe_versions = &unsafe_versions - &pair.versions(&["sandbox"]);
                }
                assert_eq!(unsafe_versions, BTreeSet::new(), "{event:?} lost the sandbox's");
            }
        });
    }
}
