//! Leads each step of a Dockerfile to the proxy. A step that this misses has no network at all.

use build_link::{AGENT_SOCKET, DOOR, DOOR_PROGRAM};
use wire::layout::EGRESS_PROXY;

use super::dockerfile::{Dockerfile, Instruction};

/// What `--ssh` and each step's mount call the way to the proxy.
pub(super) const AGENT: &str = "paddock";
const FIRST_VARIABLE: &str = "NODE_USE_ENV_PROXY=1";

/// Sets, for the build alone, the variables of the clients that do not read `HTTPS_PROXY`.
pub(super) fn add_variables(dockerfile: &mut Dockerfile) {
    let mut rest =
        format!("{FIRST_VARIABLE} YARN_HTTP_PROXY=http://{DOOR} YARN_HTTPS_PROXY=http://{DOOR}");
    // Java reads both. One that the Dockerfile sets would lose ours, or keep it in the image.
    let is_free = |name: &&str| dockerfile.instructions.iter().all(|it| !it.rest.contains(name));
    if let Some(name) = ["_JAVA_OPTIONS", "JAVA_TOOL_OPTIONS"].into_iter().find(is_free) {
        let (host, port) = (DOOR.ip(), DOOR.port());
        let [http, https] =
            ["http", "https"].map(|it| format!("-D{it}.proxyHost={host} -D{it}.proxyPort={port}"));
        let maven = "-Daether.connector.http.useSystemProperties=true";
        rest += &format!(r#" {name}="${{{name}:-}} {http} {https} {maven}""#);
    }
    let variables = Instruction { keyword: "ARG".to_owned(), rest, ..Instruction::default() };
    let mut is_due = false;
    for instruction in std::mem::take(&mut dockerfile.instructions) {
        is_due |= instruction.keyword == "FROM";
        if is_due && instruction.keyword == "RUN" {
            dockerfile.instructions.push(variables.clone());
            is_due = false;
        }
        dockerfile.instructions.push(instruction);
    }
}

/// For BuildKit, whose steps share no network: each starts a door of its own, out of `image`.
pub(super) fn add_doors(dockerfile: &mut Dockerfile, image: &str) {
    let steps = dockerfile.instructions.iter_mut().filter(|it| it.keyword == "RUN");
    for step in steps.filter(|step| !step.flags.iter().any(|flag| flag == "--network=none")) {
        if let Some(argv) = step.as_json() {
            let argv = [vec![DOOR_PROGRAM.to_owned(), "--".to_owned()], argv].concat();
            step.rest = serde_json::json!(argv).to_string();
        } else if !step.is_one_heredoc() {
            step.rest.insert_str(0, &format!("{DOOR_PROGRAM}; "));
        } else if let [first, _, ..] = &mut step.heredocs[..] {
            let start = match first.starts_with("#!") {
                true => format!("#!{DOOR_PROGRAM} "),
                false => format!("{DOOR_PROGRAM}; "),
            };
            first.insert_str(0, &start);
        }
        step.flags.splice(..0, mounts(image));
    }
}

/// A line of the builder's output without what was added here. `None` if that is all of it.
pub(super) fn as_written(line: &str) -> Option<String> {
    if line.contains(&format!("ARG {FIRST_VARIABLE} ")) {
        return None;
    }
    let is_ours = |word: &&str| word.starts_with("--mount=") && word.contains("=/dev/.paddock-");
    let line = line.split(' ').filter(|word| !is_ours(word)).collect::<Vec<_>>().join(" ");
    let starts = [
        format!("{DOOR_PROGRAM}; "),
        format!("#!{DOOR_PROGRAM} "),
        format!(r#""{DOOR_PROGRAM}","--","#),
        format!("{DOOR_PROGRAM} -- "),
    ];
    Some(starts.iter().fold(line, |line, start| line.replace(start, "")))
}

fn mounts(image: &str) -> [String; 2] {
    [
        format!("--mount=type=bind,from={image},source={EGRESS_PROXY},target={DOOR_PROGRAM}"),
        format!("--mount=type=ssh,id={AGENT},required=true,mode=0666,target={AGENT_SOCKET}"),
    ]
}
