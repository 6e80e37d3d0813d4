# Aider. It chooses among providers by `--model`, so it gets each of these keys that you have.
takes_every_key: true
keys:
  - ANTHROPIC_API_KEY: [api.anthropic.com]
  - OPENAI_API_KEY: [api.openai.com]
  - GEMINI_API_KEY: [generativelanguage.googleapis.com]
  - DEEPSEEK_API_KEY: [api.deepseek.com]
  - OPENROUTER_API_KEY: [openrouter.ai]

install: |
  python3 -m venv /opt/aider
  /opt/aider/bin/pip install --no-cache-dir aider-chat
  # It has no setting for this cache, which would lie in the repository and come back with a pull.
  cat >/usr/local/bin/aider <<'PYTHON'
  #!/opt/aider/bin/python
  import os, sys
  from aider import main, repomap
  repomap.RepoMap.TAGS_CACHE_DIR = os.path.expanduser("~/.aider/tags")
  sys.exit(main.main())
  PYTHON
  chmod +x /usr/local/bin/aider

env:
  LITELLM_LOCAL_MODEL_COST_MAP: "True"

bring:
  - .aider.conf.yml
  - .aider.model.settings.yml
  - .aider.model.metadata.json

run: |
  mkdir -p ~/.aider/caches
  # Its list of models, which it would otherwise fetch from another host each day.
  cp /opt/aider/lib/*/site-packages/litellm/model_prices_and_context_window_backup.json \
    ~/.aider/caches/model_prices_and_context_window.json
  [ "$PADDOCK_RESUME" ] || rm -f ~/.aider/chat.md
  exec aider --yes-always --no-check-update --no-show-release-notes --no-analytics --no-gitignore \
    --no-detect-urls --restore-chat-history --chat-history-file ~/.aider/chat.md \
    --input-history-file ~/.aider/input "$@"
