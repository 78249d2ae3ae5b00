package gateway

import (
	"context"
	"log/slog"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/security/auth"
)

// Sender exposes the publishing path, without a socket, to tests that need a whole cluster.
type Sender struct{ sender }

func NewSender(t *testing.T, gcms string) *Sender {
	g := &Gateway{config: Config{Log: slog.New(slog.DiscardHandler)}}
	g.relay = relay.New(relay.Config{Client: client.Config{GCMs: gcms}, OnFailure: g.countFailure, Log: g.config.Log})
	t.Cleanup(func() {
		g.relay.ClosePublishers(flushTimeout)
		if err := g.relay.Close(); err != nil {
			t.Error(err)
		}
	})
	return &Sender{sender{g: g, caller: auth.Anyone()}}
}

func (s *Sender) Publish(ctx context.Context, topic, payload []byte) error {
	_, err := s.publish(ctx, topic, payload)
	return err
}

// CheckRight checks a queue, and returns how many checks are cached.
func (s *Sender) CheckRight(queue string) (int, error) {
	err := s.checkPublishRight([]byte(queue))
	return len(s.refusals), err
}
