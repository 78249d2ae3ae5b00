import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.zeromq.ZContext;
import org.zeromq.ZMQ;
import org.zeromq.ZMsg;

/** Publishes each line of stdin, with pipelined confirms. Arguments: HOST:PORT QUEUE/KEY */
public class Confirm {
    private static final int WINDOW = 256;
    private static final int TIMEOUT_MILLIS = 60_000;

    public static void main(String[] args) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (var context = new ZContext()) {
            ZMQ.Socket dealer = context.createSocket(ZMQ.DEALER);
            dealer.setReceiveTimeOut(TIMEOUT_MILLIS);
            dealer.setTCPKeepAlive(1);
            dealer.setTCPKeepAliveIdle(10);
            dealer.setTCPKeepAliveInterval(5);
            dealer.setTCPKeepAliveCount(24);
            dealer.connect("tcp://" + args[0]);

            int sent = 0;
            int confirmed = 0;
            for (String line; (line = input.readLine()) != null; ) {
                ZMsg.newStringMsg("PUB", "line " + ++sent, args[1], line).send(dealer);
                if (sent - confirmed == WINDOW) {
                    awaitConfirm(dealer);
                    confirmed++;
                }
            }
            for (; confirmed < sent; confirmed++) {
                awaitConfirm(dealer);
            }
            System.out.println(confirmed + " confirmed");
        }
    }

    private static void awaitConfirm(ZMQ.Socket dealer) throws IOException {
        ZMsg reply = ZMsg.recvMsg(dealer);
        if (reply == null) {
            throw new IOException("the gateway is silent: unconfirmed lines may or may not be stored");
        }
        if (!reply.popString().equals("OK")) {
            var parts = reply.stream().map(frame -> new String(frame.getData(), StandardCharsets.UTF_8));
            throw new IOException(String.join(": ", parts.toList()));
        }
    }
}
