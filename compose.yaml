# docker compose up                            RabbitMQ and the clock
# docker compose exec clock haspassed tail     the ticks
# docker compose --profile examples up         the two services of examples/insurance as well
# docker compose --profile staging up          those two on simulated time, with a clock of their own

# RabbitMQ's guest user only works on loopback, so the services have a user of their own.
x-broker: &broker
  HASPASSED_BROKER: amqp://haspassed:${RABBITMQ_PASSWORD:-haspassed}@rabbitmq/

# Each waits for the broker by itself.
x-service: &service
  depends_on: [rabbitmq]
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *broker

# Each keeps a SQLite file in its container. DATABASE_URL names another database.
x-example: &example
  <<: *service
  profiles: [examples]
  build: { context: ., target: examples }

x-staging: &staging
  <<: *service
  profiles: [staging]
  environment:
    <<: *broker
    HASPASSED_EXCHANGE: staging
    HASPASSED_SIMULATED: "true"

services:
  rabbitmq:
    image: rabbitmq:4.2-management
    hostname: rabbitmq # a node finds its data, and so the clock's cursor, by this name
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: haspassed
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:-haspassed}
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]

  clock:
    <<: *service
    build: .
    read_only: true
    ports: ["127.0.0.1:8080:8080"]

  policies:
    <<: *example
    command: [uvicorn, "policies:app", --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]

  billing:
    <<: *example
    command: [haspassed, subscribe, "billing:billing"]

  # docker compose exec staging-clock haspassed advance 30d
  staging-clock:
    <<: *staging
    build: .
    read_only: true
    command: [simulate, --wait-for, "policies,billing"]
    ports: ["127.0.0.1:8081:8080"]

  staging-policies:
    <<: *staging
    build: { context: ., target: examples }
    command: [uvicorn, "policies:app", --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8001:8000"]

  staging-billing:
    <<: *staging
    build: { context: ., target: examples }
    command: [haspassed, subscribe, "billing:billing"]

volumes:
  rabbitmq:
