//! Values that are well-formed, but would not do what their writer expects.

use anyhow::{Result, ensure};

use super::SettingsFile;
use crate::parse::ShortOr;
use crate::settings::validation;
use crate::text_file::CURLY_QUOTES;

impl SettingsFile {
    pub(in crate::settings) fn check(&self) -> Result<()> {
        self.source.at("env", || check_env(self))?;
        self.source.at("pass_env", || {
            self.pass_env.0.iter().try_for_each(|name| validation::ensure_settable(name.as_str()))
        })?;
        self.source.at("include", || check_include(self))?;
        self.source.at("command", || check_command(self))
    }
}

fn check_env(file: &SettingsFile) -> Result<()> {
    for (name, value) in &file.env.0 {
        validation::ensure_settable(name.as_str())?;
        ensure!(
            !file.pass_env.0.contains(name),
            "{name} is also in `pass_env`, and would replace the value that is passed; keep one"
        );
        let mut written = file
            .source
            .text
            .lines()
            .filter_map(|line| line.trim().strip_prefix(name.as_str())?.strip_prefix(':'));
        ensure!(
            !value.is_empty()
                || !written.any(|it| it.trim().starts_with(['&', '#']) && !it.contains("# ")),
            "YAML reads the value of {name} as an anchor or a comment; put it in quotes"
        );
        ensure!(
            !(value.starts_with(CURLY_QUOTES) && value.ends_with(CURLY_QUOTES)),
            "the curly quotes around the value of {name} would be part of it; use straight ones"
        );
        let after = [format!("${name}"), format!("${{{name}")];
        let mut after = after.iter().flat_map(|reference| value.split(reference).skip(1));
        ensure!(
            after.all(|rest| rest.starts_with(|it: char| it.is_alphanumeric() || it == '_')),
            "values are literal, so ${name} is not filled in; write the value out, or list {name} under `pass_env`"
        );
    }
    Ok(())
}

fn check_include(file: &SettingsFile) -> Result<()> {
    let is_one_text = file
        .source
        .text
        .lines()
        .filter_map(|line| line.strip_prefix("include:"))
        .any(|rest| rest.trim_start().starts_with(|it: char| !"[#'\"".contains(it)));
    for path in file.include.0.iter().map(|path| path.to_string_lossy()) {
        ensure!(
            !path.contains('*'),
            "{path:?} is a pattern; name each file or folder, such as `dist`"
        );
        ensure!(
            !(is_one_text && path.contains(' ')),
            "{path:?} may be one path or several; write a list, such as `[dist, build]`"
        );
    }
    Ok(())
}

fn check_command(file: &SettingsFile) -> Result<()> {
    if let Some(ShortOr::Long(words)) = &file.command {
        ensure!(
            !words.iter().any(|word| word == "&&"),
            "no shell reads it, so `&&` would be an argument; write `command: [sh, -c, \"a && b\"]`"
        );
    }
    Ok(())
}
