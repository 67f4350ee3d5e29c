"""Kafka: Avro framing, connections, the consumer and dead letters."""
