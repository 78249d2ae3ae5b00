package hostport

import (
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// need returns the right that a service asks of its caller. A service that is not listed is closed to users.
func need(h wire.Hello) auth.Need {
	switch h.Service {
	case wire.Publish, wire.MonitorPublisher, wire.Results:
		return auth.Publish
	case wire.Subscribe, wire.MonitorSubscriber, wire.Work:
		return auth.Subscribe
	case wire.Dead:
		if h.Action == wire.List {
			return auth.Subscribe
		}
		return auth.Admin
	case wire.KPIs:
		return auth.Observe
	default: // Mesh and Measure
		return auth.Host
	}
}

// Authorize checks that the caller may have the service for the queue of this name. If not, it
// answers the Hello with the refusal, and returns that for the log.
func Authorize(c *zmtp.Conn, hello wire.Hello, queue string) error {
	err := server.Caller(c).Check(need(hello), queue)
	if err == nil {
		return nil
	}
	_ = wire.Refuse(c, bsonproto.ReasonRefused, "%v", err) // The refusal matters more than a failure to deliver it.
	return fmt.Errorf("refused the service %s: %w", hello.Service, err)
}
