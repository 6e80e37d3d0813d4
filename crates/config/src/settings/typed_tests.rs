//! Settings as people type them mean what the clean form means, or fail with their cause and line.

use std::fs;

use anyhow::anyhow;
use report::error::render;
use serde_json::Value;

use super::{Flags, MergedSettings, StartRequest, spec_json};

async fn load(yaml: &str, dotenv: &str) -> anyhow::Result<MergedSettings> {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("sandbox.yaml", yaml),
        (".env", dotenv),
        ("hosts.txt", "a.example.com\n"),
        ("my hosts", "- https://a.example.com/\n\t\n\"b.example.com:443\", c.example.com # why\n"),
        ("allowed.list", "a.example.com\n"),
        ("titled", "a.example.com\nAllowed hosts\n"),
        ("site.example.com", "server { listen 80; }\n"),
    ];
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let flags = Flags { file: Some(folder.path().join("sandbox.yaml")), ..Flags::default() };
    let loaded = MergedSettings::for_instance(
        &StartRequest { flags, ..StartRequest::default() },
        None,
        super::first_file,
    )
    .await;
    let prefix = format!("{}/", folder.path().display());
    loaded.map_err(|error| anyhow!(render(&error).replace(&prefix, "")))
}

async fn meaning(yaml: &str, dotenv: &str) -> Value {
    let settings = load(yaml, dotenv).await.unwrap_or_else(|error| panic!("{yaml:?}: {error}"));
    spec_json::of(&settings.spec)
}

async fn refusal(yaml: &str, dotenv: &str) -> String {
    load(yaml, dotenv).await.err().unwrap_or_else(|| panic!("{yaml:?} passed")).to_string()
}

#[tokio::test]
async fn a_plain_meaning_is_taken() {
    let two = "egress: [a.example.com, b.example.com]";
    let cases = [
        ("persist: /a, /b", "persist: [/a, /b]"),
        ("persist:\n  - /a,/b", "persist: [/a, /b]"),
        ("persist:\n  /a\n  /b", "persist: [/a, /b]"),
        ("writable: /a /b; /c", "writable: [/a, /b, /c]"),
        ("services: {app: {persist: /a /b}}", "persist: [/a, /b]"),
        ("pass_env: A, B C", "pass_env: [A, B, C]"),
        ("dns: 192.0.2.1 192.0.2.2", "dns: [192.0.2.1, 192.0.2.2]"),
        ("env:\n  - A=b\n  - C=d=e f", "env: {A: b, C: d=e f}"),
        ("port_hosts: http://A.example.com:8080/", "port_hosts: [a.example.com]"),
        ("limits: {cpus: 500m}", "limits: {cpus: 0.5}"),
        ("ask: yes", "ask: true"),
        ("rules: {https://A.example.com/: get /a/*}", "rules: {a.example.com: [GET /a/*]}"),
        ("rules:\n  a.example.com: GET /a, POST /b", "rules: {a.example.com: [GET /a, POST /b]}"),
        ("transparent: Off", "transparent: false"),
        ("env:\n  A: b\n\t\n\t# note\n  C: d", "env: {A: b, C: d}"),
        ("egress: none\nttl: 2h", "ttl: 2h"),
        ("egress: false\nttl: 2h", "ttl: 2h"),
        ("egress: [https://a.example.com/, 'b.example.com:443']", two),
        ("egress: a.example.com b.example.com", two),
        ("egress: |\n  a.example.com\n  b.example.com", two),
        ("egress:\n  - @hosts.txt # reviewed\n  - b.example.com", two),
        ("egress: [@hosts.txt, b.example.com]", two),
        ("egress: [\n  @hosts.txt,\n  b.example.com]", two),
        ("egress: @hosts.txt, b.example.com", two),
        ("egress: @my hosts", "egress: [a.example.com, b.example.com, c.example.com]"),
        ("command: sh -c \"a && b $C\"", "command: [sh, -c, a && b $C]"),
        ("command: |\n  a\n  --b 'c;d' e\\&f\n", "command: [a, --b, c;d, e&f]"),
    ];
    let nothing = meaning("", "").await;
    for (typed, clean) in cases {
        let expected = meaning(clean, "").await;
        assert_ne!(expected, nothing, "{clean:?}");
        assert_eq!(meaning(typed, "").await, expected, "{typed:?}");
    }
}

#[tokio::test]
async fn what_only_looks_like_a_slip_stays_as_it_is() {
    let yaml = "persist: /my data\ninclude: [build output, dist]\nenv: {A: $AB}\n\
        egress: [intranet., site.example.com]\nport_hosts: 192.0.2.1, devbox";
    let spec = load(yaml, "").await.unwrap().spec;
    assert_eq!(Vec::from_iter(&spec.services[0].persist)[0].as_str(), "/my data");
    assert_eq!(
        Vec::from_iter(spec.include.iter().flat_map(|it| it.to_str())),
        ["build output", "dist"]
    );
    assert_eq!(
        Vec::from_iter(spec.egress.iter().map(|it| it.as_str())),
        ["intranet", "site.example.com"]
    );
    assert_eq!(spec.port_hosts.len(), 2);
}

