//! A service's variables: the image's, then the spec's, then those that lead clients to the proxy.

use std::collections::BTreeMap;

use wire::layout::PROXY_PORT;

use super::ImageFacts;
use crate::plan::EGRESS;
use crate::spec::{Forward, Part, Service, ServiceName, Spec, Text};

/// Clients also read them in lower case.
pub const PROXY_VARIABLES: [&str; 2] = ["HTTPS_PROXY", "HTTP_PROXY"];
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
/// Without it, Maven 3.9 takes a proxy only from its own settings.
const MAVEN: &str = "-Daether.connector.http.useSystemProperties=true";
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(super) fn of(
    spec: &Spec,
    service: &Service,
    hostname: &ServiceName,
    image: &ImageFacts,
    connected: bool,
) -> BTreeMap<String, Text> {
    let mut env = BTreeMap::from([("PATH".to_owned(), Text::from(DEFAULT_PATH))]);
    env.insert("HOSTNAME".to_owned(), hostname.as_str().into());
    env.extend(image.defaults.env.iter().map(|(name, value)| (name.clone(), value.into())));
    env.retain(|name, _| !spec.pass_env.iter().any(|passed| passed.as_str() == name));
    env.insert("HOME".to_owned(), image.layout.home().as_str().into());
    env.extend(service.env.clone());
    if connected {
        add_proxy(&mut env, spec, service, hostname);
    }
    env
}

/// The names that lead to `egress` on the internal networks.
pub fn egress_names(forwards: &BTreeMap<ServiceName, Forward>) -> Vec<String> {
    let reaches_host = forwards.values().any(|forward| forward.host.is_none());
    let names = forwards.keys().map(ServiceName::as_str).chain([EGRESS]);
    names.chain(reaches_host.then_some("host.docker.internal")).map(String::from).collect()
}

/// Those of the service's own variables that name a proxy which it could not reach.
pub fn replaced_proxies<'a>(stack: &[Service], service: &'a Service) -> Vec<&'a String> {
    let replaced = service.env.iter().filter(|(name, url)| {
        PROXY_VARIABLES.contains(&name.to_uppercase().as_str())
            && url.literal() != Some("")
            && !has_own_proxy(stack, service, &name.to_uppercase())
    });
    replaced.map(|(name, _)| name).collect()
}

pub fn proxy_host(url: &str) -> &str {
    let after_login = url.rsplit('@').next().and_then(|rest| rest.rsplit("://").next());
    after_login.and_then(|rest| rest.split([':', '/']).next()).unwrap_or_default()
}

fn has_own_proxy(stack: &[Service], service: &Service, variable: &str) -> bool {
    let spellings = [variable, "ALL_PROXY"].map(|name| [name.to_owned(), name.to_lowercase()]);
    let mut urls = spellings.iter().flatten().filter_map(|name| service.env.get(name));
    urls.any(|url| is_in_stack(proxy_host(&url.fill(&BTreeMap::new())), stack))
}

pub fn is_in_stack(host: &str, stack: &[Service]) -> bool {
    let aliases = stack.iter().flat_map(|service| &service.aliases).map(String::as_str);
    let mut names = stack.iter().map(|service| service.name.as_str()).chain(aliases);
    names.any(|name| name.eq_ignore_ascii_case(host))
}

/// A proxy of the stack's own stays, as it may be a filter.
fn add_proxy(
    env: &mut BTreeMap<String, Text>,
    spec: &Spec,
    service: &Service,
    hostname: &ServiceName,
) {
    let mut direct = ["localhost", "127.0.0.1", "::1", "0.0.0.0"].map(String::from).to_vec();
    for service in &spec.services {
        direct.push(service.name.to_string());
        direct.extend(service.aliases.iter().cloned());
    }
    direct.extend(service.hostname.is_none().then(|| hostname.to_string()));
    direct.extend(egress_names(&spec.forwards).into_iter().filter(|name| name != EGRESS));

    let url = format!("http://{EGRESS}:{PROXY_PORT}");
    let mut no_proxy = Text::from(direct.join(","));
    for name in ["NO_PROXY", "no_proxy"] {
        if let Some(own) = service.env.get(name).cloned().or_else(|| passed(spec, name)) {
            no_proxy = join(no_proxy, ",", own);
        }
    }
    for name in
        PROXY_VARIABLES.into_iter().filter(|name| !has_own_proxy(&spec.services, service, name))
    {
        for (name, value) in [(name, &Text::from(&url)), ("NO_PROXY", &no_proxy)] {
            env.insert(name.to_lowercase(), value.clone());
            env.insert(name.to_owned(), value.clone());
        }
    }
    env.entry("NODE_USE_ENV_PROXY".to_owned()).or_insert_with(|| "1".into());

    let java = ["https", "http"]
        .map(|scheme| format!("-D{scheme}.proxyHost={EGRESS} -D{scheme}.proxyPort={PROXY_PORT}"));
    let java = format!("{} {MAVEN} -Dhttp.nonProxyHosts={}", java.join(" "), direct.join("|"));
    let own = env.remove(JAVA_OPTIONS).or_else(|| passed(spec, JAVA_OPTIONS));
    env.insert(JAVA_OPTIONS.to_owned(), join(own.unwrap_or("".into()), " ", java.into()));
}

fn passed(spec: &Spec, name: &str) -> Option<Text> {
    let variable = spec.pass_env.iter().find(|passed| passed.as_str() == name)?.clone();
    Some(Text::Parts(vec![Part::Variable { variable }]))
}

fn join(first: Text, separator: &str, second: Text) -> Text {
    let parts = |text| match text {
        Text::Literal(text) => vec![Part::Literal(text)],
        Text::Parts(parts) | Text::Line { line: parts } => parts,
    };
    match (first.literal(), second.literal()) {
        (Some(""), _) => second,
        (_, Some("")) => first,
        (Some(first), Some(second)) => [first, second].join(separator).into(),
        _ => Text::Parts([parts(first), parts(separator.into()), parts(second)].concat()),
    }
}
