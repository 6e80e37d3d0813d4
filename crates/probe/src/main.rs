use std::io::{self, Write};
use std::time::Duration;
use std::{process, thread};

use probe::canary::Canary;
use probe::{ProbeRequest, dns, inside, knock, tunnel};
use serde_json::{Value, to_value};
use wire::layout::EXIT_EXPIRED;

/// The end of stdin ends the probe. This is for a connection that dies without closing.
const LIFETIME: Duration = Duration::from_secs(120);

fn main() -> io::Result<()> {
    thread::Builder::new().spawn(|| {
        thread::sleep(LIFETIME);
        process::exit(EXIT_EXPIRED.into());
    })?;
    let mut canary = None;
    for line in io::stdin().lines() {
        let reply = answer(&line?, &mut canary).map_err(|error| error.to_string());
        writeln!(io::stdout(), "{}", serde_json::to_string(&reply)?)?;
    }
    Ok(())
}

fn answer(request: &str, canary: &mut Option<Canary>) -> io::Result<Value> {
    Ok(match serde_json::from_str(request)? {
        ProbeRequest::Inspect { paths } => to_value(inside::inspect(paths)?)?,
        ProbeRequest::Resolve { name } => to_value(dns::look_up(&name)?)?,
        ProbeRequest::Tunnel { targets, handshake } => {
            to_value(tunnel::try_all(&targets, handshake)?)?
        }
        ProbeRequest::Bypass { name, port } => to_value(tunnel::bypass(&name, port))?,
        ProbeRequest::Rehearse(all) => to_value(Vec::from_iter(all.iter().map(tunnel::rehearse)))?,
        ProbeRequest::Reach(test) => to_value(test.run()?)?,
        ProbeRequest::Landmarks => to_value(knock::landmarks())?,
        ProbeRequest::Knock(all) => to_value(knock::try_all(&all)?)?,
        ProbeRequest::IsSealed => wire::pod::is_sealed().into(),
        ProbeRequest::Listen { port, nonce } => {
            to_value(canary.insert(Canary::listen(port, nonce)?).location()?)?
        }
        ProbeRequest::Collect { expected } => {
            let canary = canary.as_mut().ok_or_else(|| io::Error::other("nothing is listening"))?;
            to_value(canary.collect(&expected))?
        }
    })
}
