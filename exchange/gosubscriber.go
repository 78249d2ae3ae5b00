package exchange

import (
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/wire"
	"github.com/roq-go/roq/internal/zmtp"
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
	s, err := x.newGoSubscriber(c, hello)
	if err != nil {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "%v", err)
	}
	err = x.router.attach(s, func(offset int64) error {
		return wire.Send(c, wire.Welcome{Offset: offset, MaxPayload: x.router.maxPayload})
	})
	if err != nil {
		return err
	}
	defer x.router.detach(s)
	for {
		if _, _, err := wire.Read(c, wire.Overhead); err != nil {
			return err
		}
		x.router.progressed(s)
	}
}
