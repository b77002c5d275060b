# The same stack with no GPU:
# docker compose -f docker/compose.yaml -f docker/compose.cpu.yaml up --detach --build
services:
  anchor:
    build:
      args:
        CUDA_EXTRA: ""

  producer:
    environment:
      DEVICE: cpu
    deploy: !reset null

  spectrum:
    environment:
      DEVICE: cpu
    deploy: !reset null
