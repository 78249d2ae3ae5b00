package exchange

import (
	"errors"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// serveCaller sends the outcomes of one client's calls.
func (x *Exchange) serveCaller(c *zmtp.Conn, hello wire.Hello, callers *calls.Callers) error {
	accept := func() error { return wire.Accept(c, wire.Welcome{MaxPayload: x.maxPayload}) }
	leave, err := callers.Join(hello.Client, server.Caller(c).Name(), accept, func(o calls.Outcome) { sendOrDisconnect(c, o.Frame()) })
	if errors.Is(err, calls.ErrCallerTaken) {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "%v", err)
	}
	if err != nil {
		return err
	}
	defer leave()
	defer startHeartbeat(c)()
	for {
		if err := readProgress(c); err != nil {
			return err
		}
	}
}

// startHeartbeat shows the client that this Exchange is alive, until the returned function is called.
func startHeartbeat(c *zmtp.Conn) (stop func()) {
	return c.StartPulse(wire.MaxSilence, func() error {
		sendHeartbeat(c)
		return nil
	})
}
