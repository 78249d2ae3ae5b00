package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
)

const liveName = "the live subscriber"

// startLive starts the subscriber that reads all through the run.
func (l *keyedLoad) startLive() {
	config := l.ClientConfig()
	config.GCMs = strings.Join(l.gcms(), ",")
	config.OnConnection = func(e client.ConnectionEvent) {
		if e.Connected {
			l.update(func() { l.leaders[e.Exchange] = e.Host })
		}
	}
	c, err := config.Connect(l.scope.Context())
	l.must(err)
	l.scope.Defer(c.Close)
	sub, err := c.Subscribe(l.scope.Context(), queueName)
	l.must(err)
	v := &view{Name: liveName, Since: -1}
	l.h.Views = []*view{v}
	l.scope.Background(func(ctx context.Context) {
		for received, err := range sub.Messages(ctx) {
			if err != nil {
				l.noteError(v, err)
				continue
			}
			d := l.deliveryOf(received)
			v.Deliveries = append(v.Deliveries, d)
			l.update(func() { delete(l.unreadLive, d.message) })
		}
	})
}

func (l *keyedLoad) noteError(v *view, err error) {
	l.Logf("  %s: %v", v.Name, err)
	v.Errors = append(v.Errors, err.Error())
}

// keepVisiting runs one short-lived subscriber after another. Half of them open during a move.
func (l *keyedLoad) keepVisiting(ctx context.Context, i int) {
	random := rand.New(rand.NewPCG(l.Seed, uint64(visitorStream+i)))
	for l.rush.wait(ctx, 2*time.Second, random) && clock.Sleep(ctx, drawTime(random, 0, 20*time.Millisecond)) == nil {
		from := []client.Start{client.FromStart, client.FromLast, client.FromLast, nil}[random.IntN(4)]
		if err := l.visit(ctx, from, from != nil && random.IntN(3) == 0); err != nil && ctx.Err() == nil {
			l.Logf("  opening a subscriber: %v", err) // A fault may be the cause.
		}
	}
}

// visit reads until the end, or else until it has a new message of each ordering key. It fails only if it cannot subscribe.
func (l *keyedLoad) visit(ctx context.Context, from client.Start, untilEnd bool) error {
	reading, cancel := context.WithTimeout(ctx, awaitLimit)
	defer cancel()
	v := &view{span: span{Began: l.now()}, FromLast: from == client.FromLast}
	config := client.SubscriberConfig{Queue: queueName, From: from, UntilEnd: untilEnd}
	sub, err := l.client.SubscribeWith(reading, config)
	if err != nil {
		return err
	}
	v.Opened = l.now()
	start := map[client.Start]string{client.FromStart: "the start", client.FromLast: "the last values", nil: "now"}[from]
	v.Name = fmt.Sprintf("the subscriber from %s at %v", start, v.Began.Round(time.Millisecond))
	if !l.readVisit(reading, sub, v, config) {
		l.Logf("  %s has a gap, since faults have held it up for longer than the retention", v.Name)
		return sub.Close()
	}
	v.Ended, v.Since = l.now(), v.Opened
	if from == client.FromStart {
		v.Since = v.Ended - keyedRetention
	}
	switch {
	case ctx.Err() != nil:
	case reading.Err() != nil:
		l.noteError(v, fmt.Errorf("it has stalled at %v", sub.Position()))
	case untilEnd:
		v.Through = v.Began - 1
	}
	l.update(func() { l.h.Views = append(l.h.Views, v) })
	return sub.Close()
}

// readVisit reports false if retention has passed the place where a subscriber began.
func (l *keyedLoad) readVisit(ctx context.Context, sub *client.Subscriber, v *view, config client.SubscriberConfig) bool {
	isLive := map[string]bool{}
	for received, err := range sub.Messages(ctx) {
		switch _, isGap := errors.AsType[*client.Gap](err); {
		case isGap && config.From == client.FromStart:
			continue // The checker says whether retention can have been the cause.
		case isGap && l.now()-v.Began > keyedRetention:
			return false
		case err != nil:
			l.noteError(v, err)
			continue
		}
		d := l.deliveryOf(received)
		v.Deliveries = append(v.Deliveries, d)
		l.update(func() {
			if p := l.published[d.message]; p != nil && p.earliest() > v.Opened {
				isLive[p.orderingKey()] = true
			}
		})
		if len(isLive) == orderingKeys && !config.UntilEnd {
			break
		}
	}
	return true
}
