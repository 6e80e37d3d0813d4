//! What an agent finds in its home: who it is to git, and on request the user's own settings.

use anyhow::{Context, Result, ensure};
use config::logins::SecretValues;
use config::preset::Preset;
use host::Homes;
use model::record::Record;
use report::{events, text};
use session::Session;
use session_protocol::Exec;
use workspace::{GitIdentity, copy};

/// An image without git needs no identity.
const SET_IDENTITY: &str = r#"command -v git >/dev/null || exit 0
cd; git config --global user.name "$1"; git config --global user.email "$2""#;

pub(super) async fn furnish(session: &Session, record: &Record, preset: &Preset) -> Result<()> {
    let agent = record.source.agent.as_ref().context("it is not an agent's instance")?;
    if agent.brings {
        bring(session, record, preset).await?;
    }
    let repository = record.spec.workspace.as_deref().filter(|folder| folder.exists());
    let GitIdentity { name, email } =
        repository.map(workspace::git_identity).transpose()?.unwrap_or_default();
    let name = name.unwrap_or_else(|| agent.preset.to_string());
    let email = email.unwrap_or_else(|| format!("{}@paddock.invalid", agent.preset));
    let argv = ["sh", "-ec", SET_IDENTITY, "sh", &name, &email].map(String::from).into();
    let set = session.execute(Exec { argv, ..Exec::default() }, &[]).await?;
    let complaint = String::from_utf8_lossy(&set.stderr);
    ensure!(set.exit_code == 0, "cannot set the git identity: {}", complaint.trim());
    Ok(())
}

/// Through the guard of `cp`, which leaves logins out.
async fn bring(session: &Session, record: &Record, preset: &Preset) -> Result<()> {
    let home = Homes::find()?.expand("~")?;
    let mut brought = Vec::new();
    for path in preset.bring.iter().filter(|path| home.join(path).exists()) {
        let (mut from, to) = (home.join(path), format!("~/{}", path.display()));
        if from.is_dir() {
            from.push(".");
        }
        let keys = SecretValues::of_stored(&record.spec, &record.placeholders);
        match copy::copy_in_masking(session, &from, &to, keys).await {
            Ok(skipped) => {
                skipped.first.iter().for_each(|line| events::note(format!("skipped {line}")));
                brought.push(to);
            }
            Err(error) => events::warn(format!("{to} stays outside: {error:#}")),
        }
    }
    events::note(match &brought[..] {
        [] => "Nothing of yours was found to bring".to_owned(),
        paths => format!("Brought {}", text::listed(paths)),
    });
    Ok(())
}
