# Overlay for `mounts`, and for a stack's file copies. `manage` adds this entry once for each, with
# its own source and target.
services:
  app:
    volumes:
      - {type: bind, source: /source, target: /target, read_only: true, bind: {propagation: rprivate}}
