# An app that needs a private runtime and a skill folder, which stay out of its image.
# See docs/stacks.md.
#
#   PPT_RUNTIME_HOST_DIR=/opt/slides/runtime PPT_SKILL_HOST_DIR=/opt/slides/skill manage start slides
build: ./app
port: 8000
mounts:
  - {from: "${PPT_RUNTIME_HOST_DIR}", to: /opt/ppt-runtime, optional: true}
  - {from: "${PPT_SKILL_HOST_DIR}", to: /opt/ppt-skill, optional: true}
