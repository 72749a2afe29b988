name: lookalike

services:
  lookalike:
    image: lookalike
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      LOOKALIKE_API_KEY: ${LOOKALIKE_API_KEY:?Set it to a long random text, such as from `openssl rand -hex 24`}
    # Published ports bypass the host's firewall, so other machines are let in only on request.
    ports:
      - ${PUBLISH_ON:-127.0.0.1}:50051:50051
      - ${PUBLISH_ON:-127.0.0.1}:8080:8080
    volumes:
      - data:/data
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    init: true
    restart: unless-stopped
    stop_grace_period: 30s

volumes:
  data:
