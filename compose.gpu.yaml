# Serves on an NVIDIA GPU: docker compose -f compose.yaml -f compose.gpu.yaml up --build
services:
  rollcast:
    build:
      target: gpu
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
