asyncapi: 3.0.0
info:
  title: haspassed
  version: "1"
  description: >-
    The passage of time as CloudEvents 1.0, in structured mode, on a RabbitMQ topic exchange. The
    application described is the clock, real or fake. The version is that of the format, which events carry
    as `haspassedversion` from the second on. Readers ignore fields that they do not know.
  license:
    name: MIT
defaultContentType: application/cloudevents+json

servers:
  rabbitmq:
    host: localhost:5672
    protocol: amqp
    protocolVersion: 0.9.1

channels:
  ticks:
    address: "{series}-has-passed.{zone}"
    parameters:
      series:
        description: A unit (second, minute, hour, day, week, month, quarter, year) or a named series.
        examples: [day, payroll]
      zone:
        description: The IANA zone whose wall clock the series follows.
        examples: [UTC, Europe/London]
    messages:
      tick:
        $ref: "#/components/messages/tick"
    bindings:
      $ref: "#/components/channelBindings/exchange"
  questions:
    address: time-has-reached
    messages:
      timeHasReached:
        $ref: "#/components/messages/timeHasReached"
    bindings:
      $ref: "#/components/channelBindings/exchange"
  answers:
    address: null
    description: The fake clock's own queue. Publish to the default exchange, with `reply_to` as routing key.
    messages:
      subscriberHasFinished:
        $ref: "#/components/messages/subscriberHasFinished"
    bindings:
      amqp:
        is: queue
        queue:
          exclusive: true
  introductions:
    address: "haspassed:simulation"
    description: >-
      The staging clock's queue, named after the exchange, if one has run there. A simulated subscriber may
      publish to it through the default exchange as it starts, and is waited for from then on. Only `subscriber`
      is read, and `correlation_id` may be any text.
    messages:
      subscriberHasFinished:
        $ref: "#/components/messages/subscriberHasFinished"
    bindings:
      amqp:
        is: queue
        queue:
          durable: true
  events:
    address: "{type}"
    description: Between services. Whoever publishes or handles events declares the exchange; the clock does not.
    parameters:
      type:
        description: The event's `type`.
        examples: [policy-expired]
    messages:
      event:
        $ref: "#/components/messages/event"
    bindings:
      amqp:
        is: routingKey
        exchange:
          name: "haspassed:events"
          type: topic
          durable: true
          autoDelete: false
  progress:
    address: "haspassed:progress:{source}"
    description: Between services. A receiver binds this key for each publisher that it waits for.
    parameters:
      source:
        description: The `source` of the publisher's events.
        examples: [policies]
    messages:
      progress:
        $ref: "#/components/messages/progress"
    bindings:
      amqp:
        is: routingKey
        exchange:
          name: "haspassed:events"
          type: topic
          durable: true
          autoDelete: false

operations:
  publishTick:
    action: send
    description: >-
      A period has ended. A tick is never sent before its `end`, and is sent at least once. Ticks go out in
      order of `end`; at one instant the shorter unit goes first, then named series by name.
    channel:
      $ref: "#/channels/ticks"
    bindings:
      amqp:
        deliveryMode: 2
  askSubscribers:
    action: send
    description: >-
      Only a fake clock asks: on entry, and wherever it stops, after the ticks through that instant. It
      repeats a question until every subscriber that it waits for has answered.
    channel:
      $ref: "#/channels/questions"
    bindings:
      amqp:
        deliveryMode: 2
    reply:
      address:
        description: The question's AMQP property `reply_to`.
        location: $message.header#/reply_to
      channel:
        $ref: "#/channels/answers"
  meetSubscribers:
    action: receive
    description: The staging clock learns of a subscriber before it has asked that one anything.
    channel:
      $ref: "#/channels/introductions"
  publishEvent:
    action: send
    description: >-
      A service sends this, and not the clock: after its work has committed, and at least once. A receiver
      knows a repeat by `source` and `id`.
    channel:
      $ref: "#/channels/events"
    bindings:
      amqp:
        deliveryMode: 2
  reportProgress:
    action: send
    description: >-
      A service sends this, and not the clock: after each tick and as it catches up, once the broker has
      confirmed its earlier events. Its receivers then catch up in step with it.
    channel:
      $ref: "#/channels/progress"
    bindings:
      amqp:
        deliveryMode: 2

components:
  channelBindings:
    exchange:
      amqp:
        is: routingKey
        exchange:
          name: haspassed
          type: topic
          durable: true
          autoDelete: false

  messages:
    tick:
      summary: One period of a series has ended.
      headers:
        description: AMQP basic properties, and not entries in the table of headers.
        type: object
        required: [message_id]
        properties:
          message_id:
            type: string
            description: The event's `id`.
      payload:
        $ref: schemas/tick.json
    event:
      summary: Something has happened in a service.
      headers:
        description: AMQP basic properties, and not entries in the table of headers.
        type: object
        properties:
          message_id:
            type: string
            description: The event's `id`.
      payload:
        $ref: schemas/event.json
    progress:
      summary: All of a publisher's work before an instant is done.
      headers:
        description: AMQP basic properties, and not entries in the table of headers.
        type: object
        properties:
          message_id:
            type: string
            description: The event's `id`.
      payload:
        $ref: schemas/progress.json
    timeHasReached:
      summary: Finish all work through an instant, and answer.
      correlationId:
        location: $message.header#/message_id
      headers:
        description: AMQP basic properties, and not entries in the table of headers.
        type: object
        required: [message_id, reply_to]
        properties:
          message_id:
            type: string
            description: The event's `id`.
          reply_to:
            type: string
            description: The queue for the answer.
      payload:
        $ref: schemas/time-has-reached.json
    subscriberHasFinished:
      summary: All work through the instant has committed, or some has failed.
      correlationId:
        location: $message.header#/correlation_id
      headers:
        description: AMQP basic properties, and not entries in the table of headers.
        type: object
        required: [correlation_id]
        properties:
          correlation_id:
            type: string
            description: The question's `message_id`.
      payload:
        $ref: schemas/subscriber-has-finished.json
