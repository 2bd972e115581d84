// It needs a RabbitMQ in HASPASSED_BROKER, and the `haspassed` command on PATH.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import amqp from "amqplib";

const broker = process.env.HASPASSED_BROKER ?? "amqp://localhost";
const exchange = `test-${randomUUID()}`;
const events = `${exchange}:events`;
const env = { ...process.env, HASPASSED_BROKER: broker, HASPASSED_EXCHANGE: exchange, HASPASSED_SIMULATED: "true" };

async function advance(...words) {
  const flags = ["--wait-for", "trials", "--zone", "Europe/London", "--json"];
  return JSON.parse((await promisify(execFile)("haspassed", ["advance", ...words, ...flags], { env })).stdout);
}

test("a trial ends after 14 days, across a clock change, unless it is paid for", async (t) => {
  const connection = await amqp.connect(broker);
  const channel = await connection.createConfirmChannel();
  const cwd = mkdtempSync(join(tmpdir(), "trials-"));
  const service = spawn(process.execPath, [fileURLToPath(new URL("trials.js", import.meta.url))], { cwd, env });
  t.after(async () => {
    service.kill();
    const queues = [".trials", ".trials:events", ":simulation", ":simulation:status", ":simulation:replicas"];
    for (const suffix of queues) await channel.deleteQueue(exchange + suffix);
    for (const each of [exchange, events]) await channel.deleteExchange(each);
    await connection.close();
    rmSync(cwd, { recursive: true });
  });

  async function send(type, customer) {
    const event = { specversion: "1.0", id: randomUUID(), source: "shop", type, data: { customer } };
    channel.publish(events, type, Buffer.from(JSON.stringify(event)));
    await channel.waitForConfirms();
  }

  await advance("1d", "--start", "2027-03-19T15:00:00Z");
  const { queue } = await channel.assertQueue("", { exclusive: true });
  await channel.bindQueue(queue, events, "trial-ended");
  await send("signed-up", "c1");
  await send("signed-up", "c2");

  assert.equal((await advance("13d")).to, "2027-04-02T15:00:00Z");
  assert.equal(await channel.get(queue), false);
  await send("paid", "c2");

  await advance("1d");
  const { time, data } = JSON.parse((await channel.get(queue)).content);
  assert.deepEqual([time, data], ["2027-04-02T23:00:00.000Z", { customer: "c1" }]);
  assert.equal(await channel.get(queue), false);
});
