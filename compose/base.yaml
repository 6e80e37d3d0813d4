# The hardened base of every container that Paddock makes. `manage` embeds this file and adds what
# belongs to one instance: names, images, limits, volumes, networks and the deadline.
# `manage config NAME --compose` shows the result.

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ipc: private
  # Our own program must be PID 1, and nothing may start it again by itself.
  init: false
  restart: "no"
  stop_signal: SIGTERM
  # An image's check would run its code before the release. `manage` runs it afterwards instead.
  healthcheck: {disable: true}
  logging:
    driver: json-file
    options: {max-size: 5m, max-file: "2"}

x-ours: &ours
  <<: *hardened
  user: "64999:64999"
  mem_limit: 134217728
  memswap_limit: 134217728
  cpus: 1
  pids_limit: 64

services:
  app:
    <<: *hardened
    entrypoint: [/.paddock/supervisor]
    working_dir: /
    dns_search: [.]
    sysctls: {net.ipv4.ip_unprivileged_port_start: "0"}
    ulimits: {core: 0}

  egress:
    <<: *ours
    entrypoint: [/egress-proxy]
    # The kernel charges it for the socket queues of stalled tunnels too.
    mem_limit: 536870912
    memswap_limit: 536870912
    sysctls:
      net.ipv4.ip_forward: "0"
      net.ipv4.ip_unprivileged_port_start: "0"
    ulimits: {core: 0, nofile: 8192}

  # Short-lived: the canaries of `verify`, and access to the volumes of a stopped instance.
  helper:
    <<: *ours
    entrypoint: [/.paddock/supervisor]
    network_mode: none

  # The only container that holds a capability. It runs none of the user's code, turns on
  # reverse-path filtering for the instance's own bridges, and exits before the app is released.
  seal:
    <<: *ours
    entrypoint: [/.paddock/supervisor]
    user: "0:0"
    cap_add: [NET_ADMIN]
    network_mode: host
    userns_mode: host
