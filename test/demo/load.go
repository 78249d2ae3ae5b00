package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/sequence"
)

// Each publisher sends 2,000 messages of 1 kB a second.
const (
	payloadSize = 1000
	burstSize   = 20
	burstPeriod = 10 * time.Millisecond
	// finishTimeout bounds the wait for the last confirms, and that for the last messages.
	finishTimeout = 3 * time.Second
)

// load is publishers of numbered messages, and one subscriber that checks them.
type load struct {
	demo
	sent   atomic.Int64
	joined int64
	// publishers and stopReading each end one goroutine.
	publishers  []func()
	stopReading func()

	mu     sync.Mutex
	ledger sequence.Ledger
	gaps   int64
}

// newLoad subscribes. The caller must call finish.
func (d demo) newLoad(name string) *load {
	sub, err := d.client.Subscribe(d.Context(), name, "")
	d.Must(err)
	l := &load{demo: d}
	l.stopReading = d.Background(func(ctx context.Context) { d.Must(errors.Join(sub.Handle(ctx, l.record), sub.Close())) })
	return l
}

func (l *load) record(m client.Message, gap *client.Gap) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if gap != nil {
		l.gaps++
	} else {
		l.ledger.Note(m.Payload)
	}
	return nil
}

// join starts one more publisher.
func (l *load) join() {
	p, err := l.client.Publisher(l.Context(), queue)
	l.Must(err)
	l.joined++
	id := l.joined
	l.publishers = append(l.publishers, l.Background(func(ctx context.Context) {
		key, payload := fmt.Appendf(nil, "publisher.%d", id), make([]byte, payloadSize)
		for first := int64(1); clock.Sleep(ctx, burstPeriod) == nil; first += burstSize {
			for i := range int64(burstSize) {
				sequence.Stamp(payload, id, first+i)
				l.Must(p.Publish(l.Context(), key, payload))
				l.sent.Add(1)
			}
		}
		flushing, cancel := context.WithTimeout(l.Context(), finishTimeout)
		defer cancel()
		l.Must(errors.Join(p.Flush(flushing), p.Abort()))
	}))
}

// leave ends the oldest publisher, once its messages are confirmed.
func (l *load) leave() {
	l.publishers[0]()
	l.publishers = l.publishers[1:]
}

// finish ends the last publisher, and gives its messages time to arrive.
func (l *load) finish() {
	l.leave()
	for deadline := time.Now().Add(finishTimeout); l.tally().lost() > 0 && time.Now().Before(deadline); {
		l.sleep(burstPeriod)
	}
	l.stopReading()
}

func (l *load) tally() tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return tally{sent: l.sent.Load(), received: l.ledger.Received, outOfOrder: l.ledger.OutOfOrder, gaps: l.gaps}
}

// tally is the count of a load's messages. Only those that came in order count as received.
type tally struct{ sent, received, outOfOrder, gaps int64 }

func (t tally) lost() int64 { return t.sent - t.received }

func (t tally) String() string {
	return fmt.Sprintf("sent %d, received %d, lost %d, out of order %d", t.sent, t.received, t.lost(), t.outOfOrder)
}

func (t tally) check() error {
	if t.sent == 0 || t.lost() != 0 || t.outOfOrder != 0 || t.gaps != 0 {
		return fmt.Errorf("the counts are wrong: %v, gaps reported %d", t, t.gaps)
	}
	return nil
}
