package exchange

import (
	"fmt"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// subscriber is one subscriber's connection.
type subscriber struct {
	conn     *zmtp.Conn
	id       string
	plain    bool
	prefixes zmtp.Subscriptions
	// sample, if above 1, asks for one matching message in so many. sampled counts toward the next.
	sample, sampled int
	// runs are its messages in the chunk that was collected last.
	runs []run
	// dropped counts the messages that it has missed. The lock of the clients guards it.
	dropped int64
	// live is used only by a transient Exchange.
	live liveState
}

func newPlainSubscriber(c *zmtp.Conn) *subscriber {
	return &subscriber{conn: c, id: c.RemoteAddr(), plain: true}
}

func newGoSubscriber(c *zmtp.Conn, hello wire.Hello) (*subscriber, error) {
	s := &subscriber{conn: c, id: fmt.Sprintf("%.16s", hello.Client), sample: hello.Sample}
	for _, prefix := range hello.Prefixes {
		if _, err := s.prefixes.Add(string(prefix)); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// write queues parts. If shared is set, nobody will change them, so they need not be copied.
func (s *subscriber) write(shared bool, parts ...[]byte) {
	// A broken connection also fails its next read, which reports the error and removes the subscriber.
	if shared {
		_ = s.conn.WriteShared(parts...)
	} else {
		_ = s.conn.Write(parts...)
	}
}

func (s *subscriber) writeFrame(f wire.Frame) { _ = f.Write(s.conn) } // See write about the error.

// readSubscription waits for a plain subscriber's next message, and applies it to s.prefixes.
func (x *Exchange) readSubscription(s *subscriber) (prefix string, change zmtp.Change, err error) {
	frames, err := s.conn.Receive(x.config.Server.Limits().Request)
	if err != nil {
		return "", zmtp.Unchanged, err
	}
	return s.prefixes.Apply(frames)
}

// readProgress waits for the only frame that a Go subscriber or a caller sends.
func readProgress(c *zmtp.Conn) error {
	f, err := wire.ReadFrame(c, wire.Overhead)
	if err == nil && f.Kind != wire.Progress {
		return f.Kind.Unexpected()
	}
	return err
}
