# A scheduler, workers and a shared store on one host. No port is published.
#   export COMPOSE_FILE=deploy/compose/compose.yaml DMVC_USER=$(id -u):$(id -g) DMVC_WORK=$PWD
#   docker compose up --build --detach --scale worker=4
#   docker compose run --rm dmvc cluster data.zarr -k 10 -o out --store /store/out
name: dmvc

x-common: &common
  image: dmvc
  pull_policy: never
  user: ${DMVC_USER:-10001:10001}
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  scheduler:
    <<: *common
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [dask, scheduler, --host, scheduler, --port, "8786", --dashboard-address, "scheduler:8787"]
    restart: unless-stopped

  worker:
    <<: *common
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, "${DMVC_WORKER_MEMORY:-4GB}", --dashboard-address, "127.0.0.1:0"]
    volumes: ["store:/store", "${DMVC_WORK:?set it to the folder of your data}:/work:ro"]
    deploy: {replicas: 2}
    depends_on: [scheduler]
    restart: unless-stopped

  # The command line. Its arguments follow `docker compose run --rm dmvc`.
  dmvc:
    <<: *common
    profiles: [command]
    entrypoint: [sh, -c, 'exec dmvc "$$@" --scheduler tcp://scheduler:8786 --wait 120', dmvc]
    volumes: ["store:/store", "${DMVC_WORK:?set it to the folder of your data}:/work"]
    depends_on: [scheduler]

volumes:
  store:
