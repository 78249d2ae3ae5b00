package client

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
)

func TestOnlyATransientExchangeCanPutOffTheDeliveryTimeout(t *testing.T) {
	t.Parallel()
	for kind, wantExpired := range map[*queueKind]bool{&transientQueue: false, &durableQueue: true} {
		p := newOfflinePublisher(kind)
		p.lanes[0].buffer.add(&newMessage{key: []byte("k")}, 1)
		p.lanes[0].buffer.nextToWrite(1, 1, time.Now()).created = time.Now().Add(-time.Hour)

		p.streamTo(1).confirm(wire.ConfirmFrame{Next: 1})
		p.checkTimeouts()
		if expired := errors.Is(p.failures.reportTo(0), ErrDeliveryTimeout); expired != wantExpired {
			t.Errorf("after a confirm of nothing, expired is %v, want %v", expired, wantExpired)
		}
	}
}

// newOfflinePublisher returns a publisher that runs no goroutine, and takes messages.
func newOfflinePublisher(kind *queueKind) *Publisher {
	config := PublisherConfig{DeliveryTimeout: time.Minute, BufferBytes: 1 << 20}
	p := newPublisher(config, &tracker{kind: kind, client: &Client{log: slog.New(slog.DiscardHandler)}})
	p.maxPayload = 100
	p.mayUseAttributes.Store(true)
	return p
}

func TestPublishingAllocatesNothingPerMessage(t *testing.T) {
	const messages = 1000
	key, payload := []byte("k"), make([]byte, 10)
	for name, publish := range map[string]func(*Publisher) error{
		"Publish": func(p *Publisher) error { return p.Publish(t.Context(), key, payload) },
		"PublishWith": func(p *Publisher) error {
			return p.PublishWith(t.Context(), Outgoing{Key: key, Payload: payload, Headers: Headers{"a": "1", "b": "2"}, TTL: time.Hour})
		},
		"PublishAsync": func(p *Publisher) error {
			_, err := p.PublishAsync(t.Context(), Outgoing{Key: key, Payload: payload})
			return err
		},
	} {
		p := newOfflinePublisher(&durableQueue)
		perBatch := testing.AllocsPerRun(10, func() {
			for range messages {
				if err := publish(p); err != nil {
					t.Fatal(err)
				}
			}
			p.lanes[0].buffer.nextToWrite(1, 1, time.Now())
			p.lanes[0].buffer.confirm(1, wire.ConfirmFrame{Next: p.lanes[0].buffer.next}, time.Now())
		})
		if perBatch > messages/20 { // A new batch grows its memory in about 20 steps.
			t.Errorf("%s made %v allocations for %d messages", name, perBatch, messages)
		}
	}
}
