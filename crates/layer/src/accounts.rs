//! Chooses the app's user from an image's `/etc/passwd` and `/etc/group`, and gives it a name.

use anyhow::{Context, Result, ensure};
use model::Owner;
use wire::layout::{APP_UID, DATA_DIR, PADDOCK_UID};

pub(crate) struct Accounts {
    pub(crate) passwd: String,
    pub(crate) group: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct User {
    pub(crate) owner: Owner,
    /// The home that the image lists for a non-root user of its own.
    pub(crate) home: Option<String>,
    /// Whether it stands in for root.
    pub(crate) is_root: bool,
}

impl Accounts {
    /// `wanted` is `user[:group]`, by name or number. Root, as user or group, is never the answer.
    pub(crate) fn choose(&self, wanted: &str) -> Result<User> {
        let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        let uid = match user {
            "" | "root" => 0,
            _ => {
                id(&self.passwd, user).with_context(|| format!("the image has no user {user:?}"))?
            }
        };
        if uid == 0 {
            return Ok(User {
                owner: Owner { uid: APP_UID, gid: APP_UID },
                home: None,
                is_root: true,
            });
        }
        ensure!(uid != PADDOCK_UID, "uid {uid} is Paddock's own; give the app another user");
        let entry = by_id(&self.passwd, uid);
        let gid = match group {
            "" => entry.as_ref().and_then(|fields| fields.get(3)?.parse().ok()).unwrap_or(0),
            "root" => 0,
            _ => id(&self.group, group)
                .with_context(|| format!("the image has no group {group:?}"))?,
        };
        let home = entry.and_then(|fields| fields.get(5).map(ToString::to_string));
        Ok(User {
            owner: Owner { uid, gid: if gid == 0 { uid } else { gid } },
            home,
            is_root: false,
        })
    }

    /// Makes sure that both ids have a name, and that the user's listed home is `home`.
    pub(crate) fn enrol(&mut self, Owner { uid, gid }: Owner, home: Option<&str>) {
        let home = home.unwrap_or(DATA_DIR);
        self.passwd = match by_id(&self.passwd, uid).filter(|fields| fields.len() == 7) {
            Some(fields) => {
                let moved = [&fields[..5], &[home], &fields[6..]].concat();
                self.passwd.replacen(&fields.join(":"), &moved.join(":"), 1)
            }
            None => with_entry(&self.passwd, uid, &format!("x:{uid}:{gid}::{home}:/bin/sh")),
        };
        // The runtime takes a group's name for its id, and would give the app that group too.
        let name = gid.to_string();
        let kept = self.group.lines().filter(|line| line.trim().split(':').next() != Some(&name));
        // containerd would also give it each group that lists it as a member.
        let user = by_id(&self.passwd, uid).map_or("", |fields| fields[0]);
        let without_user = |line: &str| match line.rsplit_once(':') {
            Some((group, members)) => {
                let others = Vec::from_iter(members.split(',').filter(|it| it.trim() != user));
                format!("{group}:{}\n", others.join(","))
            }
            None => format!("{line}\n"),
        };
        self.group = kept.map(without_user).collect();
        if by_id(&self.group, gid).is_none() {
            self.group = with_entry(&self.group, gid, &format!("x:{gid}:"));
        }
    }
}

fn entries(file: &str) -> impl Iterator<Item = Vec<&str>> {
    file.lines().map(|line| line.split(':').collect())
}

fn id(file: &str, name_or_number: &str) -> Option<u32> {
    let named = || entries(file).find(|fields| fields[0] == name_or_number)?.get(2)?.parse().ok();
    name_or_number.parse().ok().or_else(named)
}

fn by_id(file: &str, id: u32) -> Option<Vec<&str>> {
    entries(file).find(|fields| fields.get(2).is_some_and(|field| field.parse() == Ok(id)))
}

fn with_entry(file: &str, id: u32, rest: &str) -> String {
    let is_taken = entries(file).any(|fields| fields[0] == "agent");
    let name = if is_taken { format!("agent{id}") } else { "agent".to_owned() };
    file.lines()
        .chain([format!("{name}:{rest}").as_str()])
        .map(|line| format!("{line}\n"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accounts() -> Accounts {
        let passwd = "root:x:0:0::/root:/bin/sh\ntoor:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/bash\nops:x:7:0::/ops:/bin/sh";
        Accounts { passwd: passwd.into(), group: "root:x:0:\nstaff:x:50:\n".into() }
    }

    #[test]
    fn root_by_any_name_becomes_uid_1000() {
        for wanted in ["", "root", "0", "00", "0:0", "toor", "root:staff"] {
            let expected =
                User { owner: Owner { uid: 1000, gid: 1000 }, home: None, is_root: true };
            assert_eq!(accounts().choose(wanted).unwrap(), expected, "{wanted}");
        }
    }

    #[test]
    fn a_user_of_the_images_own_is_kept_but_never_roots_group_or_our_uid() {
        let owner = |wanted| accounts().choose(wanted).map(|user| user.owner.to_string());
        assert_eq!(owner("node:staff").unwrap(), "1000:50");
        assert_eq!(owner("ops").unwrap(), "7:7");
        assert_eq!(owner("999:0").unwrap(), "999:999");
        assert!(owner("nobody").is_err() && owner("64999").is_err());
    }

    #[test]
    fn enrolling_names_a_stranger_and_moves_a_known_users_home() {
        let mut files = accounts();
        files.group += "1000:x:0:\nsudo:x:27:ops,node";
        files.enrol(Owner { uid: 1000, gid: 1000 }, None);
        files.enrol(Owner { uid: 999, gid: 50 }, None);
        assert!(files.passwd.contains("\nnode:x:1000:1000::/home/agent:/bin/bash\n"));
        assert!(files.passwd.ends_with("/bin/sh\nagent:x:999:50::/home/agent:/bin/sh\n"));
        assert_eq!(files.group, "root:x:0:\nstaff:x:50:\nsudo:x:27:ops\nagent:x:1000:\n");
    }
}
