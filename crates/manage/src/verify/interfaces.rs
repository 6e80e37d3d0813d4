//! The network interfaces of an app. One that is up carries broadcasts, even with no address or route.

use anyhow::{Context, Result};
use session::Session;

use super::evidence::Seen;

const IFF_UP: u32 = 1;

/// Some kernels put idle tunnels into every namespace, and the app cannot bring one up.
pub(super) async fn that_are_up(session: &Seen<Session>, is_gvisor: bool) -> Seen<Vec<String>> {
    let (session, mut up) = (session.as_ref().map_err(Clone::clone)?, Vec::new());
    for name in names(&read(session, "/proc/net/dev").await?) {
        // gVisor shows no flags, so there each one counts.
        if is_gvisor || is_up(&read(session, &format!("/sys/class/net/{name}/flags")).await?)? {
            up.push(name.to_owned());
        }
    }
    Ok(up)
}

async fn read(session: &Session, path: &str) -> Result<String> {
    let mut content = Vec::new();
    session.read(path, &mut content).await?;
    Ok(String::from_utf8(content)?)
}

/// The table's heading has no colon, and neither can a name.
fn names(table: &str) -> impl Iterator<Item = &str> {
    table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()))
}

fn is_up(flags: &str) -> Result<bool> {
    let flags = u32::from_str_radix(flags.trim().trim_start_matches("0x"), 16);
    Ok(flags.context("the flags of an interface are unreadable")? & IFF_UP != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_of_the_table_names_an_interface() {
        let table = "Inter-|   Receive\n face |bytes\n    lo:   0 0\nvery-long-name0:12345678 9\n";
        assert_eq!(Vec::from_iter(names(table)), ["lo", "very-long-name0"]);
    }

    #[test]
    fn unreadable_flags_are_not_taken_for_down() {
        assert!(is_up("0x1003\n").unwrap() && !is_up("0x80\n").unwrap());
        assert!(is_up("").is_err());
    }
}
