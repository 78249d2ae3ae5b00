package exchange

import (
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func (x *Exchange) newGoSubscriber(c *zmtp.Conn, hello wire.Hello) (*subscriber, error) {
	s := &subscriber{
		conn:   c,
		id:     fmt.Sprintf("%.16s", hello.Client),
		sample: hello.Sample,
		lossy:  x.config.DropWhenSlow || hello.Lossy || hello.Sample > 1,
	}
	for _, prefix := range hello.Prefixes {
		if _, err := s.prefixes.Add(string(prefix)); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (x *Exchange) serveGoSubscriber(c *zmtp.Conn, hello wire.Hello) error {
	if hello.From != wire.FromNow {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "the queue is transient, and stores nothing to replay")
	}
	s, err := x.newGoSubscriber(c, hello)
	if err != nil {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "%v", err)
	}
	err = x.router.attach(s, func(offset int64) error {
		return wire.Accept(c, wire.Welcome{Offset: offset, MaxPayload: x.router.maxPayload})
	})
	if err != nil {
		return err
	}
	defer x.router.detach(s)
	for {
		if err := readProgress(c); err != nil {
			return err
		}
		x.router.progressed(s)
	}
}

// readProgress waits for the only frame that a reader sends.
func readProgress(c *zmtp.Conn) error {
	h, _, err := wire.Read(c, wire.Overhead)
	if err == nil && h.Kind != wire.Progress {
		return h.Kind.Unexpected()
	}
	return err
}
