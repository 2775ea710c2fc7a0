# A Ray head, any number of workers, and MLflow on PostgreSQL. See docs/cluster.md.
name: dgtune

x-image: &image
  image: dgtune:local
  pull_policy: never
  init: true
  restart: unless-stopped

x-ray: &ray
  <<: *image
  shm_size: 2gb
  volumes:
    - sweeps:/sweeps
    - cache:/home/dgtune/.cache
    - ${DATA_DIR:?Set DATA_DIR to the directory that holds your datasets}:/data:ro

x-ray-environment: &ray-environment
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?Set RAY_AUTH_TOKEN to a long random secret}
  MLFLOW_TRACKING_URI: http://mlflow:5000
  HEAD_HOST: head
  HEAD_PORT: "6379"
  RAY_OPTIONS: ""

x-healthcheck: &healthcheck { interval: 10s, timeout: 10s, retries: 6, start_period: 60s }

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD to a long random secret}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *healthcheck
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]

  mlflow:
    <<: *image
    command: [mlflow, server, --workers=1]
    environment:
      MLFLOW_HOST: 0.0.0.0
      MLFLOW_PORT: "5000"
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow@postgres/mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
      MLFLOW_ARTIFACTS_DESTINATION: /artifacts
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:*,127.0.0.1:*
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    volumes: [artifacts:/artifacts]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *healthcheck
      test: [CMD-SHELL, "wget -q -O /dev/null http://127.0.0.1:$$MLFLOW_PORT/health"]

  head:
    <<: *ray
    # Only one service builds the image, because concurrent builds of one name can fail.
    build: { context: .., dockerfile: docker/Dockerfile }
    pull_policy: build
    command:
      - sh
      - -c
      - >-
        exec ray start --block --head --num-cpus=0 --num-gpus=0 --port=$$HEAD_PORT
        --dashboard-host=$$DASHBOARD_HOST --dashboard-port=$$DASHBOARD_PORT $$RAY_OPTIONS
    environment:
      <<: *ray-environment
      DASHBOARD_HOST: 0.0.0.0
      DASHBOARD_PORT: "8265"
    ports: ["127.0.0.1:8265:8265"]
    healthcheck:
      <<: *healthcheck
      test: [CMD-SHELL, "wget -q -O /dev/null http://127.0.0.1:$$DASHBOARD_PORT/api/gcs_healthz"]

  worker:
    <<: *ray
    command: [sh, -c, "exec ray start --block --address=$$HEAD_HOST:$$HEAD_PORT --dashboard-agent-listen-port=$$AGENT_PORT $$RAY_OPTIONS"]
    environment:
      <<: *ray-environment
      AGENT_PORT: "52365"
      # Containers on one machine would each report all of its cores.
      RAY_OPTIONS: --num-cpus=${WORKER_CPUS:-2}
    depends_on:
      head: { condition: service_healthy }
    healthcheck:
      <<: *healthcheck
      test: [CMD-SHELL, "wget -q -O /dev/null http://127.0.0.1:$$AGENT_PORT/api/local_raylet_healthz"]

volumes:
  artifacts:
  cache:
  postgres:
  sweeps:
