//! Fits a service's `ulimits` into those of its container.

use std::collections::BTreeMap;

use rustix::process::{Resource, Rlimit};
use session_protocol::{CappedLimits, Failure, FailureKind, ResourceLimit};

const NAMES: [(&str, Resource); 16] = [
    ("as", Resource::As),
    ("core", Resource::Core),
    ("cpu", Resource::Cpu),
    ("data", Resource::Data),
    ("fsize", Resource::Fsize),
    ("locks", Resource::Locks),
    ("memlock", Resource::Memlock),
    ("msgqueue", Resource::Msgqueue),
    ("nice", Resource::Nice),
    ("nofile", Resource::Nofile),
    ("nproc", Resource::Nproc),
    ("rss", Resource::Rss),
    ("rtprio", Resource::Rtprio),
    ("rttime", Resource::Rttime),
    ("sigpending", Resource::Sigpending),
    ("stack", Resource::Stack),
];

pub type Ulimits = Vec<(Resource, Rlimit)>;

/// `container` gives the limit that PID 1 has. No process can raise its hard part.
pub fn fit(
    wanted: &BTreeMap<String, ResourceLimit>,
    container: impl Fn(Resource) -> Rlimit,
) -> Result<(Ulimits, CappedLimits), Failure> {
    let (mut limits, mut capped) = (Ulimits::new(), CappedLimits::new());
    for (name, ResourceLimit { soft, hard }) in wanted {
        let &(_, resource) = NAMES.iter().find(|(known, _)| known == name).ok_or_else(|| {
            Failure::new(FailureKind::Invalid, format!("{name:?} is not a ulimit"))
        })?;
        // Neither is enforced, and the second marks a command's family.
        if [Resource::Locks, crate::sys::marking_limit()].contains(&resource) {
            continue;
        }
        let [soft, hard, most] =
            [*soft, *hard, container(resource).maximum].map(|it| it.unwrap_or(u64::MAX));
        if hard > most {
            capped.insert(name.clone(), most);
        }
        let limit = |value: u64| Some(value.min(hard).min(most)).filter(|it| *it != u64::MAX);
        limits.push((resource, Rlimit { current: limit(soft), maximum: limit(hard) }));
    }
    Ok((limits, capped))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_limit_holds_and_a_higher_one_is_capped_and_named() {
        let container = |resource| Rlimit {
            current: Some(0),
            maximum: [(Resource::Core, 0), (Resource::Nofile, 4096)]
                .into_iter()
                .find_map(|(it, most)| (it == resource).then_some(most)),
        };
        let wanted = [
            ("core", None, None),
            ("locks", Some(1), Some(1)),
            ("nofile", Some(100), Some(9999)),
            ("nproc", None, Some(50)),
            ("stack", Some(1 << 20), None),
        ];
        let wanted = wanted.map(|(name, soft, hard)| (name.into(), ResourceLimit { soft, hard }));
        let (limits, capped) = fit(&wanted.into(), container).unwrap();
        let limits = Vec::from_iter(limits.iter().map(|(_, it)| (it.current, it.maximum)));
        let expected = [
            (Some(0), Some(0)),
            (Some(100), Some(4096)),
            (Some(50), Some(50)),
            (Some(1 << 20), None),
        ];
        assert_eq!(limits, expected);
        assert_eq!(capped, [("core".into(), 0), ("nofile".into(), 4096)].into());

        let unknown = [("files".into(), ResourceLimit { soft: None, hard: None })];
        assert!(fit(&unknown.into(), container).is_err());
    }
}
