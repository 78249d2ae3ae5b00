package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxMessage is more than any case sends.
const maxMessage = 1 << 20

// dial opens a ZeroMQ socket, which the caller closes.
func dial(ctx context.Context, as *client.Credentials, addr string, kind zmtp.SocketType) (*zmtp.Conn, error) {
	return wire.Dialer{Credentials: (*auth.Credentials)(as)}.Dial(ctx, addr, kind)
}

// socket opens a ZeroMQ socket as the admin, which is closed at the end.
func (r *rig) socket(ctx context.Context, addr string, kind zmtp.SocketType) (*zmtp.Conn, error) {
	c, err := dial(ctx, r.admin, addr, kind)
	if err == nil {
		r.atEnd(func() error { c.Close(); return nil })
	}
	return c, err
}

func subscribe(c *zmtp.Conn, topic string) error { return c.Send([]byte("\x01" + topic)) }

// receive returns the payload of a SUB socket's next message, which is its last frame but for a time.
func receive(c *zmtp.Conn, within time.Duration) ([]byte, error) {
	c.SetReadDeadline(time.Now().Add(within))
	frames, err := c.Receive(maxMessage)
	if err != nil {
		return nil, err
	}
	return frames[min(len(frames)-1, 2)], nil
}

// next returns the payload of a Go subscriber's next message. A gap is an error.
func next(ctx context.Context, sub *client.Subscriber) ([]byte, error) {
	for m, err := range sub.Messages(ctx) {
		return m.Payload, err
	}
	return nil, fmt.Errorf("no message came: %w", context.Cause(ctx))
}

// numbered returns a payload that holds n.
func numbered(n, size int) []byte {
	payload := make([]byte, size)
	binary.BigEndian.PutUint64(payload, uint64(n))
	return payload
}

// numberOf returns what numbered was given, or -1.
func numberOf(payload []byte) int {
	if len(payload) < 8 {
		return -1
	}
	return int(binary.BigEndian.Uint64(payload))
}

// probe is the payload with which a publisher finds out that a SUB socket is attached.
const probe = "probe"

// expectNumbers reads the messages from first up to end, in order. It skips probes.
func expectNumbers(first, end int, read func() ([]byte, error)) error {
	for want := first; want < end; {
		switch payload, err := read(); {
		case err != nil:
			return fmt.Errorf("waiting for message %d: %w", want, err)
		case string(payload) == probe:
		case numberOf(payload) != want:
			return fmt.Errorf("message %d came in place of %d", numberOf(payload), want)
		default:
			want++
		}
	}
	return nil
}

// awaitAttached publishes probes until the socket gets one, since ZeroMQ confirms no subscription.
func awaitAttached(ctx context.Context, c *zmtp.Conn, pub *client.Publisher, key string) error {
	return await(ctx, "a SUB socket is attached", func() error {
		if err := pub.Publish(ctx, []byte(key), []byte(probe)); err != nil {
			return err
		}
		_, err := receive(c, 50*time.Millisecond)
		return err
	})
}
