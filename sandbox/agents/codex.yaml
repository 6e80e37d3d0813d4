# Codex.
keys:
  - CODEX_ACCESS_TOKEN: [chatgpt.com, auth.openai.com]    # a subscription's personal access token
  - OPENAI_API_KEY: [api.openai.com]

install: |
  python3 -m pip install --no-cache-dir --no-deps --target /opt/codex openai-codex-cli-bin
  ln -sf /opt/codex/codex_cli_bin/bin/codex /usr/local/bin/codex

bring:
  - .codex/AGENTS.md
  - .codex/config.toml
  - .codex/prompts
  - .codex/skills

run: |
  mkdir -p ~/.codex
  rm -f ~/.codex/auth.json
  if [ "$OPENAI_API_KEY" ]; then
    printenv OPENAI_API_KEY | codex -c cli_auth_credentials_store=file login --with-api-key 2>/dev/null
  fi

  if [ "$PADDOCK_RESUME" ] && [ -d ~/.codex/sessions ]; then
    case "$1 $2" in
      "exec resume" | "exec fork" | "exec review" | "resume "* | "fork "* | "review "*) ;;
      "exec "*) shift; set -- exec resume --last "$@" ;;
      *) set -- resume --last --include-non-interactive "$@" ;;
    esac
  fi
  exec codex -c sandbox_mode=danger-full-access -c approval_policy=never \
    -c "projects={'$PWD'={trust_level='trusted'}}" -c cli_auth_credentials_store=file \
    -c check_for_update_on_startup=false -c analytics.enabled=false \
    -c features.daemon_auto_start=false -c features.plugins=false "$@"
