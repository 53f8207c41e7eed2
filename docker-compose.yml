# A head and any number of workers. No port is published. See docs/clusters.md.
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) ABAS_DATA=/path/to/images
#   docker compose up --build -d --scale worker=4
#   docker compose exec head abas search --address head.cluster:6379 \
#       --source /data/catalogue --target /data/camera --out /runs/camera
x-node: &node
  image: abas
  pull_policy: never
  init: true
  shm_size: 4gb
  restart: unless-stopped
  environment:
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a secret, such as the output of openssl rand -hex 32}

x-worker: &worker
  <<: *node
  command: [cluster, join, "head.cluster:6379"]
  depends_on: [head]
  networks: [cluster]

services:
  head:
    <<: *node
    build: {context: ., dockerfile: workers/Dockerfile}
    pull_policy: build
    command: [cluster, head, --host, head.cluster, --cpus, "0"]
    networks:
      cluster: {aliases: [head.cluster]}
      # The head downloads the backbone. Remove this network if you pass --weights.
      hub: {}
    volumes:
      - ${ABAS_DATA:?set it to the folder that holds your images}:/data:ro
      - runs:/runs
      - cache:/cache

  worker:
    <<: *worker
    cpus: ${ABAS_WORKER_CPUS:-2}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    gpus: all

networks:
  cluster: {internal: true}
  hub: {}

volumes:
  runs:
  cache:
