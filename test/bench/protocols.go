package main

import (
	"bufio"
	"fmt"
	"io"
	"net"

	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/testkit/rawzmtp"
)

// A protocol is as much of a broker's protocol as the socket cases need.
type protocol interface {
	handshakeAsPublisher(*turn, net.Conn)
	handshakeAsSubscriber(t *turn, c net.Conn, prefixes ...string)
	// encode returns a message as it is sent, and as it must arrive.
	encode(key string, publisher int, payload []byte) (sent, delivered []byte)
}

// zmtpProtocol is ZMTP 3.0 with the NULL mechanism.
type zmtpProtocol struct {
	topicStart string // comes before each key
	withID     bool   // a frame between key and payload names the publisher
}

func (zmtpProtocol) handshakeAsPublisher(t *turn, c net.Conn) { t.handshakeZMTP(c, "PUB") }

func (d zmtpProtocol) handshakeAsSubscriber(t *turn, c net.Conn, prefixes ...string) {
	t.handshakeZMTP(c, "SUB")
	var subscriptions []byte
	for _, prefix := range prefixes {
		subscriptions = framing.AppendMessage(subscriptions, []byte("\x01"+d.topicStart+prefix))
	}
	t.send(c, subscriptions)
}

func (d zmtpProtocol) encode(key string, publisher int, payload []byte) (sent, delivered []byte) {
	frames := [][]byte{[]byte(d.topicStart + key)}
	if d.withID {
		frames = append(frames, fmt.Appendf(nil, "p%02d", publisher))
	}
	message := framing.AppendMessage(nil, append(frames, payload)...)
	return message, message
}

func (t *turn) handshakeZMTP(c net.Conn, socketType string) {
	const shortCommand = 4
	greeting := rawzmtp.Greeting("\x00", "NULL")
	t.send(c, []byte(greeting))
	t.receive(c, len(greeting))
	t.send(c, []byte(rawzmtp.Ready(socketType)))
	header := t.receive(c, 2)
	if header[0] != shortCommand {
		t.Fatalf("the broker's handshake has a frame with flags %#x, and not READY", header[0])
	}
	t.receive(c, int(header[1]))
}

func (t *turn) send(c net.Conn, data []byte) {
	_, err := c.Write(data)
	t.Must(err)
}

func (t *turn) receive(c net.Conn, size int) []byte {
	data := make([]byte, size)
	_, err := io.ReadFull(c, data)
	t.Must(err)
	return data
}

// relayProtocol has ZMTP's messages, and no handshake.
type relayProtocol struct{ zmtpProtocol }

func (relayProtocol) handshakeAsPublisher(*turn, net.Conn)             {}
func (relayProtocol) handshakeAsSubscriber(*turn, net.Conn, ...string) {}

type natsProtocol struct{}

// natsPing may come between messages. The server waits minutes for an answer, so it gets none.
const natsPing = "PING\r\n"

func (natsProtocol) handshakeAsPublisher(t *turn, c net.Conn) { t.handshakeNATS(c, "") }

func (natsProtocol) handshakeAsSubscriber(t *turn, c net.Conn, prefixes ...string) {
	var subscriptions string
	for i, prefix := range prefixes {
		subscriptions += fmt.Sprintf("SUB %s> %d\r\n", prefix, i+1)
	}
	t.handshakeNATS(c, subscriptions)
}

func (natsProtocol) encode(key string, _ int, payload []byte) (sent, delivered []byte) {
	rest := fmt.Sprintf("%d\r\n%s\r\n", len(payload), payload)
	return []byte("PUB " + key + " " + rest), []byte("MSG " + key + " 1 " + rest)
}

// handshakeNATS returns once the server has carried out the commands.
func (t *turn) handshakeNATS(c net.Conn, commands string) {
	lines := bufio.NewReader(c)
	_, err := lines.ReadString('\n') // INFO
	t.Must(err)
	t.send(c, []byte(`CONNECT {"verbose":false,"pedantic":false}`+"\r\n"+commands+natsPing))
	answer, err := lines.ReadString('\n')
	t.Must(err)
	if answer != "PONG\r\n" {
		t.Fatalf("nats-server answered %q", answer)
	}
}
