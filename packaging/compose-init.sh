#!/bin/sh
# Prepares the PostgreSQL of compose.yaml, once, when its volume is new.
set -e

# The image's own line says "all", which does not cover physical replication.
echo 'host replication walfeed all scram-sha-256' >>"$PGDATA/pg_hba.conf"

psql --set ON_ERROR_STOP=1 --username "$POSTGRES_USER" --dbname "$POSTGRES_DB" <<'SQL'
CREATE ROLE walfeed LOGIN REPLICATION PASSWORD 'walfeed' IN ROLE pg_read_all_data;
CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, total numeric NOT NULL);
INSERT INTO orders (total) VALUES (19.90), (7.25);
SQL
