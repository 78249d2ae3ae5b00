// Publishes one message, and waits for its confirm. Arguments: HOST:PORT QUEUE/KEY TEXT
const { Request } = require("zeromq");

async function main() {
  const [gateway, topic, text] = process.argv.slice(2);
  const socket = new Request({ receiveTimeout: 10_000, linger: 0 });
  socket.connect(`tcp://${gateway}`);
  await socket.send([topic, text]);
  const [code, comment] = (await socket.receive()).map(String);
  socket.close();
  if (code !== "0") throw new Error(comment);
  console.log("confirmed");
}

main();
