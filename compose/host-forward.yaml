# Overlay for `forwards` to the host, whose loopback `egress` cannot reach. The sidecar is the
# base's `egress` with these keys changed. It listens only on Unix sockets in a volume.
services:
  host-forward:
    network_mode: host
    sysctls: {}
