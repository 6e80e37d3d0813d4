# Claude Code. Its makers ship the program in their Python SDK.
keys:
  - CLAUDE_CODE_OAUTH_TOKEN: [api.anthropic.com]    # a subscription's, from `claude setup-token`
  - ANTHROPIC_API_KEY: [api.anthropic.com]

install: |
  python3 -m pip install --no-cache-dir --no-deps --target /opt/claude claude-agent-sdk
  ln -sf /opt/claude/claude_agent_sdk/_bundled/claude /usr/local/bin/claude

bring:
  - .claude/CLAUDE.md
  - .claude/settings.json
  - .claude/keybindings.json
  - .claude/agents
  - .claude/commands
  - .claude/rules
  - .claude/skills

run: |
  export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1
  export DISABLE_INSTALLATION_CHECKS=1
  mkdir -p ~/.claude
  python3 -I - <<'PYTHON'
  import contextlib, json, os, pathlib

  @contextlib.contextmanager
  def edited(name):
      file = pathlib.Path.home() / name
      content = json.loads(file.read_bytes() or "{}") if file.exists() else {}
      yield content
      file.write_text(json.dumps(content, indent=2))

  # The answers to its first-run questions.
  with edited(".claude.json") as state:
      state["hasCompletedOnboarding"] = True
      state.setdefault("projects", {}).setdefault(os.getcwd(), {})["hasTrustDialogAccepted"] = True
      state["customApiKeyResponses"] = {"approved": [os.environ.get("ANTHROPIC_API_KEY", "")[-20:]]}

  # Settings that you bring arrive with their logins emptied, and these would hide the placeholder.
  with edited(".claude/settings.json") as settings:
      settings.pop("apiKeyHelper", None)
      settings["env"] = {name: value for name, value in settings.get("env", {}).items() if value != ""}
  PYTHON

  # Its own --continue passes over what was said with -p.
  last=$(ls -t ~/.claude/projects/*/*.jsonl 2>/dev/null | xargs -r grep -l '"type":"user"' | head -n 1)
  case " $* " in
    *" -c "* | *" --continue "* | *" -r "* | *" --resume"* | *" --session-id"*) ;;
    *) [ -z "$PADDOCK_RESUME" ] || [ -z "$last" ] || set -- --resume "$(basename "$last" .jsonl)" "$@" ;;
  esac
  exec claude --dangerously-skip-permissions \
    --settings '{"sandbox": {"enabled": false}, "skipDangerousModePermissionPrompt": true}' "$@"
