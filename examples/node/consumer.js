// Counts the days that pass in UTC, with an AMQP client and no SDK.
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import amqp from "amqplib";

const NAME = "day-counter";
const STATE = `${NAME}.json`;
const DAY = 86_400_000;
const exchange = process.env.HASPASSED_EXCHANGE ?? "haspassed";
const simulated = /^(1|true|yes|on)$/i.test(process.env.HASPASSED_SIMULATED ?? "");

const state = existsSync(STATE)
  ? JSON.parse(readFileSync(STATE, "utf8"))
  : { days: 0, lastSeen: null, reached: null };

// The effect and `lastSeen` are saved together, before the message is acknowledged.
function save() {
  writeFileSync(`${STATE}.new`, JSON.stringify(state));
  renameSync(`${STATE}.new`, STATE);
}

function onDay({ sequence, date }) {
  // Above 1 makes up for lost ticks. 0 or less is a duplicate, or a tick that came late.
  const passed = sequence - (state.lastSeen ?? sequence - 1);
  if (passed <= 0) return;
  state.days += passed;
  state.lastSeen = sequence;
  console.log(`${date} has passed: ${state.days} in all`);
}

// A fake clock waits for this. Messages are handled in order, so every tick sent before it is done.
function answer({ messageId, replyTo }) {
  const { reached } = state;
  const midnight = reached && new Date((Math.floor(Date.parse(reached) / DAY) + 1) * DAY);
  const event = {
    specversion: "1.0",
    id: `${messageId}/${NAME}`,
    source: "/haspassed",
    type: "subscriber-has-finished",
    data: { subscriber: NAME, reached, next_due: midnight },
  };
  channel.sendToQueue(replyTo, Buffer.from(JSON.stringify(event)), {
    contentType: "application/cloudevents+json",
    correlationId: messageId,
  });
}

// A lost connection ends the process, and its supervisor starts it again.
const connection = await amqp.connect(process.env.HASPASSED_BROKER ?? "amqp://localhost", { noDelay: true });
connection.on("close", () => process.exit(1));
const channel = await connection.createChannel();
await channel.assertExchange(exchange, "topic", { durable: true });
const { queue } = await channel.assertQueue(`${exchange}.${NAME}`, {
  // Dropping the oldest loses nothing: the newest tick's sequence says all that they did.
  arguments: { "x-queue-type": "quorum", "x-single-active-consumer": true, "x-max-length": 1000 },
});
await channel.bindQueue(queue, exchange, "day-has-passed.UTC");
if (simulated) await channel.bindQueue(queue, exchange, "time-has-reached");
await channel.prefetch(100);

await channel.consume(queue, (message) => {
  if (message === null) throw new Error(`queue ${queue} was deleted`);
  const { type, data } = read(message);
  if (data?.simulated === simulated) {
    if (type === "day-has-passed") onDay(data);
    if (data.end && !(Date.parse(data.end) <= Date.parse(state.reached))) state.reached = data.end;
    save();
    if (type === "time-has-reached") answer(message.properties);
  }
  channel.ack(message);
});
console.error(`listening to ${queue}`);

function read(message) {
  try {
    return JSON.parse(message.content) ?? {};
  } catch {
    console.error("passed over a message that is not JSON");
    return {};
  }
}
