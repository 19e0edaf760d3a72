# Runs the service on a GPU, with Prometheus and Grafana. See docs/operations.md.
name: sigmaserve

x-image: &image
  build:
    context: .
    dockerfile: docker/Dockerfile
    args:
      EXTRA: gpu

x-long-running: &long-running
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

services:
  secrets:
    <<: *image
    entrypoint: [sh, /usr/local/bin/make-secrets.sh, /secrets]
    environment:
      SIGMASERVE_API_KEY: ${SIGMASERVE_API_KEY:-}
    volumes:
      - secrets:/secrets
    network_mode: none
    healthcheck:
      disable: true

  sigmaserve:
    <<: [*image, *long-running]
    init: true
    depends_on: &after-secrets
      secrets:
        condition: service_completed_successfully
    environment:
      SIGMASERVE_API_KEY_FILE: /secrets/api-key
      SIGMASERVE_BUNDLE: ${MODEL:+/bundles/${MODEL}}
      SIGMASERVE_DEVICE: cuda
      # These are passed only if they are set. The first start needs them to reach the model hub.
      HF_ENDPOINT:
      HF_TOKEN:
      HF_HUB_OFFLINE:
      HTTP_PROXY:
      HTTPS_PROXY:
      NO_PROXY:
      http_proxy:
      https_proxy:
      no_proxy:
    volumes:
      - secrets:/secrets:ro
      - cache:/cache
      - ${BUNDLES:-./bundles}:/bundles:ro
    ports:
      - ${API_ADDRESS:-127.0.0.1}:${API_PORT:-8000}:8000
    # This must exceed --deadline-seconds (60 by default), so that requests in progress finish.
    stop_grace_period: 75s
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  prometheus:
    <<: *long-running
    image: prom/prometheus:v3.5.0
    depends_on: *after-secrets
    volumes:
      - secrets:/secrets:ro
      - prometheus:/prometheus
      - ./docker/prometheus:/etc/prometheus:ro
    # Prometheus has no password, so its address is fixed to loopback.
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    <<: *long-running
    image: grafana/grafana:12.1.0
    user: "65534:0"
    depends_on: *after-secrets
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana-password
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/sigmaserve.json
    volumes:
      - secrets:/secrets:ro
      - grafana:/var/lib/grafana
      - ./docker/grafana:/etc/grafana/provisioning:ro
    ports:
      - ${GRAFANA_ADDRESS:-127.0.0.1}:3000:3000

volumes:
  secrets:
  cache:
  prometheus:
  grafana:
