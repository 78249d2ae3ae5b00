package client

import (
	"errors"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
)

func TestOnlyATransientExchangeCanPutOffTheDeliveryTimeout(t *testing.T) {
	t.Parallel()
	for _, durable := range []bool{false, true} {
		p := &Publisher{
			config: PublisherConfig{DeliveryTimeout: time.Minute}, tracker: &tracker{durable: durable},
			work: notify.NewSignal(), backlog: backlog{next: 1, window: window}, meter: meter{opened: time.Now()},
		}
		p.meter.reach(time.Now(), 1, 1)
		p.backlog.add([]byte("k"), nil, nil)
		p.backlog.take(1, time.Now()).born = time.Now().Add(-time.Hour)

		p.takeConfirm(&link{}, wire.Header{Kind: wire.Confirm, Seq: 1})
		p.checkTimeouts(news{}, time.Now())
		if expired := p.failure != nil && errors.Is(p.failure, ErrDeliveryTimeout); expired != durable {
			t.Errorf("durable is %v, and after a confirm of nothing, expired is %v", durable, expired)
		}
	}
}
