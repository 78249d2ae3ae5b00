import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.UUID;
import org.bson.BsonBinaryWriter;
import org.bson.Document;
import org.bson.RawBsonDocument;
import org.bson.codecs.DocumentCodec;
import org.bson.codecs.EncoderContext;
import org.bson.io.BasicOutputBuffer;
import org.zeromq.ZContext;
import org.zeromq.ZMQ;
import org.zeromq.ZMsg;

/** Creates a queue on the admin port, sends messages through it, and removes it. */
public class RoundTrip {
    static final int LOOKUP = 2000, REMOVE = 2001, CREATE = 2003, DESCRIBE = 2100;
    static final int TIMEOUT_MS = 10_000;

    final ZContext context = new ZContext();
    final String publisherID = UUID.randomUUID().toString();

    public static void main(String[] args) {
        if (args.length != 2) {
            System.err.println("usage: RoundTrip HOST[:PORT] QUEUE");
            System.exit(2);
        }
        RoundTrip example = new RoundTrip();
        try {
            example.run(args[0].contains(":") ? args[0] : args[0] + ":5000", args[1]);
        } catch (IllegalStateException e) {
            System.err.println(e.getMessage());
            System.exit(1);
        }
        example.context.destroy();
    }

    void run(String lookup, String queue) {
        String admin = host(lookup) + ":" + call(lookup, DESCRIBE, "").getInteger("AdminPort");
        call(admin, CREATE, queue);
        System.out.println("created " + queue);
        try {
            String monitor = call(lookup, LOOKUP, queue).getString("Monitor_host").replace("tcp://", "");
            exchangeMessages(host(monitor) + ":" + (port(monitor) + 1));
        } finally {
            call(admin, REMOVE, queue);
            System.out.println("removed " + queue);
        }
    }

    void exchangeMessages(String monitor) {
        ZMQ.Socket subscriber = open(ZMQ.SUB);
        subscriber.subscribe("eu.".getBytes(UTF_8));
        for (String back : askMonitor(monitor, "1,Hello").split(",")) {
            subscriber.connect("tcp://" + back);
        }
        // A PUSH blocks when the queue slows it down, where a PUB would drop messages.
        ZMQ.Socket publisher = open(ZMQ.PUSH);
        publisher.connect("tcp://" + askMonitor(monitor, "2," + publisherID));
        awaitSubscription(publisher, subscriber);

        for (String key : List.of("eu.paris", "us.boston", "eu.rome")) {
            publish(publisher, key, "hello");
        }
        subscriber.setReceiveTimeOut(TIMEOUT_MS);
        for (String key = ""; !key.equals("eu.rome"); ) {
            ZMsg message = ZMsg.recvMsg(subscriber); // key, publisher ID, payload
            check(message != null, "no message arrived");
            key = message.popString();
            if (!key.equals("eu.probe")) {
                System.out.println("received " + key + " " + new String(message.getLast().getData(), UTF_8));
            }
        }
    }

    /** ZeroMQ does not confirm a subscription, so this sends probes until one comes back. */
    void awaitSubscription(ZMQ.Socket publisher, ZMQ.Socket subscriber) {
        final int pauseMs = 50;
        subscriber.setReceiveTimeOut(pauseMs);
        int waitedMs = 0;
        do {
            check(waitedMs < TIMEOUT_MS, "no probe came back from the Exchange");
            publish(publisher, "eu.probe", "");
            waitedMs += pauseMs;
        } while (ZMsg.recvMsg(subscriber) == null);
    }

    void publish(ZMQ.Socket publisher, String key, String payload) {
        publisher.sendMore(key);
        publisher.sendMore(publisherID);
        publisher.send(payload);
    }

    /** An empty reply means "ask again". */
    String askMonitor(String monitor, String request) {
        for (int tries = 0; tries < 10; tries++) {
            byte[] reply = ask(monitor, request.getBytes(UTF_8));
            if (reply.length > 0) {
                return new String(reply, UTF_8);
            }
        }
        throw new IllegalStateException("the queue has no running Exchange");
    }

    Document call(String address, int command, String queue) {
        DocumentCodec codec = new DocumentCodec();
        Document request = new Document("CMD", command).append("QName", queue);
        BasicOutputBuffer encoded = new BasicOutputBuffer();
        codec.encode(new BsonBinaryWriter(encoded), request, EncoderContext.builder().build());
        Document reply = new RawBsonDocument(ask(address, encoded.toByteArray())).decode(codec);
        check(reply.getInteger("RESULT") == 0, reply.getString("COMMENT"));
        return reply;
    }

    /** Each request has its own socket, since a REQ that missed a reply is stuck. */
    byte[] ask(String address, byte[] request) {
        ZMQ.Socket socket = open(ZMQ.REQ);
        socket.setReceiveTimeOut(TIMEOUT_MS);
        socket.connect("tcp://" + address);
        socket.send(request, 0);
        byte[] reply = socket.recv();
        context.destroySocket(socket);
        check(reply != null, "no answer from " + address + ": is roqd running?");
        return reply;
    }

    /** Without keep-alives, a socket that only listens never learns that its connection is gone. */
    ZMQ.Socket open(int type) {
        ZMQ.Socket socket = context.createSocket(type);
        socket.setTCPKeepAlive(1);
        socket.setTCPKeepAliveIdle(10);
        socket.setTCPKeepAliveInterval(5);
        socket.setTCPKeepAliveCount(24);
        return socket;
    }

    static String host(String address) {
        return address.substring(0, address.lastIndexOf(':'));
    }

    static int port(String address) {
        return Integer.parseInt(address.substring(address.lastIndexOf(':') + 1));
    }

    static void check(boolean holds, String otherwise) {
        if (!holds) {
            throw new IllegalStateException(otherwise);
        }
    }
}
