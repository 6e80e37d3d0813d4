//! A service's variables: the image's, then the spec's, then those that lead clients to the proxy.

use std::collections::BTreeMap;

use wire::layout::PROXY_PORT;

use super::ImageFacts;
use crate::engine::labels::EGRESS;
use crate::spec::{Forward, Part, Service, ServiceName, Spec, Text};

const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(super) fn of(
    spec: &Spec,
    service: &Service,
    image: &ImageFacts,
    connected: bool,
) -> BTreeMap<String, Text> {
    let mut env = BTreeMap::from([("PATH".to_owned(), Text::from(DEFAULT_PATH))]);
    env.extend(image.defaults.env.iter().map(|(name, value)| (name.clone(), value.into())));
    env.retain(|name, _| !spec.pass_env.iter().any(|passed| passed.as_str() == name));
    env.insert("HOME".to_owned(), image.survey.home().as_str().into());
    env.extend(service.env.clone());
    if connected {
        add_proxy(&mut env, spec);
    }
    env
}

/// The names that lead to `egress` on the internal networks.
pub(crate) fn egress_names(forwards: &BTreeMap<ServiceName, Forward>) -> Vec<String> {
    let reaches_host = forwards.values().any(|forward| forward.host.is_none());
    let names = forwards.keys().map(ServiceName::as_str).chain([EGRESS]);
    names.chain(reaches_host.then_some("host.docker.internal")).map(String::from).collect()
}

fn add_proxy(env: &mut BTreeMap<String, Text>, spec: &Spec) {
    let mut direct = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
    for service in &spec.services {
        direct.push(service.name.to_string());
        direct.extend(service.aliases.iter().cloned());
    }
    direct.extend(egress_names(&spec.forwards).into_iter().filter(|name| name != EGRESS));

    let url = format!("http://{EGRESS}:{PROXY_PORT}");
    for (name, value) in
        [("HTTPS_PROXY", &url), ("HTTP_PROXY", &url), ("NO_PROXY", &direct.join(","))]
    {
        env.insert(name.to_owned(), value.into());
        env.insert(name.to_lowercase(), value.into());
    }
    env.entry("NODE_USE_ENV_PROXY".to_owned()).or_insert_with(|| "1".into());

    let java = ["https", "http"]
        .map(|scheme| format!("-D{scheme}.proxyHost={EGRESS} -D{scheme}.proxyPort={PROXY_PORT}"));
    let java = format!("{} -Dhttp.nonProxyHosts={}", java.join(" "), direct.join("|"));
    let passed = spec.pass_env.iter().find(|name| name.as_str() == JAVA_OPTIONS);
    let passed = passed.map(|name| Text::Parts(vec![Part::Variable { variable: name.clone() }]));
    match env.entry(JAVA_OPTIONS.to_owned()).or_insert(passed.unwrap_or("".into())) {
        Text::Literal(own) => *own = format!("{own} {java}").trim_start().to_owned(),
        Text::Parts(parts) => parts.push(Part::Literal(format!(" {java}"))),
    }
}
