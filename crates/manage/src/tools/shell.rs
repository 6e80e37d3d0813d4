//! Scripts as commands.

/// The arguments that have bash run a script, even one too long for a single argument.
pub(crate) fn bash(mut script: &str) -> Vec<String> {
    const MAX_ARGUMENT: usize = 100_000;
    const JOIN: &str = r#"printf -v script %s "$@"; set --; eval "unset script; $script""#;
    if script.len() <= MAX_ARGUMENT {
        return ["bash", "-c", "--", script].map(String::from).into();
    }
    let mut argv = Vec::from(["bash", "-c", JOIN, "bash"].map(String::from));
    while !script.is_empty() {
        let (part, rest) = script.split_at(script.floor_char_boundary(MAX_ARGUMENT));
        argv.push(part.to_owned());
        script = rest;
    }
    argv
}
