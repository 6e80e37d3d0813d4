//! The page's files, as they lie in the source.

macro_rules! files {
    ($($kind:literal: $($name:literal)+;)+) => {
        &[$($(($name, $kind, include_str!(concat!("assets/", $name)))),+),+]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "text/html": "index.html";
    "image/svg+xml": "icon.svg";
    "text/css": "page.css" "instance.css";
    "text/javascript": "main.js" "api.js" "dom.js" "words.js" "notices.js" "actions.js" "meters.js"
        "list.js" "instance.js" "network.js" "hosts.js" "chart.js" "changes.js" "diff.js" "logs.js"
        "grants.js" "verify.js";
};

/// Its type and its content.
pub(super) fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    FILES.iter().find(|(name, ..)| *name == wanted).map(|(_, kind, content)| (*kind, *content))
}
