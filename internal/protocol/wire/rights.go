package wire

import (
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// need is the table of what each service asks of its caller. One that it lacks is closed to users.
func (h Hello) need() auth.Need {
	switch h.Service {
	case Publish, MonitorPublisher, Results:
		return auth.Publish
	case Subscribe, MonitorSubscriber, Work:
		return auth.Subscribe
	case Dead:
		if h.Action == List {
			return auth.Subscribe
		}
		return auth.Admin
	case KPIs:
		return auth.Observe
	default: // Mesh and Measure
		return auth.Host
	}
}

// Authorize checks that the caller may have the service for the queue of this name. If not, it
// answers the Hello with the refusal, and returns that for the log.
func Authorize(c *zmtp.Conn, hello Hello, queue string) error {
	err := c.Caller().Check(hello.need(), queue)
	if err == nil {
		return nil
	}
	_ = Refuse(c, bsonproto.ReasonRefused, "%v", err) // the refusal matters more than its delivery
	return fmt.Errorf("refused the service %s: %w", hello.Service, err)
}
