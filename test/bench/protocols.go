package main

import (
	"bufio"
	"fmt"
	"io"
	"net"

	"github.com/roq-go/roq/internal/message/framing"
)

// A protocol is as much of a broker's protocol as the socket cases need.
type protocol interface {
	handshakeAsPublisher(net.Conn) error
	handshakeAsSubscriber(c net.Conn, prefixes ...string) error
	// encode returns a message as it is sent, and as it must arrive.
	encode(key string, publisher int, payload []byte) (sent, delivered []byte)
}

// zmtpProtocol is ZMTP 3.0 with the NULL mechanism.
type zmtpProtocol struct {
	topicStart string // comes before each key
	withID     bool   // a frame between key and payload names the publisher
}

func (zmtpProtocol) handshakeAsPublisher(c net.Conn) error { return handshakeZMTP(c, "PUB") }

func (d zmtpProtocol) handshakeAsSubscriber(c net.Conn, prefixes ...string) error {
	if err := handshakeZMTP(c, "SUB"); err != nil {
		return err
	}
	var subscriptions []byte
	for _, prefix := range prefixes {
		subscriptions = framing.AppendMessage(subscriptions, []byte("\x01"+d.topicStart+prefix))
	}
	_, err := c.Write(subscriptions)
	return err
}

func (d zmtpProtocol) encode(key string, publisher int, payload []byte) (sent, delivered []byte) {
	frames := [][]byte{[]byte(d.topicStart + key)}
	if d.withID {
		frames = append(frames, fmt.Appendf(nil, "p%02d", publisher))
	}
	message := framing.AppendMessage(nil, append(frames, payload)...)
	return message, message
}

func handshakeZMTP(c net.Conn, socketType string) error {
	const shortCommand = 4
	greeting := [64]byte{0: 0xff, 9: 0x7f, 10: 3, 12: 'N', 'U', 'L', 'L'}
	if _, err := c.Write(greeting[:]); err != nil {
		return err
	}
	if _, err := io.ReadFull(c, greeting[:]); err != nil {
		return err
	}
	ready := fmt.Sprintf("\x05READY\x0bSocket-Type\x00\x00\x00%c%s", len(socketType), socketType)
	if _, err := c.Write(append([]byte{shortCommand, byte(len(ready))}, ready...)); err != nil {
		return err
	}
	var header [2]byte
	if _, err := io.ReadFull(c, header[:]); err != nil {
		return err
	}
	if header[0] != shortCommand {
		return fmt.Errorf("the broker's handshake has a frame with flags %#x, and not READY", header[0])
	}
	_, err := io.CopyN(io.Discard, c, int64(header[1]))
	return err
}

// relayProtocol has ZMTP's messages, and no handshake.
type relayProtocol struct{ zmtpProtocol }

func (relayProtocol) handshakeAsPublisher(net.Conn) error             { return nil }
func (relayProtocol) handshakeAsSubscriber(net.Conn, ...string) error { return nil }

type natsProtocol struct{}

// natsPing may come between messages. The server waits minutes for an answer, so it gets none.
const natsPing = "PING\r\n"

func (natsProtocol) handshakeAsPublisher(c net.Conn) error { return handshakeNATS(c, "") }

func (natsProtocol) handshakeAsSubscriber(c net.Conn, prefixes ...string) error {
	var subscriptions string
	for i, prefix := range prefixes {
		subscriptions += fmt.Sprintf("SUB %s> %d\r\n", prefix, i+1)
	}
	return handshakeNATS(c, subscriptions)
}

func (natsProtocol) encode(key string, _ int, payload []byte) (sent, delivered []byte) {
	rest := fmt.Sprintf("%d\r\n%s\r\n", len(payload), payload)
	return []byte("PUB " + key + " " + rest), []byte("MSG " + key + " 1 " + rest)
}

// handshakeNATS returns once the server has carried out the commands.
func handshakeNATS(c net.Conn, commands string) error {
	lines := bufio.NewReader(c)
	if _, err := lines.ReadString('\n'); err != nil { // INFO
		return err
	}
	if _, err := io.WriteString(c, `CONNECT {"verbose":false,"pedantic":false}`+"\r\n"+commands+natsPing); err != nil {
		return err
	}
	answer, err := lines.ReadString('\n')
	if err == nil && answer != "PONG\r\n" {
		err = fmt.Errorf("nats-server answered %q", answer)
	}
	return err
}
