// A worker that greets the name in each job, with the queue's shared value "greeting".
// Arguments: HOST:PORT QUEUE/GROUP
const { Dealer } = require("zeromq");

async function main() {
  const [gateway, group] = process.argv.slice(2);
  // Without keep-alives, a socket that only listens never learns that its connection is gone.
  const dealer = new Dealer({ tcpKeepalive: 1, tcpKeepaliveIdle: 10, tcpKeepaliveInterval: 5, tcpKeepaliveCount: 24 });
  // A new connection is not a worker yet, so WORK is sent on each.
  dealer.events.on("handshake", () => dealer.send(["WORK", group]));
  dealer.connect(`tcp://${gateway}`);

  const values = new Map();
  for await (const frames of dealer) {
    const [verb, ...args] = frames.map(String);
    if (verb === "VALUES") {
      values.clear();
      for (let i = 0; i < args.length; i += 2) values.set(args[i], args[i + 1]);
    } else if (verb === "JOB") {
      const [id, , name] = args;
      await dealer.send(["ACK", id, `${values.get("greeting") ?? "Hello"}, ${name}`]);
    } else if (verb === "ERROR") {
      console.error(args[0]);
      process.exit(1);
    }
  }
}

main();
