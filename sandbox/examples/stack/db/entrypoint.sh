#!/bin/bash
# Creates the database on the first start, then runs the command.
set -euo pipefail

if ((EUID == 0)); then
  chown -R postgres: "$PGDATA"
  exec setpriv --reuid=postgres --regid=postgres --init-groups bash "$0" "$@"
fi

if [[ ! -e $PGDATA/PG_VERSION ]]; then
  initdb --username="$POSTGRES_USER" --pwfile=<(echo "$POSTGRES_PASSWORD") --auth=scram-sha-256
  echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
  export PGPASSWORD=$POSTGRES_PASSWORD
  pg_ctl start --options="-c listen_addresses=''"
  createdb --username="$POSTGRES_USER" "$POSTGRES_USER"
  psql --username="$POSTGRES_USER" --set=ON_ERROR_STOP=1 --file=/schema.sql
  pg_ctl stop
fi
exec "$@"
