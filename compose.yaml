# walfeed with a PostgreSQL to try it on. The passwords are for that alone.
#
#   docker compose up --build
#   docker compose exec postgres psql -U postgres shop -c "INSERT INTO orders (total) VALUES (5)"
#   docker compose down --volumes
#
# Events appear in walfeed's output, and the status page is at http://127.0.0.1:7432/.
services:
  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=10GB]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: postgres
    volumes:
      - postgres:/var/lib/postgresql
      - ./packaging/compose-init.sh:/docker-entrypoint-initdb.d/walfeed.sh:ro
    healthcheck:
      # Over TCP, which the server that runs the script above does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 30

  walfeed:
    build: .
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      WALFEED_SOURCE: postgres://walfeed@postgres/shop
      PGPASSWORD: walfeed
    ports:
      - 127.0.0.1:7432:7432
    volumes:
      - walfeed:/var/lib/walfeed
    restart: unless-stopped

volumes:
  postgres:
  walfeed:
