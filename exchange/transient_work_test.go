package exchange_test

import (
	"errors"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func TestWorkOnATransientQueueWaitsForTheClustersLevel(t *testing.T) {
	t.Parallel()
	r := start(t)
	for clusterLevel, want := range map[int]error{level.First: bsonproto.ErrTransient, level.Current: nil} {
		r.exchange.Update(exchange.Desired{Level: clusterLevel})
		for _, service := range []wire.Service{wire.Work, wire.Results} {
			c, err := wire.Dialer{}.Dial(t.Context(), address.Join(loopback, r.goPort), zmtp.Dealer)
			must(t, err)
			_, _, err = wire.Greet(t.Context(), c, wire.Hello{Service: service, Group: "g", AckTimeout: time.Minute})
			c.Close()
			if !errors.Is(err, want) {
				t.Errorf("%s at level %d: got %v, want %v", service, clusterLevel, err, want)
			}
		}
	}
}
