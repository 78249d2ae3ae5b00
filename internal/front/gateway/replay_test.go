package gateway_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func TestAStalledReplayHoldsNoSubscriberAndLosesNothing(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r rig) {
		r.durable("q")
		const sent = 40
		req, payload := r.dial(zmtp.Req), strings.Repeat("x", maxMessage)
		for i := range sent {
			req.send("", fmt.Sprint("q/", i), payload[:len(payload)>>(i%3)])
			req.expect("", "0")
		}
		d := r.dial(zmtp.Dealer)
		d.send("REPLAY", "q/", "start")
		d.expect("READY")
		testkit.Eventually(t, "the subscriber is closed", func() bool { return r.metric(`roq_subscribers{queue="q"}`) == 0 })

		// It must also go on through a restart of its queue.
		r.must(r.Client().StopQueue(t.Context(), "q"))
		d.expect("MSG", "q/0", payload, "*")
		r.must(r.Client().StartQueue(t.Context(), "q"))
		for i := 1; i < sent; i++ {
			d.expect("MSG", fmt.Sprint("q/", i), payload[:len(payload)>>(i%3)], "*")
		}
	})
}
