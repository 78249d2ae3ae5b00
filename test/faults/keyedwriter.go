package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
)

const (
	// dedupeWindow lets IDs expire during a run, and yet outlasts all attempts at one message.
	dedupeWindow = 2 * time.Minute
	// oldestRepeat is the age up to which a confirmed message is published again. Retention has passed it by then.
	oldestRepeat = 2 * keyedRetention
)

// keyedWriter is a program that publishes messages with IDs, and keeps crashing. Each time, it begins by publishing again,
// in order, those for which it has no confirm.
type keyedWriter struct {
	*keyedLoad
	id     int
	random *rand.Rand
	// own has its messages from number 1 on.
	own []*publication
}

// startKeyedWriters returns a function that stops them once all their messages are confirmed.
func (l *keyedLoad) startKeyedWriters() (stop func()) {
	return l.startEach(publisherCount, func(ctx context.Context, i int) {
		w := &keyedWriter{keyedLoad: l, id: i, random: rand.New(rand.NewPCG(l.Seed, uint64(keyedWriterStream+i)))}
		for ctx.Err() == nil {
			life, crash := context.WithTimeout(ctx, drawTime(w.random, 0, w.longestLife))
			if err := w.live(life, w.publishUntilCrash); err != nil && life.Err() == nil {
				l.Logf("  publisher %d: %v", i, err) // A fault may be the cause.
				<-life.Done()
			}
			crash()
		}
		if l.scope.Context().Err() == nil {
			l.report(l.poll(awaitLimit, "all messages are confirmed", func(ctx context.Context) error { return w.live(ctx, flush) }))
		}
	})
}

// publishFunc publishes a message once more, and has its receipt recorded.
type publishFunc func(*publication) error

// live opens a publisher, gives it the unconfirmed messages, and aborts it when work returns.
func (w *keyedWriter) live(ctx context.Context, work func(context.Context, *client.Publisher, publishFunc) error) error {
	pub, err := w.client.PublisherWith(ctx, client.PublisherConfig{Queue: queueName, KeepTrying: true, Compress: w.id == 1})
	if err != nil {
		return err
	}
	var receipts sync.WaitGroup
	defer receipts.Wait()
	defer pub.Abort() //nolint:errcheck // the receipts say what it has given up
	publish := func(p *publication) error {
		n := w.beginAttempt(p)
		r, err := pub.PublishAsync(ctx, p.outgoing())
		if err == nil {
			receipts.Go(func() { w.awaitReceipt(p, n, r) })
		}
		return err
	}
	var unconfirmed []*publication
	w.update(func() {
		unconfirmed = slices.DeleteFunc(slices.Clone(w.own), func(p *publication) bool { return p.confirmedAt() != forever })
	})
	for _, p := range unconfirmed {
		if err := publish(p); err != nil {
			return err
		}
	}
	return work(ctx, pub, publish)
}

func flush(ctx context.Context, pub *client.Publisher, _ publishFunc) error { return pub.Flush(ctx) }

// publishUntilCrash ends with ctx, or now and then with a message on its way.
func (w *keyedWriter) publishUntilCrash(ctx context.Context, _ *client.Publisher, publish publishFunc) error {
	for w.rush.wait(ctx, 2*w.Pace, w.random) {
		err := publish(w.compose())
		if old := w.chooseRepeat(); err == nil && old != nil {
			err = publish(old)
		}
		if err != nil {
			return err
		}
		if w.random.IntN(50) == 0 {
			return clock.Sleep(ctx, drawTime(w.random, 0, 2*time.Millisecond))
		}
	}
	return nil
}

func (w *keyedWriter) compose() *publication {
	p := &publication{message: message{w.id, len(w.own) + 1}, Key: drawKey(w.random)}
	switch n := w.random.IntN(200); {
	case n < 1:
		p.Delay = distant
	case n < 4:
		p.Delay, p.TTL = w.longestDelay, distant
	case n < 14: // These are due during the move in which they are published.
		p.Delay = drawTime(w.random, time.Millisecond, 30*time.Millisecond)
	case n < 24:
		p.Delay = drawTime(w.random, time.Millisecond, 3*time.Second)
	case n < 26:
		p.TTL = time.Microsecond
	case n < 32:
		p.TTL = drawTime(w.random, time.Millisecond, 2*time.Second)
	}
	w.own = append(w.own, p)
	return p
}

// chooseRepeat sometimes returns a message whose confirm the program may have lost, and more often a recent one.
func (w *keyedWriter) chooseRepeat() (p *publication) {
	if w.random.IntN(5) > 0 {
		return nil
	}
	back := w.random.IntN(min(len(w.own), 2<<w.random.IntN(9)))
	w.update(func() {
		if old := w.own[len(w.own)-1-back]; w.now()-old.Attempts[0].Began < oldestRepeat {
			p = old
		}
	})
	return p
}

// beginAttempt returns the attempt's index.
func (w *keyedWriter) beginAttempt(p *publication) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(p.Attempts) == 0 {
		w.h.Published, w.published[p.message] = append(w.h.Published, p), p
		if p.mustArrive() {
			w.unreadLive[p.message], w.unreadNamed[p.message] = true, true
		}
	}
	p.Attempts = append(p.Attempts, attempt{receipt: receipt{span: span{w.now(), forever}}})
	return len(p.Attempts) - 1
}

func (w *keyedWriter) awaitReceipt(p *publication, n int, r client.Receipt) {
	if err := r.Wait(context.Background()); err != nil { // The publisher's abort bounds the wait.
		if !errors.Is(err, client.ErrClosed) {
			w.report(fmt.Errorf("a publisher that keeps trying has given up %+v: %w", p.message, err))
		}
		return
	}
	at := r.Place()
	w.update(func() {
		a := &p.Attempts[n]
		a.Ended, a.place, a.Stored, a.Duplicate = w.now(), place{int64(at.Exchange), at.Offset}, at.Time.UnixMicro(), at.Duplicate
	})
}

func (p *publication) outgoing() client.Outgoing {
	return client.Outgoing{Key: []byte(p.Key), ID: string(p.label()), Payload: keyedPayload(p.message, []byte(p.Key)), Delay: p.Delay, TTL: p.TTL}
}

func keyedPayload(m message, key []byte) []byte {
	return bytes.Repeat(append(m.label(), key...), 1+m.Number%8)
}

// identifyKeyed returns the name of a message, or zero unless its ID, its key and its payload belong together.
func identifyKeyed(received client.Message) (m message) {
	_, err := fmt.Sscanf(received.ID(), "%d %d;", &m.Publisher, &m.Number)
	if err != nil || !bytes.Equal(received.Payload, keyedPayload(m, received.Key)) {
		return message{}
	}
	return m
}