#[tokio::test]
async fn any_other_is_refused_with_its_line_and_cause() {
    let cases = [
        ("command: a && b", 2, r#"write `command: [sh, -c, "a && b"]`"#),
        ("command: a | b", 2, "no shell"),
        ("command: a >log 2>&1", 2, "no shell"),
        ("command: serve --port $PORT", 2, "no shell"),
        ("command: serve --port \"${PORT}\"", 2, "single quotes"),
        ("command: serve ~/site", 2, "no shell"),
        ("include: dist build", 2, "one path or several"),
        ("include: [dist/*]", 2, "is a pattern"),
        ("env:\n  A: &hunter2", 2, "put it in quotes"),
        ("env:\n  A: #hunter2", 2, "put it in quotes"),
        ("command: |\n  a\n  b", 2, "no shell"),
        ("command: [a, '&&', b]", 2, "no shell"),
        ("persist: /a, b", 2, "\"b\" must be an absolute path"),
        ("rules: {a.example.com: []}", 2, "list the requests"),
        ("rules:\n  a.example.com: [/team/*]", 3, "GET /"),
        ("rules:\n  a.example.com: GET /a\n  A.example.com: GET /b", 3, "given twice"),
        ("egress: all", 2, "no word stands for all hosts"),
        ("egress: true", 2, "no word stands for all hosts"),
        ("egress: [hosts.txt]", 2, "write @hosts.txt"),
        ("egress: [./hosts]", 2, "write @./hosts"),
        ("egress: [allowed.list]", 2, "write @allowed.list"),
        ("egress: @titled", 2, "titled:2"),
        ("egress:\n  - a.example.com\n  - *.example.com", 4, "no wildcards"),
        ("egress: [*]", 2, "no wildcards"),
        ("egress: https://a.example.com/v1", 2, "to every path"),
        ("egress: a.example.com:8443", 2, "port 443"),
        ("egress: http://a.example.com", 2, "port 443"),
        ("egress: a.example.com; b.example.com", 2, "semicolon"),
        ("env: {HTTPS_PROXY: x}", 2, "`upstream_proxy`"),
        ("pass_env: http_proxy", 2, "`upstream_proxy`"),
        ("env: {KEY: x}\npass_env: KEY", 2, "also in `pass_env`"),
        ("env:\n  KEY: ${KEY}", 2, "values are literal"),
        ("env:\n  PATH: /opt/bin:$PATH", 2, "values are literal"),
        ("env:\n  - A=b\n  - KEY", 4, "`pass_env`"),
        ("env:\n  - A=\"b\"", 3, "literally"),
        ("env:\n  A=hunter2\n  C=d", 3, "`NAME: value`"),
        ("env:\n  A: !hunter2", 3, "needs quotes"),
        ("env:\n  A: b\n\tC: d", 4, "has a tab"),
        ("env:\n  A: b\n  \tC: d\nttl: 1h", 4, "has a tab"),
        ("env:\n\u{a0}\u{a0}A: b", 3, "no-break space"),
        ("ttl:\u{a0}1h\nport: 80", 2, "no-break space"),
        ("```", 2, "Markdown"),
        ("env: {MODE: “demo”}", 2, "curly quotes"),
        ("ttl:1h\nport: 80", 2, "space after the colon"),
        ("limits:\n  memory:2g", 3, "space after the colon"),
        ("ttl: 1h\nport: 80\nttl: 2h", 4, "`ttl` is given twice"),
        ("env:\n  A: b\n  C: d\n  A: e", 5, "`A` is given twice"),
        ("env:\n  A: b: c", 3, "put quotes around"),
        ("transparent: maybe", 2, "neither true nor false"),
        ("secrets: {K: {hosts: a.example.com, headers: 'X-Key: hunter2'}}", 2, "name alone"),
    ];
    for (yaml, line, cause) in cases {
        let error = refusal(&format!("image: a\n{yaml}"), "").await;
        assert!(error.starts_with(&format!("error: sandbox.yaml:{line}: ")), "{yaml:?}: {error}");
        assert!(error.contains(cause) && !error.contains("hunter2"), "{yaml:?}: {error}");
    }
}

#[tokio::test]
async fn a_variable_that_names_roots_is_refused_where_it_would_be_replaced() {
    let roots = "env: {SSL_CERT_FILE: /etc/mine.pem}";
    assert_eq!(meaning(roots, "").await["env"]["SSL_CERT_FILE"], "/etc/mine.pem");
    let error = refusal(&format!("{roots}\nsecrets: {{K: {{hosts: a.example.com}}}}"), "").await;
    assert!(error.contains("SSL_CERT_FILE") && error.contains("extra_ca"), "{error}");
}

#[tokio::test]
async fn a_list_of_hosts_in_the_env_file_may_be_wrapped() {
    let expected = meaning("egress: [a.example.com, b.example.com]\nttl: 2h", "").await;
    for list in [
        "a.example.com,\nb.example.com",
        "a.example.com, \\\n  https://b.example.com",
        "a.example.com, # first\n# second\nb.example.com:443",
        "\n  a.example.com\n  b.example.com\n",
        "\"a.example.com,\nb.example.com\"",
        "[\"a.example.com\", \"b.example.com\"]",
    ] {
        let dotenv = format!("SANDBOX_EGRESS_HOSTS={list}\nSANDBOX_TTL=2h");
        assert_eq!(meaning("", &dotenv).await, expected, "{list:?}");
    }
    let error = refusal("", "\nSANDBOX_EGRESS_HOSTS=a.example.com\nb.example.com").await;
    assert!(error.starts_with("error: .env:2: ") && error.contains("comma"), "{error}");
}

#[tokio::test]
async fn a_wrong_line_in_the_env_file_fails_only_what_uses_it() {
    let dotenv = "J=\"{\"a\":1}\"\nsource other.env\nKEY=1";
    let variables = load("", dotenv).await.unwrap().variables;
    assert_eq!(variables.require(&"KEY".parse().unwrap()).unwrap().expose(), "1");
    let error = variables.require(&"J".parse().unwrap()).unwrap_err();
    assert!(render(&error).contains(".env:1: text follows the closing quote"), "{error}");
    let error = refusal("mounts: [{from: '${J:-/srv}', to: /opt/a}]", dotenv).await;
    assert!(error.contains(".env:1: text follows the closing quote"), "{error}");
}
