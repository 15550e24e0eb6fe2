// A producer and a group member on kafkajs. ../README.md gives the contract.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import kafkajs from "kafkajs";

const [action, brokers, topic, codecOrGroup, ...rest] = process.argv.slice(2);
const settings = Object.fromEntries(rest.map((one) => one.split(/=(.*)/)));
const file = (name) => settings[name] && readFileSync(settings[name]);
const kafka = new kafkajs.Kafka({
  brokers: brokers.split(","),
  ssl: settings["security.protocol"]?.endsWith("SSL") && {
    ca: file("ssl.ca.location"),
    cert: file("ssl.certificate.location"),
    key: file("ssl.key.location"),
  },
  sasl: settings["sasl.mechanism"] && {
    mechanism: settings["sasl.mechanism"],
    username: settings["sasl.username"],
    password: settings["sasl.password"],
  },
  retry: { retries: 100, maxRetryTime: 500 },
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});

async function produce(codec) {
  const compression = kafkajs.CompressionTypes[codec.toUpperCase()];
  const producer = kafka.producer({ idempotent: true, createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
  await producer.connect();
  const waiting = [];
  let open = true;
  createInterface({ input: process.stdin })
    .on("line", (line) => waiting.push(line))
    .on("close", () => (open = false));
  while (open || waiting.length > 0) {
    // One key, and so one partition, for each call. When kafkajs retries a call, it skips the brokers
    // that have answered, even one that has since taken over a partition from the broker that failed.
    const messages = waiting.splice(0, 100).map((value, _, all) => ({ key: all[0], value }));
    await (messages.length > 0 ? producer.send({ topic, compression, messages }) : setTimeout(5));
  }
  await producer.disconnect();
}

async function consume(groupId) {
  const ended = once(process.stdin.resume(), "end");
  const member = kafka.consumer({ groupId, heartbeatInterval: 300, maxWaitTimeInMs: 300 });
  await member.connect();
  await member.subscribe({ topic, fromBeginning: true });
  await member.run({
    eachMessage: async ({ partition, message }) => console.log(`${partition} ${message.offset} ${message.value}`),
  });
  await ended;
  await member.disconnect();
}

await { produce, consume }[action](codecOrGroup);
