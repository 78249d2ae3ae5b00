import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.InputStreamReader;
import java.io.ObjectInputStream;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.zeromq.ZMQ;

/**
 * Answers each line of its input with one line, in which "|" parts the frames of a reply.
 * "ask ADDRESS TEXT" sends a request on the one REQ socket for that address, and prints the reply.
 * "tell ADDRESS TEXT" sends one on a new socket, whose reply nobody reads.
 * "decode - BASE64,..." prints the frames that it is given.
 */
public class Factory {
    static final ZMQ.Context context = ZMQ.context(1);
    static final Map<String, ZMQ.Socket> sockets = new HashMap<>();

    public static void main(String[] args) throws Exception {
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        PrintStream out = new PrintStream(System.out, true, "UTF-8");
        try {
            for (String line; (line = in.readLine()) != null; ) {
                String[] words = line.split(" ", 3);
                out.println(String.join("|", run(words[0], words[1], words[2])));
            }
        } catch (Exception e) {
            e.printStackTrace();
        }
        System.exit(0); // The sockets' threads would keep the JVM alive.
    }

    static List<String> run(String verb, String address, String text) throws Exception {
        List<String> frames = new ArrayList<>();
        if (verb.equals("decode")) {
            for (String frame : text.split(",")) {
                frames.add(decode(Base64.getDecoder().decode(frame), frames.isEmpty()));
            }
        } else if (verb.equals("tell")) {
            connect(address).send(text.getBytes(UTF_8), 0);
        } else {
            ZMQ.Socket socket = sockets.computeIfAbsent(address, Factory::connect);
            socket.send(text.getBytes(UTF_8), 0);
            do {
                byte[] frame = socket.recv(0);
                frames.add(text.startsWith("2,") ? decode(frame, frames.isEmpty()) : new String(frame, UTF_8));
            } while (socket.hasReceiveMore());
        }
        return frames;
    }

    static ZMQ.Socket connect(String address) {
        ZMQ.Socket socket = context.socket(ZMQ.REQ);
        socket.setReceiveTimeOut(30_000);
        socket.connect("tcp://" + address);
        return socket;
    }

    /** Each value is looked up by its key, which shows that the map works. */
    @SuppressWarnings("unchecked")
    static String decode(byte[] frame, boolean isList) throws Exception {
        ByteArrayInputStream bytes = new ByteArrayInputStream(frame);
        Object read = new ObjectInputStream(bytes).readObject();
        if (bytes.available() > 0) {
            throw new IllegalStateException("bytes follow the object");
        }
        if (isList) {
            return ((ArrayList<String>) read).toString();
        }
        HashMap<String, String> map = (HashMap<String, String>) read;
        Map<String, String> sorted = new TreeMap<>();
        for (String key : map.keySet()) {
            sorted.put(key, map.get(key));
        }
        return sorted.toString();
    }
}
