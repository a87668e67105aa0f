# A team's set-up on one host; docs/teams.md explains it. Nothing here asks for a login, so the
# published ports are bound to localhost.
x-raamil: &raamil
  # No image name: services that are built at once would race for one tag. They share all their layers.
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true

x-patient: &patient
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 120s

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: raamil
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in docker/.env}
      POSTGRES_DB: mlflow
    volumes:
      - database:/var/lib/postgresql/data
      - ./create-optuna.sql:/docker-entrypoint-initdb.d/create-optuna.sql:ro
    healthcheck:
      <<: *patient
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, raamil, --dbname, mlflow]
    restart: unless-stopped

  mlflow:
    <<: *raamil
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 1
      --backend-store-uri postgresql+psycopg2://raamil@postgres:5432/mlflow
      --artifacts-destination /artifacts
      --allowed-hosts mlflow:5000,localhost:${PORT:-5000},127.0.0.1:${PORT:-5000},127.0.0.1:5000
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD}
    ports: ["127.0.0.1:${PORT:-5000}:5000"]
    volumes: ["artifacts:/artifacts"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patient
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]
    restart: unless-stopped

  scheduler:
    <<: *raamil
    command: dask scheduler --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0
    healthcheck:
      <<: *patient
      test: [CMD, python, -c, "import distributed; distributed.Client('tcp://127.0.0.1:8786', timeout=5).close()"]
    restart: unless-stopped

  worker:
    <<: *raamil
    command: >-
      dask worker tcp://scheduler:8786 --nthreads 1 --no-nanny --memory-limit 0 --worker-port 8790
      --no-dashboard --dashboard-address 127.0.0.1:0
    deploy:
      replicas: ${RAAMIL_WORKERS:-2}
    depends_on:
      scheduler: {condition: service_healthy}
    healthcheck:
      <<: *patient
      test: [CMD, python, -c, "import socket; socket.create_connection((socket.gethostname(), 8790), 5)"]
    restart: unless-stopped

  search:
    <<: *raamil
    command: >-
      python -m search.run --study ${RAAMIL_STUDY:-demo} --cluster tcp://scheduler:8786
      --storage postgresql://raamil@postgres:5432/optuna ${RAAMIL_FLAGS:-}
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
      PGPASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - cache:/cache
      - ${RAAMIL_DATA:-../mlruns}:/data:ro  # The default only fills the slot: the demo reads no data.
    depends_on:
      mlflow: {condition: service_healthy}
      scheduler: {condition: service_healthy}

  model:
    <<: *raamil
    command: >-
      mlflow models serve -m models:/raamil-${RAAMIL_STUDY:-demo}@champion
      --env-manager local --host 0.0.0.0 --port 5001
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
    ports: ["127.0.0.1:5001:5001"]
    depends_on:
      search: {condition: service_completed_successfully}
    healthcheck:
      <<: *patient
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5001/ping')"]
    restart: unless-stopped

volumes:
  database:
  artifacts:
  cache:
