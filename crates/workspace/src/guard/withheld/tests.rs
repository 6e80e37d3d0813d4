//! What the guard makes of the files that tools write.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use base64::prelude::{BASE64_STANDARD, Engine};
use config::Variables;

use super::*;

const KEY: &str = "sk-0123456789/abcdef";
const ACCOUNT: &str =
    r#"{"type": "service_account", "private_key": "-----BEGIN PRIVATE KEY-----\n"#;

/// `KEY` and `short` have the placeholders `P-LONG` and `P-SHORT`, and a third value has none.
fn keys() -> SecretValues {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("T_LONG={KEY}\nT_SHORT=short\nT_SIGN=a-key-that-signs")).unwrap();
    let mut spec = Spec::instance(Vec::new());
    let [long, short, sign] = ["T_LONG", "T_SHORT", "T_SIGN"].map(|it| it.parse().unwrap());
    spec.secrets.extend([&long, &short, &sign].map(|it| (Clone::clone(it), Default::default())));
    let placeholders = BTreeMap::from([(long, "P-LONG".into()), (short, "P-SHORT".into())]);
    SecretValues::new(&spec, &placeholders, &Variables::with_file(file.path()).unwrap())
}

/// What goes in, if anything.
fn sent_as(name: &str, mode: u32, text: &str, asked: &[&str]) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    let withheld = Withheld::of(folder.path(), [], keys()).asked_for(asked);
    match withheld.judge(&path, &fs::metadata(&path).unwrap()).unwrap() {
        FileVerdict::Pass => Some(text.to_owned()),
        FileVerdict::Masked(bytes) => Some(String::from_utf8(bytes).unwrap()),
        FileVerdict::Withhold(_) => None,
    }
}

fn sent(name: &str, text: &str) -> Option<String> {
    sent_as(name, 0o644, text, &[])
}

#[test]
fn files_that_are_credentials_stay_out() {
    for (name, text) in [
        (".npmrc", "//registry.example.com/:_authToken=hunter2\n"),
        (".netrc", "machine example.com login me password hunter2"),
        ("deep/ID_RSA", "x"),
        (".aws/credentials", "x"),
        ("backup/.ssh/work", "x"),
        (".git-credentials", "https://me:hunter2@example.com\n"),
        ("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\n"),
        (".aider.conf.yml", "model: a\napi-key:\n- vendor=hunter2\n"),
        (".aider.conf.yml", "model: a\napi-key: [vendor=hunter2]\n"),
        (".yarnrc.yml", "nodeLinker: pnp\nnpmAuthToken: >-\n  hunter2\n"),
        (".pypirc", "[pypi]\npassword =\n    hunter2\n"),
        (".envrc", "use nix\nexport APP_KEY=\"-----BEGIN\nhunter2\n\"\n"),
        ("id_rsa.bak", &format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{}", "A".repeat(400))),
        (".m2/settings.xml", "<password>hunter2</password>"),
        (".env-prod", "A=b"),
        (".env~", "A=b"),
        ("config/master.key", "0123"),
        ("project-1a2b.json", &format!("{ACCOUNT}{}", "A".repeat(1700))),
        ("signing.txt", "a-key-that-signs"),
        ("binary", &format!("\0{KEY}")),
    ] {
        assert_eq!(sent(name, text), None, "{name}");
    }
    assert_eq!(sent_as("a.txt", 0o600, "-----BEGIN RSA PRIVATE KEY-----\n", &[]), None);
}

#[test]
fn a_file_too_large_to_mask_is_still_searched() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MAX_MASKED + 2 * PIECE).unwrap();
    let withheld = Withheld::of(Path::new("/"), [], keys());
    let verdict = || withheld.judge_open(Path::new("/dump.sql"), file.as_file()).unwrap();
    assert_eq!(verdict(), FileVerdict::Pass);
    file.as_file().write_all_at(KEY.as_bytes(), MAX_MASKED + PIECE - 3).unwrap();
    assert_eq!(verdict(), FileVerdict::Withhold(A_SECRET));
}

#[test]
fn what_only_resembles_a_credential_goes_in_as_it_is() {
    for (name, text) in [
        (".npmrc", "always-auth=true\n//example.com/:_authToken=${NPM_TOKEN}\n"),
        (".envrc", "export API_KEY=$(pass show key)\nexport TOKEN=\"$OTHER\"\n"),
        (".git/config", "url = ssh://git@example.com/a\nurl = git@example.com:token\n"),
        (".git/config", "[branch \"token\"]\nfetch = +refs/heads/token:refs/x\nsigningkey = AB\n"),
        (".mcp.json", r#"{"secret": {"a": 1}, "Authorization": "Bearer ${T}", "token": true}"#),
        (".mcp.json", r#"["-e", "A_TOKEN", "image", "--no-token", "--port", "1"]"#),
        (".yarnrc.yml", "a:\n  # needs a token:\n    b: 1\n  npmAuthToken:\n  c: 2\n"),
        (".ssh/authorized_keys", "ssh-rsa AAAA"),
        (".env-example", "A_TOKEN=yours"),
        ("example.env", "A_TOKEN=yours"),
        (".docker/Dockerfile", "FROM scratch"),
        (".ssh/id_rsa.pub", "ssh-rsa AAAA"),
        ("valid_rsa", "short"),
        ("compose.yaml", "url: postgres://app:app@db\npassword: app\n"),
        ("tests/key.pem", "-----BEGIN PRIVATE KEY-----\n"),
    ] {
        assert_eq!(sent(name, text).as_deref(), Some(text), "{name}");
    }
}

#[test]
fn settings_go_in_without_their_logins() {
    for (name, text, expected) in [
        (".git/config", "url = https://me:p@ss@example.com/a@b", "url = https://example.com/a@b"),
        (".git/config", "url = https://ghp_0@example.com", "url = https://example.com"),
        (".git/config", "[url \"https://t@example.com/\"]", "[url \"https://example.com/\"]"),
        (".git/config", "url = ssh://me:pw@example.com", "url = ssh://me@example.com"),
        (
            ".git/config",
            "[http]\nextraheader = AUTHORIZATION: basic YTpi\n",
            "[http]\nextraheader = \n",
        ),
        (".git/config", "helper = \"!echo password=pw; :\"\n", "helper = \"!echo password=\"\n"),
        (".git/modules/a/config", "url = http://a:b@c", "url = http://c"),
        (".git/logs/HEAD", "0 1 Me <m@e> 1\tpull https://a:b@c", "0 1 Me <m@e> 1\tpull https://c"),
        (
            ".npmrc",
            "save=true\r\n//r/:_password=\"cHc=\"\r\n",
            "save=true\r\n//r/:_password=\"\"\r\n",
        ),
        (".yarnrc", "\"//r/:_authToken\" \"pw\"\n", "\"//r/:_authToken\" \"\"\n"),
        (".envrc", "GH_PAT=pw # from $VAULT\nuse nix", "GH_PAT= # from $VAULT\nuse nix"),
        (".envrc", "export A_KEY=${A} DB_PASS=pw\nuse nix", "export A_KEY=${A} DB_PASS=\nuse nix"),
        (".mcp.json", "[\"--api-key\",\n  \"pw\", \"a\"]", "[\"--api-key\",\n  \"\", \"a\"]"),
        ("prod.env", "PORT=1\nDB_PASSWORD=pw\n", "PORT=1\nDB_PASSWORD=\n"),
        (".yarnrc.yml", "npmAuthToken: pw\n", "npmAuthToken: \n"),
        (".mcp.json", r#"{"A_TOKEN":"a\"b","B_KEY": "c"}"#, r#"{"A_TOKEN":"","B_KEY": ""}"#),
    ] {
        assert_eq!(sent(name, text).as_deref(), Some(expected), "{text}");
    }
}

#[test]
fn the_value_of_a_secret_becomes_its_placeholder() {
    let basic = |password| format!("_auth={}", BASE64_STANDARD.encode(format!("me:{password}")));
    for (name, text, expected) in [
        (".git/config", "https://me:sk-0123456789%2Fabcdef@a", "https://me:P-LONG@a"),
        (
            ".git/config",
            "https://short@a https://short:other@a",
            "https://P-SHORT@a https://P-SHORT:@a",
        ),
        (
            ".npmrc",
            &format!("//a/:_authToken={KEY}\n//b/:_authToken=x"),
            "//a/:_authToken=P-LONG\n//b/:_authToken=",
        ),
        (".npmrc", &basic(KEY), &basic("P-LONG")),
        (
            ".netrc",
            "machine a\nlogin me password short\nmachine b password x",
            "machine a login me password P-SHORT\n",
        ),
        ("settings.py", &format!("KEY = '{KEY}' # short"), "KEY = 'P-LONG' # short"),
    ] {
        assert_eq!(sent(name, text).as_deref(), Some(expected), "{text}");
    }
}

#[test]
fn include_lets_in_the_very_file_but_no_env_and_no_secret() {
    assert_eq!(sent_as("a/id_rsa", 0o600, "x", &["./a/id_rsa"]).as_deref(), Some("x"));
    assert_eq!(sent_as("a/id_rsa", 0o600, "x", &["a"]), None);
    assert_eq!(sent_as(".env", 0o600, "x", &[".env"]), None);
    assert_eq!(sent_as(".netrc", 0o600, KEY, &[".netrc"]).as_deref(), Some("P-LONG"));
}

#[test]
fn secrets_are_known_under_other_names() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::create_dir(path("web")).unwrap();
    for name in ["linked", "hard", "key", "plain", "sandbox.yml"] {
        fs::write(path(name), "").unwrap();
    }
    fs::write(path("sandbox.yaml"), "upstream_proxy: http://a:b@example.com:1").unwrap();
    symlink("../linked", path("web/.env")).unwrap();
    fs::hard_link(path("hard"), path(".env.local")).unwrap();
    fs::hard_link(path("key"), path("web/id_rsa")).unwrap();
    let withheld = Withheld::in_folder(folder.path()).and_below(folder.path(), |_| true);
    let refused = ["linked", "hard", "key", "sandbox.yaml", "plain", "sandbox.yml"]
        .map(|name| withheld.refuse(&path(name)).is_err());
    assert_eq!(refused, [true, true, true, true, false, false]);
}
