# The hotel on one host. It starts only once REDIS_PASSWORD, FLOWER_PASSWORD and ENSEMBLE_TOKEN are set, in the
# environment or in deploy/.env: see docs/deploying.md.
name: hotel

x-environment: &environment
  CELERY_BROKER_URL: redis://:${REDIS_PASSWORD:?set it to letters and digits}@redis:6379/0

x-service: &service
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis:
      condition: service_healthy

x-worker: &worker
  <<: *service
  environment:
    <<: *environment
    OPENAI_API_KEY:
  # Longer than the longest step. One that is cut short runs again on another worker.
  stop_grace_period: 5m
  healthcheck:
    test: [CMD-SHELL, 'ensemble workers --name "worker@$$(hostname)"']
    interval: 60s
    timeout: 20s
    start_period: 60s

services:
  redis:
    image: redis:7.4-alpine
    command: >-
      redis-server --bind 0.0.0.0 --port 6379 --dir /data --requirepass ${REDIS_PASSWORD:?set it to letters and digits}
      --appendonly yes --appendfsync everysec --maxmemory 1gb --maxmemory-policy noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it to letters and digits}
    volumes: [redis:/data]
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, "redis-cli -h 127.0.0.1 -p 6379 ping | grep -q PONG"]
      interval: 5s
      start_period: 5m

  room-service:
    <<: *worker
    command: celery -A examples.hotel.app worker -Q room-service -n worker@%h --loglevel=INFO

  kitchen:
    <<: *worker
    command: celery -A examples.hotel.app worker -Q kitchen -n worker@%h --concurrency=4 --loglevel=INFO

  # These two speak plain HTTP, so they are published on loopback. Put a proxy with TLS in front.
  flower:
    <<: *service
    command: ensemble flower --address=0.0.0.0 --port 5555
    environment:
      <<: *environment
      FLOWER_BASIC_AUTH: admin:${FLOWER_PASSWORD:?set it to letters and digits}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5555/healthcheck')"]

  gateway:
    <<: *service
    command: ensemble gateway --host 0.0.0.0 --port 7329
    environment:
      <<: *environment
      ENSEMBLE_TOKEN: ${ENSEMBLE_TOKEN:?set it to a long random text}
      ENSEMBLE_WEBHOOK_HOSTS:
      ENSEMBLE_WEBHOOK_SECRET:
    ports: ["127.0.0.1:7329:7329"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:7329/health/ready')"]

volumes:
  redis:
