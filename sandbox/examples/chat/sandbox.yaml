# Each user's sandbox. It reaches no host until you list one under `egress`.
build: .
ttl: 1h
limits: {memory: 512m, cpus: 1, disk: 1g}
