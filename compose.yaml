# Crewboard on PostgreSQL and Valkey. It needs two secrets in .env: see docs/deployment.md.
name: crewboard

x-crewboard: &crewboard
  build: .
  init: true
  restart: unless-stopped
  env_file: [{path: .env, required: false}] # models, providers' keys and other settings
  environment:
    CREWBOARD_HOME: /data
    CREWBOARD_SECRET_KEY: ${CREWBOARD_SECRET_KEY:?set it in .env, as docs/deployment.md shows}
    DATABASE_URL: postgresql://crewboard@postgres/crewboard
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env, as docs/deployment.md shows} # in a URL it would need escaping
    REDIS_URL: redis://valkey:6379/0
  volumes:
    - data:/data
    - ${CREWBOARD_CREWS:-./examples}:/crews:ro
  depends_on:
    postgres: {condition: service_healthy}
    valkey: {condition: service_healthy}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  web:
    <<: *crewboard
    # It answers to localhost and to IP addresses until .env sets CREWBOARD_URL. For calls from another container to
    # http://web:8000, set CREWBOARD_ALLOWED_HOSTS=web there.
    command: [serve, --host, 0.0.0.0, --no-worker]
    ports: ["${CREWBOARD_LISTEN:-127.0.0.1:8000}:8000"]

  worker:
    <<: *crewboard
    command: [worker]
    deploy: {replicas: "${CREWBOARD_WORKERS:-2}"}
    stop_grace_period: 11m # a write in flight may finish, and a tool's timeout is at most 10 minutes
    healthcheck: # a worker whose loop stops exits by itself, which leaves its two connections to check
      test:
        - CMD
        - python
        - -c
        - from os import environ as e; import psycopg, redis; psycopg.connect(e['DATABASE_URL']).close(); redis.from_url(e['REDIS_URL']).ping()
      interval: 30s
      timeout: 10s

  flower: # `docker compose --profile flower up`. It refuses to start until .env sets FLOWER_BASIC_AUTH=USER:PASSWORD.
    <<: *crewboard
    profiles: [flower]
    command: [celery, flower, --address=0.0.0.0]
    ports: ["${CREWBOARD_FLOWER_LISTEN:-127.0.0.1:5555}:5555"]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 5555)).close()"]
      interval: 30s

  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, max_connections=300] # each Crewboard process may hold 11
    environment: {POSTGRES_USER: crewboard, POSTGRES_PASSWORD: *password}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # By TCP, because the image's first start runs a temporary server on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, crewboard]
      interval: 3s
      retries: 20

  valkey:
    image: valkey/valkey:8
    restart: unless-stopped
    command: [valkey-server, --save, ""] # it holds only wake-ups, live updates and rate counts
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 3s
      retries: 20

volumes:
  data:
  postgres:
