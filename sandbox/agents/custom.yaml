# Any command, or with none a shell. Give it keys with --secret and hosts with --allow.
run: |
  [ $# -gt 0 ] || set -- "${SHELL:-sh}"
  exec "$@"
