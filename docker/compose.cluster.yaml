# Two servers on PostgreSQL, and a Dask cluster to index with. docs/scaling.md says how to use it.
name: lookalike-cluster

x-lookalike: &lookalike
  image: lookalike-cluster
  pull_policy: never
  read_only: true
  tmpfs:
    - /tmp
  cap_drop:
    - ALL
  security_opt:
    - no-new-privileges:true
  init: true
  restart: unless-stopped

x-api-key: &api-key ${LOOKALIKE_API_KEY:?Set it to a long random text, such as from `openssl rand -hex 24`}
x-password: &password ${POSTGRES_PASSWORD:?Set it to a long random text, such as from `openssl rand -hex 24`}

# An item's id is its file's path, so the folder is at the same place wherever it is read.
x-photos: &photos
  type: bind
  source: ${PHOTOS:?Set it to the absolute path of the folder of photos}
  target: /photos
  read_only: true
  bind:
    create_host_path: false

x-server: &server
  <<: *lookalike
  environment:
    LOOKALIKE_API_KEY: *api-key
    LOOKALIKE_BACKEND: postgresql://lookalike@postgres/lookalike
    # Apart from the URL, so that it needs no escaping.
    PGPASSWORD: *password
  networks: [default, database]
  depends_on:
    postgres:
      condition: service_healthy
  stop_grace_period: 30s

services:
  postgres:
    image: pgvector/pgvector:pg17
    environment:
      POSTGRES_USER: lookalike
      POSTGRES_PASSWORD: *password
    command: [postgres, -c, "shared_buffers=${SHARED_BUFFERS:-1GB}", -c, maintenance_work_mem=1GB]
    # Parallel queries and index builds need more than Docker's 64 MB.
    shm_size: 2gb
    volumes:
      - database:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      # Over TCP, which is closed while the first start sets the database up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=lookalike]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  server1:
    <<: *server
    # The one image that all but the database run.
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        EXTRAS: postgres,dask${MORE_EXTRAS:+,$MORE_EXTRAS}
    # Published ports bypass the host's firewall, so other machines are let in only on request.
    ports:
      - ${PUBLISH_ON:-127.0.0.1}:50051:50051
      - ${PUBLISH_ON:-127.0.0.1}:8080:8080

  server2:
    <<: *server
    ports:
      - ${PUBLISH_ON:-127.0.0.1}:50052:50051
      - ${PUBLISH_ON:-127.0.0.1}:8081:8080

  # A scheduler runs whatever it is sent. Never publish its ports or the workers'.
  scheduler:
    <<: *lookalike
    entrypoint: [dask, scheduler]
    command: [--host=scheduler, --port=8786, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
    networks: [dask]
    healthcheck:
      disable: true

  worker:
    <<: *lookalike
    entrypoint: [dask, worker]
    command: ["tcp://scheduler:8786", --interface=eth0, --nthreads=1, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
    volumes:
      - *photos
    networks: [dask]
    depends_on: [scheduler]
    healthcheck:
      disable: true
    deploy:
      replicas: ${WORKERS:-2}

  # For `docker compose run --rm cli add ...`.
  cli:
    <<: *lookalike
    profiles: [cli]
    environment:
      LOOKALIKE_API_KEY: *api-key
      LOOKALIKE_SERVER: server1:50051,server2:50051
      LOOKALIKE_LOG_FORMAT: text
      LOOKALIKE_LOG_LEVEL: warning
    volumes:
      - *photos
    networks: [default, dask]
    healthcheck:
      disable: true
    restart: "no"

networks:
  database:
    internal: true
  dask:
    internal: true

volumes:
  database:
