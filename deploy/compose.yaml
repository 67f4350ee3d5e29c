# reelpick with Kafka and PostgreSQL on one machine. Every port is published on loopback only.
#   REELPICK_TOKEN=... POSTGRES_PASSWORD=... docker compose -f deploy/compose.yaml up
# A video in deploy/uploads has the uri /uploads/NAME.
services:
  reelpick:
    build: {context: .., dockerfile: deploy/Dockerfile, target: cpu}
    environment:
      REELPICK_TOKEN: ${REELPICK_TOKEN:?choose a token}
      REELPICK_DATABASE: postgresql://reelpick@postgres/reelpick
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password}
      REELPICK_FILES: /data/files
      REELPICK_KAFKA: kafka:19092
      REELPICK_ALLOW: /uploads
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["reelpick:/data", "./uploads:/uploads:ro"]
    shm_size: 1gb
    init: true
    stop_grace_period: 45s
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: reelpick
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, reelpick], interval: 2s, retries: 30}

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

volumes:
  reelpick:
  postgres:
  kafka:
