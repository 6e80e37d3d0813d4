//! What an app holds in place of a key.

use host::random;

const MARK: &str = "paddock-placeholder-";

/// How makers begin their keys. Clients check these, or choose by them how to send the key. They
/// are listed, since a rule could take part of a password for one.
const PUBLIC_PREFIXES: [&str; 24] = [
    "AIza",
    "at-",
    "gho_",
    "ghp_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "gsk_",
    "hf_",
    "npm_",
    "pypi-",
    "sk-",
    "sk-ant-",
    "sk-ant-api03-",
    "sk-ant-oat01-",
    "sk-or-v1-",
    "sk-proj-",
    "sk-svcacct-",
    "sk_live_",
    "sk_test_",
    "xai-",
    "xoxb-",
    "xoxp-",
];

/// Random, so that it occurs in no request by chance. It is worthless outside its instance.
pub(crate) fn new(key: &str) -> String {
    format!("{}{MARK}{}", prefix(key), [(); 4].map(|()| random::suffix()).concat())
}

pub(crate) fn is_one(text: &str) -> bool {
    let digits = text[prefix(text).len()..].strip_prefix(MARK).unwrap_or_default();
    digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn prefix(key: &str) -> &'static str {
    let fitting = PUBLIC_PREFIXES.into_iter().filter(|prefix| key.starts_with(prefix));
    fitting.max_by_key(|prefix| prefix.len()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_a_public_prefix_and_nothing_else_of_the_key() {
        for (key, kept) in [
            ("sk-ant-oat01-Ab-cd", "sk-ant-oat01-"),
            ("sk-ant-api99-Ab-cd", "sk-ant-"),
            ("sk-horse-battery", "sk-"),
            ("correct-horse-battery", ""),
        ] {
            let placeholder = new(key);
            assert_eq!(placeholder.split_once(MARK).unwrap().0, kept);
            assert!(is_one(&placeholder) && !is_one(key) && !is_one(&format!("x{placeholder}")));
        }
    }
}
