//! What the host's tools run or obey with no deliberate act: on a commit, on entering or opening
//! the folder, or as an agent starts.

use std::sync::LazyLock;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// Each matches the end of a folded path. Everything below a match is held too.
const PLACES: [&str; 14] = [
    // Hooks, and the settings of what installs them.
    "{.githooks,.git-hooks,.husky,.huskyrc*,.overcommit.yml,.simple-git-hooks.*,.cargo-husky}",
    "{.pre-commit-config.y*ml,prek.toml,.lintstagedrc*,lint-staged.config.*}",
    "{.lefthook*,lefthook.*,lefthook-local.*}",
    "{.hg,.jj,.sl,.svn,.gitconfig}",
    // Shells, and what they load on entering a folder.
    "{.envrc,.envrc.*,.direnv,.autoenv*,.rvmrc,.mise*,mise.toml,mise.*.toml,mise/conf*}",
    "{.bashrc,.bash_profile,.bash_login,.profile,.zshrc,.zshenv,.zprofile}",
    // Editors and debuggers.
    "{.vscode,*.code-workspace,.idea,.zed,.helix,.fleet,.devcontainer,.devcontainer.json}",
    "{.exrc,.vimrc,.lvimrc,.nvimrc,.nvim.lua,.lazy.lua,.dir-locals*.el,.gdbinit,.lldbinit}",
    "{.cargo/config,.cargo/config.toml,rust-toolchain,rust-toolchain.toml}",
    // Agents.
    "{.mcp.json,.claude,.codex,.cursor,.gemini,.windsurf,.continue,.kiro,.roo,.amazonq,.qwen}",
    "{.opencode,opencode.json*,.aider.conf.yml,.crush.json,.clinerules/hooks,.github/hooks}",
    // Interpreters, as they start.
    ".rprofile",
    "site-packages/*.pth",
    "site-packages/{site,user}customize.py",
];

/// Whether this is the name of a parent in [`PLACES`]. As a link, it would make a harmless path
/// elsewhere act as that place.
pub(crate) fn leads_to_a_place(folded_name: &str) -> bool {
    [".cargo", ".clinerules", ".config", ".github", "mise", "site-packages"].contains(&folded_name)
}

pub(crate) fn is_run_unasked(folded_path: &str) -> bool {
    static SET: LazyLock<GlobSet> = LazyLock::new(|| {
        let mut set = GlobSetBuilder::new();
        for place in PLACES {
            let glob = GlobBuilder::new(&format!("**/{place}")).literal_separator(true).build();
            set.add(glob.expect("the patterns are ours"));
        }
        set.build().expect("the patterns are ours")
    });
    SET.is_match(folded_path)
}
