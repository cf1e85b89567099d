# fanhook on one machine, with LocalStack for SNS and SQS and a receiver to try it on.
# The credentials are public and the retries are short: this is for trying things out.

x-build: &build
  context: .
  args:
    RUST_IMAGE: ${RUST_IMAGE:-rust:1.95-bookworm}
    PROFILE: ${PROFILE:-release}

services:
  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_USER: fanhook
      POSTGRES_PASSWORD: fanhook
      POSTGRES_DB: fanhook
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that runs during the first start listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fanhook]
      interval: 2s
      start_period: 60s

  localstack:
    # Later tags exit without an auth token.
    image: ${LOCALSTACK_IMAGE:-localstack/localstack:4.14.0}
    environment:
      SERVICES: sns,sqs
      SQS_ENDPOINT_STRATEGY: "off"
      DISABLE_EVENTS: "1"
      SKIP_SSL_CERT_DOWNLOAD: "1"
    ports:
      - 127.0.0.1:${LOCALSTACK_PORT-4566}:4566
    volumes:
      - ./localstack/ready.d:/etc/localstack/init/ready.d:ro
    healthcheck:
      # Healthy once the init hook has made the topic and the queues.
      test: curl --silent http://127.0.0.1:4566/_localstack/init/ready | grep --quiet SUCCESSFUL
      interval: 2s
      start_period: 120s
    # It keeps nothing, so a slow stop is not worth waiting for.
    stop_grace_period: 1s

  sink:
    build: *build
    image: fanhook-sink:local
    command: [sink, --host, 0.0.0.0]
    environment:
      SINK_SECRET: ${SINK_SECRET:-whsec_0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef}
    ports:
      - 127.0.0.1:${SINK_PORT-8093}:8093
    read_only: true
    cap_drop: [ALL]
    healthcheck:
      test: [CMD, fanhook, health, --url, "http://127.0.0.1:8093"]

  fanhook:
    build: *build
    image: fanhook:local
    environment:
      DATABASE_URL: postgres://fanhook:fanhook@postgres/fanhook
      WEBHOOK_EVENTS_QUEUE_URL: http://localstack:4566/000000000000/otterworks-webhook-events
      WEBHOOK_DLQ_URL: http://localstack:4566/000000000000/otterworks-webhook-dlq
      API_TOKEN: ${API_TOKEN:-compose-api-token-not-for-production}
      ADMIN_TOKEN: &admin-token ${ADMIN_TOKEN:-compose-admin-token-not-for-production}
      # Lets the client commands run inside this container with no flags.
      FANHOOK_TOKEN: *admin-token
      ALLOWED_TARGETS: sink
      DELIVERY_MAX_ATTEMPTS: "4"
      DELIVERY_BACKOFF_BASE_MS: "200"
      AWS_ENDPOINT_URL: http://localstack:4566
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: test
      AWS_SECRET_ACCESS_KEY: test
      AWS_EC2_METADATA_DISABLED: "true"
    ports:
      - 127.0.0.1:${FANHOOK_PORT-8092}:8092
    read_only: true
    cap_drop: [ALL]
    # The daemon takes up to 20 s to finish its requests and polls.
    stop_grace_period: 30s
    depends_on:
      postgres: { condition: service_healthy }
      localstack: { condition: service_healthy }
      sink: { condition: service_healthy }

volumes:
  postgres:
