//! Turns `sandbox.yaml` into a spec. Relative paths start at the file's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{self, Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use egress_policy::HTTPS_PORT;
use host::Homes;
use model::spec::{
    Build, BuildNetwork, Forward, HostMount, Image, Port, Service, Spec, Text, UpstreamProxy,
    VariableName,
};
use report::{Hint, events};
use wire::Secret;

use super::endpoints::ProxyUrl;
use super::file::{self, BuildArguments, SettingsFile};
use super::{Variables, flags};
use crate::parse::{PlainCommand, ShortOr};
use crate::{hosts, text_file, trust};

/// The image that the file names or builds, unless it names a Compose file or nothing.
pub(super) fn image(file: &SettingsFile) -> Result<Option<Image>> {
    file.source.at(if file.build.is_some() { "build" } else { "compose" }, || {
        ensure!(file.apps_named() <= 1, "give only one of `image`, `build` and `compose`");
        let built = file.built().map(|it| build(it, file)).transpose()?;
        Ok(built.map(Image::Build).or(file.image.clone().map(Image::named)))
    })
}

fn build(stated: &ShortOr<file::BuildSection>, file: &SettingsFile) -> Result<Build> {
    let build = match stated {
        ShortOr::Short(context) => Build { context: context.into(), ..Build::default() },
        ShortOr::Long(long) => Build {
            context: long.context.clone(),
            dockerfile: long.dockerfile.clone(),
            inline: None,
            target: long.target.clone(),
            args: stated_arguments(file)?,
        },
    };
    let context = file.folder().join(&build.context);
    let context = context.canonicalize().with_context(|| context.display().to_string())?;
    Ok(Build { context, ..build })
}

pub(super) fn stated_arguments(file: &SettingsFile) -> Result<BTreeMap<String, String>> {
    let stated = file.build_options().and_then(|build| build.args.as_ref());
    Ok(stated.map(build_arguments).transpose()?.unwrap_or_default())
}

fn build_network(file: &SettingsFile, folder: &Path) -> Result<BuildNetwork> {
    let Some(build) = file.build_options() else { return Ok(BuildNetwork::Public) };
    match (&build.egress, build.network) {
        (None, None) => Ok(BuildNetwork::Public),
        (None, Some(file::NetworkSetting::Open)) => Ok(BuildNetwork::Open),
        (Some(list), None) => {
            hosts::expand(list.0.iter().map(|entry| &entry.0), folder).map(BuildNetwork::Listed)
        }
        (Some(_), Some(_)) => bail!("give only one of `egress` and `network: open`"),
    }
}

pub(super) fn apply(
    file: SettingsFile,
    is_stack: bool,
    variables: &Variables,
    spec: &mut Spec,
) -> Result<()> {
    let Some(path) = &file.source.path().map(Path::to_owned) else { return Ok(()) };
    let folder = path.parent().unwrap_or(path);
    file.check()?;
    apply_to_services(&file, is_stack, &mut spec.services)?;
    spec.policy_files.extend(file.granting_files(folder));
    spec.policy_files.insert(path.to_owned());
    spec.settings_file = Some(path.to_owned());
    spec.build_network = file.source.at("build", || build_network(&file, folder))?;
    let proxy_variables = proxy_variables(&file, variables);
    if let Some(stated) = &file.workspace {
        let whole = || Ok(path::absolute(folder.join(Homes::find()?.expand(stated)?))?);
        spec.workspace = Some(file.source.at("workspace", whole)?);
    }
    spec.include = file.include.0.into_iter().collect();
    spec.port_hosts = file.port_hosts.0.into_iter().map(|host| host.0).collect();
    let egress = file.egress.unwrap_or_default();
    let source = &file.source;
    spec.egress = source.at("egress", || hosts::expand(egress.0.iter().map(|it| &it.0), folder))?;
    spec.pass_env.extend(file.pass_env.0);
    for mount in file.mounts.0 {
        spec.mounts.extend(source.at("mounts", || host_mount(mount, folder, variables))?);
    }
    for (name, file::ForwardSection { to, token }) in file.forwards.0 {
        spec.forwards.insert(name, Forward { host: to.0.host, port: to.0.port, token });
    }
    for (name, secret) in file.secrets.0 {
        let hosts = source.at("secrets", || {
            let hosts = hosts::expand(secret.hosts.0.iter().map(|entry| &entry.0), folder)?;
            ensure!(!hosts.is_empty(), "list the hosts that may receive {name}");
            Ok(hosts)
        })?;
        if !secret.headers.0.is_empty() {
            let headers = secret.headers.0.into_iter().map(|header| header.0);
            spec.secret_headers.insert(name.clone(), headers.collect());
        }
        spec.secrets.insert(name, hosts);
    }
    for (file::RuledHost(host), rules) in file.rules.0 {
        source.at("rules", || {
            ensure!(!rules.0.is_empty(), "list the requests that {host} may get, or leave it out");
            Ok(())
        })?;
        spec.rules.insert(host, rules.0);
    }
    spec.ask = file.ask;
    spec.runtime = file.runtime;
    // `egress` has one port 443.
    let is_port_free = spec.forwards.values().all(|forward| forward.port != HTTPS_PORT);
    spec.transparent = file.transparent.map_or(is_port_free, |stated| stated.0.0);
    let url = source.at("upstream_proxy", || proxy_url(file.upstream_proxy, variables))?;
    spec.upstream_proxy = url.map(|url| UpstreamProxy {
        host: url.host,
        port: url.port,
        secret_variables: url.credentials.iter().flat_map(|_| proxy_variables.clone()).collect(),
        credentials_in: url.credentials.map(|_| path.to_owned()),
    });
    let roots = file.extra_ca.map(|stated| source.at("extra_ca", || certificates(stated, folder)));
    spec.extra_ca = roots.transpose()?;
    spec.dns = file.dns.0;
    Ok(())
}

/// `user:password` for the upstream proxy. They are not stored, so each start reads them again.
pub fn proxy_credentials(proxy: &UpstreamProxy, variables: &Variables) -> Result<Option<Secret>> {
    let Some(path) = &proxy.credentials_in else { return Ok(None) };
    let file =
        SettingsFile::read(path).context("the upstream proxy's credentials are not stored")?;
    let url = file.source.at("upstream_proxy", || proxy_url(file.upstream_proxy, variables))?;
    let url = url.filter(|url| (&url.host, url.port) == (&proxy.host, proxy.port));
    let url = url.with_context(|| format!("{} now names another upstream_proxy", path.display()));
    Ok(url.hint("stop the instance, and start it with -f and that file")?.credentials)
}

fn apply_to_services(file: &SettingsFile, is_stack: bool, services: &mut [Service]) -> Result<()> {
    let for_one_app = [
        ("command", file.command.is_some()),
        ("port", file.port.is_some()),
        ("persist", !file.persist.0.is_empty()),
        ("writable", !file.writable.0.is_empty()),
    ];
    if let Some((key, _)) = for_one_app.iter().find(|(_, given)| *given && is_stack) {
        let remedy =
            "set it in the Compose file, or per service: `services: {db: {writable: [/var/log]}}`";
        return file.source.at(key, || {
            Err(anyhow!("it does not go with `compose`, or a folder's Compose file").hint(remedy))
        });
    }
    for service in services.iter_mut() {
        for (name, value) in &file.env.0 {
            service.env.entry(name.to_string()).or_insert_with(|| value.into());
        }
        service.persist.extend(file.persist.0.iter().cloned());
        file.writable.0.iter().for_each(|path| service.make_writable(path));
        if let Some(ShortOr::Short(PlainCommand(words)) | ShortOr::Long(words)) = &file.command {
            service.command = Some(words.iter().map(Text::from).collect());
        }
        if let Some(port) = &file.port {
            service.ports = Some(vec![Port { app: port.0.0, preferred: None }]);
        }
    }
    for (name, extra) in &file.services.0 {
        let service = services.iter_mut().find(|service| service.name == *name);
        let service = file
            .source
            .at("services", || service.with_context(|| format!("there is no service `{name}`")))?;
        service.user = extra.user.clone().or(service.user.take());
        service.persist.extend(extra.persist.0.iter().cloned());
        extra.writable.0.iter().for_each(|path| service.make_writable(path));
    }
    Ok(())
}

fn build_arguments(arguments: &BuildArguments) -> Result<BTreeMap<String, String>> {
    use serde_yaml::Value;
    match arguments {
        BuildArguments::List(items) => items.iter().map(|item| flags::assignment(item)).collect(),
        BuildArguments::Map(map) => map
            .iter()
            .map(|(name, value)| match value {
                Value::String(text) => Ok((name.clone(), text.clone())),
                Value::Bool(flag) => Ok((name.clone(), flag.to_string())),
                Value::Number(whole) if !whole.is_f64() => Ok((name.clone(), whole.to_string())),
                // YAML would turn 3.10 into 3.1.
                _ => bail!("build.args.{name}: put its value in quotes"),
            })
            .collect(),
    }
}

fn host_mount(
    mount: file::MountSection,
    folder: &Path,
    variables: &Variables,
) -> Result<Option<HostMount>> {
    let file::MountSection { from, to, optional } = mount;
    match variables.expand(&from).with_context(|| from.clone())? {
        Some(path) => Ok(Some(HostMount { from: folder.join(Homes::find()?.expand(&path)?), to })),
        None if optional => {
            events::note(format!("note: {to} is not mounted, since {from} is not set"));
            Ok(None)
        }
        None => {
            Err(anyhow!("{from} is not set").hint("export it, or mark the mount `optional: true`"))
        }
    }
}

pub(super) fn proxy_variables(
    file: &SettingsFile,
    variables: &Variables,
) -> BTreeSet<VariableName> {
    variables.referred_to(file.upstream_proxy.as_deref().unwrap_or_default())
}

fn proxy_url(text: Option<String>, variables: &Variables) -> Result<Option<ProxyUrl>> {
    let read = |text: String| {
        let url = variables.expand(&text)?.context("it refers to a variable that is not set");
        url.hint("export that variable or put it in .env; write a literal $ as %24")?.parse()
    };
    text.map(read).transpose()
}

/// Only the certificates, so that a private key in the same file is not stored or shown to the app.
fn certificates(stated: String, folder: &Path) -> Result<String> {
    let remedy = "extra_ca takes PEM; `openssl x509 -inform der -in FILE` converts from DER";
    let path = folder.join(&stated);
    let (what, text) = match file::is_pem(&stated) {
        true => ("it".to_owned(), stated),
        false => (path.display().to_string(), text_file::read(&path).hint(remedy)?),
    };
    let blocks = pem::parse_many(text).with_context(|| format!("{what} is damaged"))?;
    let certificates = blocks.iter().filter(|block| block.tag() == "CERTIFICATE");
    let text: String = certificates.map(|block| trust::pem(block.contents())).collect();
    if text.is_empty() {
        return Err(anyhow!("{what} holds no certificate").hint(remedy));
    }
    Ok(text)
}
