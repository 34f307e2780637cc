# Servers for local development. Every port is bound to loopback.
#   docker compose up -d                 Kafka and a schema registry
#   docker compose --profile s3 up -d    also S3
#   docker compose --profile sql up -d   also PostgreSQL
name: pystreams

services:
  kafka: # bootstrap_servers="127.0.0.1:9092"
    image: apache/kafka:4.4.0
    ports:
      - "127.0.0.1:9092:9092"
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,COMPOSE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,COMPOSE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,COMPOSE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: COMPOSE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      # Without these three, a single broker can host neither groups nor transactions.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: ["CMD", "/opt/kafka/bin/kafka-topics.sh", "--bootstrap-server", "127.0.0.1:9092", "--list"]
      interval: 10s
      timeout: 15s
      retries: 12

  schema-registry: # http://127.0.0.1:8081
    image: confluentinc/cp-schema-registry:8.4.1
    depends_on:
      kafka:
        condition: service_healthy
    ports:
      - "127.0.0.1:8081:8081"
    environment:
      SCHEMA_REGISTRY_HOST_NAME: schema-registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: kafka:19092
      SCHEMA_REGISTRY_KAFKASTORE_TOPIC_REPLICATION_FACTOR: 1

  s3: # http://127.0.0.1:9000
    # A maintained fork of MinIO, whose own images are no longer published.
    image: pgsty/silo:RELEASE.2026-11-12T00-00-00Z
    profiles: [s3]
    command: server /data
    ports:
      - "127.0.0.1:9000:9000"
    environment:
      MINIO_ROOT_USER: ${S3_ACCESS_KEY:-pystreams}
      MINIO_ROOT_PASSWORD: ${S3_SECRET_KEY:-development-only}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"

  postgres: # postgresql://pystreams:development-only@127.0.0.1:5432/pystreams
    image: postgres:18
    profiles: [sql]
    ports:
      - "127.0.0.1:5432:5432"
    environment:
      POSTGRES_USER: pystreams
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-development-only}
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "pystreams"]
      interval: 5s
      retries: 12
