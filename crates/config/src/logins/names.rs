//! The places at which tools keep credentials.

use std::ops::Range;
use std::path::Path;

/// A key's header may follow a few lines of attributes.
pub const KEY_HEADER: u64 = 512;
/// SSH's own format, which is known under any name.
pub const SSH_KEY: &[u8] = b"-----BEGIN OPENSSH PRIVATE KEY-----";
pub const SSH_KEY_BYTES: Range<u64> = 350..7000;
/// The size of a service account's file, which is mostly one RSA key.
const ACCOUNT_BYTES: Range<u64> = 1024..4096;

/// What a file is expected to hold. Where several apply, the variant that is declared last wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CredentialKind {
    /// A record of git's, which may quote a URL with its login.
    Urls,
    /// A tool's settings, among which may be a login.
    Settings,
    /// A URL with a login on each line.
    UrlList,
    Netrc,
    /// A credential from end to end.
    Whole,
    /// The operator's variables.
    Never,
}

/// Each is the end of a path.
const PLACES: [(CredentialKind, &[&str]); 4] = [
    (
        CredentialKind::Whole,
        &[
            ".aws/credentials",
            ".boto",
            ".cargo/credentials",
            ".cargo/credentials.toml",
            ".claude/.credentials.json",
            ".codex/auth.json",
            ".dev.vars",
            ".docker/config.json",
            ".dockercfg",
            ".gem/credentials",
            ".kube/config",
            ".m2/settings-security.xml",
            ".m2/settings.xml",
            ".my.cnf",
            ".pgpass",
            ".s3cfg",
            ".vault-token",
            "application_default_credentials.json",
            "composer/auth.json",
            "config/master.key",
            "containers/auth.json",
            "credentials.tfrc.json",
            "gh/hosts.yml",
            "huggingface/token",
            "id_dsa",
            "id_ecdsa",
            "id_ecdsa_sk",
            "id_ed25519",
            "id_ed25519_sk",
            "id_rsa",
            "pypoetry/auth.toml",
            "terraform.tfstate",
            "terraform.tfstate.backup",
        ],
    ),
    (CredentialKind::Netrc, &[".netrc", "_netrc"]),
    (CredentialKind::UrlList, &[".git-credentials", "git/credentials", ".git/credentials"]),
    (
        CredentialKind::Settings,
        &[
            ".aider.conf.yml",
            ".aws/config",
            ".cargo/config.toml",
            ".claude/settings.json",
            ".claude/settings.local.json",
            ".codex/config.toml",
            ".condarc",
            ".config/git/config",
            ".cursor/mcp.json",
            ".envrc",
            ".gemini/settings.json",
            ".gitconfig",
            ".gitmodules",
            ".hg/hgrc",
            ".lfsconfig",
            ".mcp.json",
            ".npmrc",
            ".pypirc",
            ".sentryclirc",
            ".streamlit/secrets.toml",
            ".terraformrc",
            ".vscode/mcp.json",
            ".yarnrc",
            ".yarnrc.yml",
            "bunfig.toml",
            "pip.conf",
            "pip.ini",
            "uv.toml",
        ],
    ),
];

impl CredentialKind {
    pub fn of(path: &Path) -> Option<Self> {
        // Some disks ignore case.
        let path = path.to_string_lossy().to_ascii_lowercase();
        let (folders, name) = path.rsplit_once('/').unwrap_or(("", &path));
        if is_env_file(name.as_ref()) {
            return Some(Self::Never);
        }
        let is_at = |place: &&str| {
            path.strip_suffix(place).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
        };
        if let Some((kind, _)) = PLACES.iter().find(|(_, places)| places.iter().any(is_at)) {
            return Some(*kind);
        }
        if !is_template(name) {
            // A copy of the operator's variables, or another tool's file of them.
            if name.strip_prefix(".env").is_some_and(|rest| rest.starts_with(['-', '_', '~'])) {
                return Some(Self::Whole);
            }
            if name.ends_with(".env") || name.starts_with(".envrc.") {
                return Some(Self::Settings);
            }
        }
        let is_public = name.ends_with(".pub")
            || ["authorized_keys", "config", "known_hosts", "known_hosts.old"].contains(&name);
        if !is_public && folders.split('/').any(|folder| [".ssh", ".gnupg"].contains(&folder)) {
            return Some(Self::Whole);
        }
        let mut in_git = folders.split('/').skip_while(|folder| !folder.ends_with(".git"));
        in_git.next()?;
        match name {
            "config" | "config.worktree" => Some(Self::Settings),
            "fetch_head" | "merge_msg" => Some(Self::Urls),
            _ => {
                in_git.any(|it| ["logs", "remotes", "branches"].contains(&it)).then_some(Self::Urls)
            }
        }
    }
}

/// `.env` and its variants such as `.env.local`, but not the templates that projects publish.
pub fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name == ".env" || (name.starts_with(".env.") && !is_template(&name))
}

fn is_template(name: &str) -> bool {
    let name = name.strip_suffix(".env").unwrap_or(name);
    ["example", "sample", "template", "dist"].iter().any(|end| name.ends_with(end))
}

/// Whether the host's tools would log in with what lies at this path.
pub fn is_store_of_logins(path: &Path) -> bool {
    CredentialKind::of(path) > Some(CredentialKind::Settings)
}

pub fn may_hold_logins(path: &Path, mode: u32, size: u64) -> bool {
    CredentialKind::of(path).is_some() || may_be_private_key(path, mode, size)
}

/// A cheap first test, so that most files need not be opened.
pub fn may_be_private_key(path: &Path, mode: u32, size: u64) -> bool {
    let may_be_an_account = |extension| extension == "json" && ACCOUNT_BYTES.contains(&size);
    is_private(mode)
        || path.extension().is_none_or(|it| it == "pem" || it == "key" || may_be_an_account(it))
}

/// SSH's own format and a Google service account's are always a login. Projects publish PEM keys
/// for their tests, and what tells a real one from those is that its owner keeps it private, as
/// `ssh` demands and `openssl` does.
pub fn is_private_key(mode: u32, beginning: &[u8]) -> bool {
    let text = String::from_utf8_lossy(&beginning[..beginning.len().min(KEY_HEADER as usize)]);
    if text.contains("\"service_account\"") && text.contains("\"-----BEGIN PRIVATE KEY") {
        return true;
    }
    let mut labels = text.lines().filter_map(|line| line.strip_prefix("-----BEGIN "));
    labels.any(|it| it.contains("PRIVATE KEY") && (is_private(mode) || it.starts_with("OPENSSH")))
}

fn is_private(mode: u32) -> bool {
    mode & 0o044 == 0
}
