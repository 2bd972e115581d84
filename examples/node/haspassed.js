// All the plumbing that a Node.js service needs to follow haspassed. Copy this file.
//
// The state is one JSON file, so run one replica. In a real service, `#save` is a database transaction.
import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import amqp from "amqplib";

const HOUR = 3_600_000;
const REMEMBERED = 30 * 24 * HOUR;
const QUEUE = { "x-queue-type": "quorum", "x-single-active-consumer": true };
const exchange = process.env.HASPASSED_EXCHANGE ?? "haspassed";
const events = `${exchange}:events`;
const simulated = /^(1|true|yes|on)$/i.test(process.env.HASPASSED_SIMULATED ?? "");
const text = (instant) => (instant === null ? null : new Date(instant).toISOString());

export class Service {
  #state = { data: null, sequence: null, nextEnd: null, reached: null, keys: [], inbox: [], outbox: [], seen: {} };
  #onDay = () => {};
  #onEvent = new Map();
  #onDue = new Map();
  #markers = new Map();
  #turn = Promise.resolve();
  #worked = false;
  #channel;
  #now;

  // `data` is your own state at the first start. Handlers change `service.data`, and must not be async.
  constructor(name, zone, data) {
    Object.assign(this, { name, zone });
    this.#state = existsSync(`${name}.json`) ? JSON.parse(readFileSync(`${name}.json`)) : { ...this.#state, data };
  }

  get data() {
    return this.#state.data;
  }

  onDay(handler) {
    this.#onDay = handler;
  }

  onEvent(type, handler) {
    this.#onEvent.set(type, handler);
  }

  // A key fires at the end of its last local day. The day on which it is started counts as the first.
  countdown(name, handler) {
    this.#onDue.set(name, handler);
    const cancel = (key) => {
      this.#state.keys = this.#state.keys.filter((each) => each.name !== name || each.key !== key);
    };
    const start = (key, days) => {
      cancel(key);
      this.#state.keys.push({ name, key, days });
    };
    return { start, cancel };
  }

  // Call it in a handler. The event is saved with the handler's work, and sent afterwards.
  publish(type, data, subject) {
    const event = { specversion: "1.0", id: randomUUID(), source: this.name, type, time: text(this.#now) };
    this.#state.outbox.push({ ...event, subject, data, ...(simulated && { haspassedsimulated: true }) });
  }

  // A lost connection or a handler's error ends the process, and its supervisor starts it again.
  async run() {
    const connection = await amqp.connect(process.env.HASPASSED_BROKER ?? "amqp://localhost", { noDelay: true });
    connection.on("close", () => process.exit(1));
    this.#channel = await connection.createConfirmChannel();
    await this.#channel.prefetch(100);
    const eventKeys = [...this.#onEvent.keys(), `haspassed:marker:${this.name}`];
    await this.#consume(events, ":events", eventKeys, { "x-overflow": "reject-publish" }, (event) => this.#store(event));
    // Dropping the oldest tick loses no day: the newest one's sequence says how many have passed.
    const tickKeys = [`day-has-passed.${this.zone}`, ...(simulated ? ["time-has-reached"] : [])];
    await this.#consume(exchange, "", tickKeys, { "x-max-length": 1000 }, (tick, properties) =>
      this.#inTurn(() => this.#hear(tick, properties)),
    );
    await this.#inTurn(() => this.#work(true));
    console.error(`${this.name} is listening`);
  }

  async #consume(from, suffix, keys, limits, handle) {
    const channel = this.#channel;
    await channel.assertExchange(from, "topic", { durable: true });
    const { queue } = await channel.assertQueue(`${exchange}.${this.name}${suffix}`, {
      arguments: { ...QUEUE, ...limits },
    });
    for (const key of keys) await channel.bindQueue(queue, from, key);
    await channel.consume(queue, async (message) => {
      if (message === null) throw new Error(`queue ${queue} was deleted`);
      await handle(read(message), message.properties);
      channel.ack(message);
    });
  }

  #inTurn(job) {
    return (this.#turn = this.#turn.then(job));
  }

  #save() {
    writeFileSync(`${this.name}.json.new`, JSON.stringify(this.#state));
    renameSync(`${this.name}.json.new`, `${this.name}.json`);
  }

  // An event can come twice. It waits in the inbox until the day before it has passed.
  #store(event) {
    if (event.type === "haspassed:marker") return this.#markers.get(event.id)?.();
    const [state, id] = [this.#state, JSON.stringify([event.source, event.id])];
    if (!this.#onEvent.has(event.type) || id in state.seen || (event.haspassedsimulated && !simulated)) return;
    const arrival = simulated ? (state.reached ?? 0) : Date.now();
    const time = Date.parse(event.time);
    state.seen[id] = Date.now();
    state.inbox.push({ event, at: time <= arrival || event.haspassedsimulated ? time : arrival });
    this.#save();
    this.#inTurn(() => this.#work(false));
  }

  async #hear({ type, data }, properties) {
    if (data?.simulated !== simulated) return;
    // The marker comes out of the event queue behind all earlier events, so no tick overtakes one.
    const id = randomUUID();
    const isBack = new Promise((resolve) => this.#markers.set(id, resolve));
    const marker = { specversion: "1.0", id, source: this.name, type: "haspassed:marker" };
    await this.#send(`haspassed:marker:${this.name}`, marker);
    await isBack;
    this.#markers.delete(id);
    if (data.end) this.#state.reached = Math.max(this.#state.reached ?? -Infinity, Date.parse(data.end));
    if (type === "day-has-passed") this.#passDays(data);
    await this.#work(true);
    if (type === "time-has-reached") this.#answer(properties);
  }

  #passDays(tick) {
    const state = this.#state;
    // Above 1 makes up for lost ticks. 0 or less is a duplicate, or a tick that came late.
    const passed = tick.sequence - (state.sequence ?? tick.sequence - 1);
    if (passed <= 0) return;
    this.#handleEvents(Date.parse(tick.end));
    Object.assign(state, { sequence: tick.sequence, nextEnd: Date.parse(tick.next_end) || null });
    [this.#now, this.#worked] = [Date.parse(tick.end), true];
    this.#onDay(tick, passed);
    for (const each of state.keys) each.days -= passed;
    for (let due; (due = state.keys.find((each) => each.days <= 0)); ) {
      state.keys.splice(state.keys.indexOf(due), 1);
      this.#onDue.get(due.name)(due.key);
    }
    for (const [id, at] of Object.entries(state.seen)) if (at < Date.now() - REMEMBERED) delete state.seen[id];
  }

  #handleEvents(before) {
    const due = this.#state.inbox.filter(({ at }) => at < before);
    this.#state.inbox = this.#state.inbox.filter(({ at }) => at >= before);
    for (const { event, at } of due) {
      [this.#now, this.#worked] = [at, true];
      this.#onEvent.get(event.type)(event);
    }
  }

  // The work is saved first. An event leaves the outbox once some receiver's queue has taken it.
  async #work(withReport) {
    const state = this.#state;
    this.#handleEvents(state.nextEnd ?? Infinity);
    this.#save();
    for (const event of [...state.outbox]) {
      if (await this.#send(event.type, event)) state.outbox.splice(state.outbox.indexOf(event), 1);
    }
    this.#save();
    if (withReport && !simulated && state.nextEnd) {
      // Its receivers catch up in step with it. It has no work of its own before the next day ends.
      const report = { specversion: "1.0", id: randomUUID(), source: this.name, type: "haspassed:progress" };
      const data = { subscriber: this.name, done_before: text(state.nextEnd) };
      await this.#send(`haspassed:progress:${this.name}`, { ...report, data });
    }
  }

  #send(key, event) {
    let isReturned = false;
    const note = ({ properties }) => (isReturned ||= properties.messageId === event.id);
    const options = { contentType: "application/cloudevents+json", messageId: event.id, persistent: true };
    this.#channel.on("return", note);
    return new Promise((resolve) =>
      this.#channel.publish(events, key, Buffer.from(JSON.stringify(event)), { ...options, mandatory: true }, (error) => {
        this.#channel.off("return", note);
        resolve(!error && !isReturned);
      }),
    );
  }

  // A fake clock waits for this. Until a tick has said when the day ends, the clock stops each hour.
  #answer({ messageId, replyTo }) {
    const { reached, nextEnd } = this.#state;
    const nextDue = reached === null ? null : nextEnd > reached ? nextEnd : reached + HOUR;
    const data = { subscriber: this.name, reached: text(reached), next_due: text(nextDue), worked: this.#worked };
    const answer = { specversion: "1.0", id: randomUUID(), source: "/haspassed", type: "subscriber-has-finished", data };
    this.#worked = false;
    this.#channel.sendToQueue(replyTo, Buffer.from(JSON.stringify(answer)), {
      contentType: "application/cloudevents+json",
      correlationId: messageId,
    });
  }
}

function read(message) {
  try {
    return JSON.parse(message.content) ?? {};
  } catch {
    console.error("skipped a message that is not JSON");
    return {};
  }
}
