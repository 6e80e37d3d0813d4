ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3 postgresql-client-15 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY *.py ./
