package gateway

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
)

// Sender exposes the publishing path, with small limits, to tests that need a whole cluster.
type Sender struct{ sender }

// NewSender returns a sender with room for most outlets, which close after idleLimit.
func NewSender(t *testing.T, gcms string, most int, idleLimit time.Duration) *Sender {
	log := slog.New(slog.DiscardHandler)
	g := &Gateway{cluster: newCluster(client.Config{GCMs: gcms}, log), counts: &counts{log: log}}
	g.outlets = newOutlets(g.cluster, g.counts)
	g.outlets.most, g.outlets.idleLimit = most, idleLimit
	t.Cleanup(func() {
		g.outlets.close(flushLimit)
		if err := g.cluster.close(); err != nil {
			t.Error(err)
		}
	})
	return &Sender{sender{g: g, permits: permits{caller: auth.Anyone()}}}
}

func (s *Sender) Publish(ctx context.Context, topic, payload []byte) error {
	_, err := s.publish(ctx, topic, payload)
	return err
}

// Permit checks a queue, and returns how many checks are remembered.
func (s *Sender) Permit(queue string) (int, error) {
	err := s.permits.check([]byte(queue))
	return len(s.permits.refusals), err
}

func (s *Sender) Outlets() int {
	s.g.outlets.mu.Lock()
	defer s.g.outlets.mu.Unlock()
	return len(s.g.outlets.byQueue)
}
