// A worker that greets the name in each job, with the queue's shared value "greeting".
// Arguments: HOST:PORT QUEUE/GROUP [SECONDS]
const { setTimeout: sleep } = require("node:timers/promises");
const { Dealer } = require("zeromq");

const [gateway, group, seconds = "0"] = process.argv.slice(2);
const values = new Map();

/** @param {string} name */
async function handle(name) {
  await sleep(1000 * Number(seconds)); // This stands for slow work, which must not block the event loop.
  return `${values.get("greeting") ?? "Hello"}, ${name}`;
}

async function main() {
  // Without keep-alives, a socket that only listens never learns that its connection is gone.
  const dealer = new Dealer({ tcpKeepalive: 1, tcpKeepaliveIdle: 10, tcpKeepaliveInterval: 5, tcpKeepaliveCount: 24 });
  // The socket takes one send at a time, so each waits for the last.
  let sent = Promise.resolve();
  const send = (/** @type {string[]} */ ...frames) => (sent = sent.then(() => dealer.send(frames)));
  // A new connection is not a worker yet, so WORK is sent on each.
  dealer.events.on("handshake", () => send("WORK", group));
  dealer.connect(`tcp://${gateway}`);

  for await (const frames of dealer) {
    const [verb, ...args] = frames.map(String);
    if (verb === "VALUES") {
      values.clear();
      for (let i = 0; i < args.length; i += 2) values.set(args[i], args[i + 1]);
    } else if (verb === "JOB") {
      const [id, , name] = args;
      const extending = setInterval(() => send("EXTEND", id), 250); // That must be well within the ack timeout.
      const answer = await handle(name).then((result) => ["ACK", id, result], (error) => ["NACK", id, String(error)]);
      clearInterval(extending);
      await send(...answer);
    } else if (verb === "ERROR") {
      console.error(args[0]);
      if (!args[0].startsWith("this connection has no job")) process.exit(1); // After a late answer, the work goes on.
    }
  }
}

main();
