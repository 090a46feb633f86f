"""The Kafka runtime: a publisher, and the roles of a worker."""
