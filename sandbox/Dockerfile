# The toolbox: the image in which `manage run` and `manage mcp` work unless told otherwise.
#
# `manage` embeds this file and builds it without a context, so it can COPY nothing. BASE is any
# Debian image that has node and npm.
ARG BASE=node:22-bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        bash bc ca-certificates curl gawk gcc git gzip jq libc6-dev make procps \
        python-is-python3 python3 python3-pip python3-venv ripgrep sed tar tree unzip \
    && rm -rf /var/lib/apt/lists/* \
    && npm --version

# The node images give uid 1000 to a user of their own.
RUN if taken=$(id --name --user 1000 2>/dev/null); then userdel --remove "$taken"; fi \
    && groupadd --gid 1000 agent \
    && useradd --uid 1000 --gid 1000 --create-home --shell /bin/bash agent \
    && install --directory --owner agent --group agent /home/agent/workspace

# The root is read-only in a sandbox, so pip and npm install under ~/.local. pip goes there by
# itself once it may ignore that Debian manages this Python.
ENV PATH=/home/agent/workspace/node_modules/.bin:/home/agent/.local/bin:${PATH} \
    NPM_CONFIG_PREFIX=/home/agent/.local \
    NPM_CONFIG_UPDATE_NOTIFIER=false \
    PIP_BREAK_SYSTEM_PACKAGES=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    LANG=C.UTF-8 \
    SHELL=/bin/bash

# Debian's /etc/profile gives a login shell a PATH of its own.
RUN echo "export PATH=${PATH}" > /etc/profile.d/toolbox.sh

USER agent
WORKDIR /home/agent/workspace

# With no command an instance idles until its deadline, and has no process whose end would stop it.
ENTRYPOINT []
CMD []
