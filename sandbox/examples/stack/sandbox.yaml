# A web app, a worker and PostgreSQL. See docs/stacks.md.
#
#   manage start notes
#   curl -d 'hello, world' http://127.0.0.1:8080/
#   curl http://127.0.0.1:8080/
compose: ./compose.yaml
env: {BASE_IMAGE: "debian:bookworm-slim"}
pass_env: [DB_PASSWORD]
limits: {memory: 512m}
