# Shows the dashboard, and only that, at http://127.0.0.1:8787 on this host.
#   export COMPOSE_FILE=deploy/compose/compose.yaml:deploy/compose/dashboard.yaml
services:
  scheduler:
    ports: ["127.0.0.1:8787:8787"]
