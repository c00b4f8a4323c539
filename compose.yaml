# Rollcast with a demo model and feed, Redis, Prometheus and Grafana. See docs/deployment.md.
name: rollcast

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-serve-image: &serve-image
  context: .
  dockerfile: docker/Dockerfile
  target: serve

x-train-image: &train-image
  <<: *serve-image
  target: train
  args: [TORCH_INDEX_URL]

services:
  init:
    <<: *confined
    build: *serve-image
    command: [make-secrets, /secrets, "redis:6379"]
    network_mode: none
    healthcheck:
      disable: true
    volumes:
      - write-key:/secrets/write
      - read-key:/secrets/read
      - redis-password:/secrets/redis
      - grafana-password:/secrets/grafana

  # Apart from init, so that whoever brings their own models never builds the training image.
  demo-model:
    <<: *confined
    build: *train-image
    command: [make-demo-model, /models]
    network_mode: none
    volumes:
      - demo-model:/models

  redis:
    <<: *confined
    image: redis:7.4.7-alpine
    user: redis
    command:
      - sh
      - -c
      - exec redis-server /etc/redis/redis.conf --requirepass "$$(cat /secrets/redis/password)" "$$@"
      - redis-server
      - --maxmemory
      - ${REDIS_MAXMEMORY:-2gb}
    volumes:
      - ./deploy/redis:/etc/redis:ro
      - redis-password:/secrets/redis:ro
      - redis-data:/data
    networks: [store]
    healthcheck:
      test: REDISCLI_AUTH="$$(cat /secrets/redis/password)" redis-cli ping | grep -q PONG
      interval: 5s
      start_period: 10m # it replays its log first
    depends_on:
      init:
        condition: service_completed_successfully
    restart: unless-stopped

  rollcast:
    <<: *confined
    build: *serve-image
    environment:
      ROLLCAST_PATH: /models
      ROLLCAST_API_KEY_FILE: /secrets/write/key
      ROLLCAST_READ_KEY_FILE: /secrets/read/key
      ROLLCAST_REDIS_FILE: /secrets/redis/url
      ROLLCAST_WORKERS: ${ROLLCAST_WORKERS:-1}
    ports:
      - 127.0.0.1:${ROLLCAST_PORT:-8000}:8000
    volumes:
      - demo-model:/models:ro
      - write-key:/secrets/write:ro
      - read-key:/secrets/read:ro
      - redis-password:/secrets/redis:ro
    networks: [default, store]
    depends_on:
      demo-model:
        condition: service_completed_successfully
      redis:
        condition: service_healthy
    stop_grace_period: 30s # it drains for up to 20
    restart: unless-stopped

  demo-feed:
    <<: *confined
    build: *train-image # the serving image has no file reader or client
    command:
      - sh
      - -c
      - ROLLCAST_API_KEY="$$(cat /secrets/write/key)" exec rollcast demo --feed-only http://rollcast:8000
    environment:
      no_proxy: rollcast
    volumes:
      - write-key:/secrets/write:ro
    depends_on:
      rollcast:
        condition: service_healthy
    restart: unless-stopped

  # It has no login, so it publishes no port. Grafana shows its data and its alerts.
  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.1
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --log.level=warn
      - --web.cors.origin=none # or, once a port is published, any site's page may read it
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - read-key:/secrets/read:ro
      - prometheus-data:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      start_period: 60s
    depends_on:
      init:
        condition: service_completed_successfully
    restart: unless-stopped

  grafana:
    <<: *confined
    image: grafana/grafana:12.4.13
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana/password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/latency.json
      GF_LOG_LEVEL: warn
      no_proxy: prometheus
      # Each of these would otherwise call another site.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana-password:/secrets/grafana:ro
      - grafana-data:/var/lib/grafana
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 120s
    depends_on:
      init:
        condition: service_completed_successfully
    restart: unless-stopped

networks:
  store:
    internal: true

volumes:
  write-key:
  read-key:
  redis-password:
  grafana-password:
  demo-model:
  redis-data:
  prometheus-data:
  grafana-data:
