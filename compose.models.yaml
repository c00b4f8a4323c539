# Serves your bundles in place of the demo: docker compose -f compose.yaml -f compose.models.yaml up
services:
  rollcast:
    volumes:
      - type: bind
        source: ${MODELS:-./models}
        target: /models
        read_only: true
        bind:
          create_host_path: false
    depends_on: !override
      redis:
        condition: service_healthy

  demo-model:
    profiles: [demo]

  demo-feed:
    profiles: [demo]
