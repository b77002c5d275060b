# docker compose -f docker/compose.yaml up --detach --build
# docs/deployment.md explains the settings.
name: ipcpipe

x-container: &container
  image: ${IMAGE:-ipcpipe:local}
  pull_policy: never # It is built here. A registry's image of this name would be a stranger's.
  restart: unless-stopped
  stop_grace_period: 10s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

# CUDA shares memory and events only between distinct PIDs that have the same /dev/shm.
x-member: &member
  <<: *container
  ipc: service:anchor
  pid: service:anchor
  depends_on:
    anchor: &anchor { condition: service_started, restart: true }

x-gpu: &gpu
  resources:
    reservations:
      devices:
        - driver: nvidia
          device_ids: ["${GPU:-0}"]
          capabilities: [gpu]

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 60s

services:
  # It lends its namespaces and does nothing else, because its exit kills all the others.
  anchor:
    <<: *container
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        BASE_IMAGE: ${BASE_IMAGE:-python:3.12-slim}
        CUDA_EXTRA: ${CUDA_EXTRA:-cuda13}
    command: [sleep, infinity]
    init: true # A bare PID 1 would ignore SIGTERM, and reap no orphans.
    ipc: shareable
    shm_size: ${SHM_SIZE:-1g}
    network_mode: none

  producer:
    <<: *member
    depends_on:
      anchor: *anchor
      # So the recorder stops later, and gets the last block.
      recorder: { condition: service_started, required: false }
    # SOURCE is split into words, so that it can bring its own options.
    command: [sh, -fc, exec ipcpipe produce rx --device $$DEVICE --source $$SOURCE]
    environment:
      DEVICE: cuda
      SOURCE: ${SOURCE:-tone --bytes-per-second 2MB}
    ports: ["${UDP_ADDRESS:-127.0.0.1}:${UDP_PORT:-4991}:4991/udp"]
    deploy: *gpu
    healthcheck:
      <<: *health
      test: [CMD, ipcpipe, status, rx, --wait, "0"]

  # Each start names a new output, so a restart neither replaces the last nor is refused by it.
  spectrum:
    <<: *member
    # Lossy, so that drawing the plot never holds a live source back.
    command:
      - sh
      - -c
      - >-
        exec ipcpipe consume rx spectrum --device $$DEVICE --reconnect --lossy --interval 5
        --output spectrum-$$(date -u +%Y%m%dT%H%M%S.%3NZ).png
    environment:
      DEVICE: cuda
    volumes: ["${DATA:-data}:/data"]
    network_mode: none
    deploy: *gpu
    healthcheck:
      <<: *health
      test: [CMD, ipcpipe, status, rx, --wait, "0", --reader, spectrum]

  recorder:
    <<: *member
    profiles: [record]
    # Split files are one numbered series, so that KEEP_BYTES counts those of earlier starts too.
    command:
      - sh
      - -c
      - >-
        if [ -n "$$SPLIT_SECONDS$$SPLIT_BYTES" ]; then part="{index}";
        else part=$$(date -u +%Y%m%dT%H%M%S.%3NZ); fi;
        exec ipcpipe consume rx record --reconnect --output "rx-$$part.sigmf-data"
        $${SPLIT_SECONDS:+--split-seconds="$$SPLIT_SECONDS"}
        $${SPLIT_BYTES:+--split-bytes="$$SPLIT_BYTES"}
        $${KEEP_BYTES:+--keep-bytes="$$KEEP_BYTES"}
    environment:
      SPLIT_SECONDS: ${SPLIT_SECONDS:-}
      SPLIT_BYTES: ${SPLIT_BYTES:-}
      KEEP_BYTES: ${KEEP_BYTES:-}
    volumes: ["${DATA:-data}:/data"]
    network_mode: none
    healthcheck:
      <<: *health
      test: [CMD, ipcpipe, status, rx, --wait, "0", --reader, record]

  metrics:
    <<: *member
    # Every interface of the container. `ports` decides who can reach it.
    command: [ipcpipe, metrics, --host, 0.0.0.0, --port, "9464"]
    ports: ["${METRICS_ADDRESS:-127.0.0.1}:${METRICS_PORT:-9464}:9464"]
    healthcheck:
      <<: *health
      test:
        - CMD
        - python3
        - -c
        - >-
          import http.client as http; c = http.HTTPConnection("127.0.0.1", 9464);
          c.request("GET", "/metrics"); r = c.getresponse(); r.read(); assert r.status == 200

  # It reads on the CPU, so it needs no GPU.
  view:
    <<: *member
    command: [ipcpipe, view, --host, 0.0.0.0, --port, "9465"]
    # The page shows the data and has no password, so only this host may reach it.
    ports: ["127.0.0.1:${VIEW_PORT:-9465}:9465"]
    healthcheck:
      <<: *health
      test:
        - CMD
        - python3
        - -c
        - >-
          import http.client as http; c = http.HTTPConnection("127.0.0.1", 9465);
          c.request("GET", "/"); r = c.getresponse(); r.read(); assert r.status == 200

volumes:
  data:
