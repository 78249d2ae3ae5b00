package client_test

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func TestAnUnknownOptionIsRefused(t *testing.T) {
	t.Parallel()
	_, c := withDurableQueue(t, testkit.Options{})
	q := describe(t, c)
	for option, value := range map[string]string{"from": "yesterday", "colour": "green"} {
		conn, err := wire.Dialer{}.Dial(t.Context(), address.OfHost(q.Host), zmtp.Dealer)
		must(t, err)
		defer conn.Close()
		var welcome wire.Welcome
		must(t, wire.Send(conn, map[string]any{"service": wire.Subscribe, "queue": q.ID, "epoch": 1, option: value}))
		must(t, wire.Receive(conn, wire.MaxDocument, &welcome))
		if welcome.Reason != client.ReasonInvalid || !strings.Contains(welcome.Comment, "unknown to this version") {
			t.Errorf("%s: got %+v", option, welcome)
		}
	}
}

func TestASubscriberEndsAtAFrameThatItDoesNotKnow(t *testing.T) {
	t.Parallel()
	simulateProxiedQueue(t, func(t *testing.T, proxy *faultProxy, c *client.Client) {
		s := subscribe(t, c, client.SubscriberConfig{}).sub
		proxy.renameMessages.Store(true)
		publishNumbers(t, c, 1, 1)
		expectNext(t, s, `queue "q": `+wire.Kind('?').Unexpected().Error())
	})
}
