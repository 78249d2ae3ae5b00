package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/sequence"
)

// This file has the demo's second part, in which a keyed queue splits and merges under load.

const (
	keyedQueue = "demo-keyed"
	keyCount   = 200
	// moveGap lets a split or a merge be seen before the next.
	moveGap = 1500 * time.Millisecond
)

// runKeyed fails unless each key's messages arrive once and in order, although three publishers share the keys and repeat some.
func (d demo) runKeyed(v *view) {
	d.createQueue(client.QueueConfig{Name: keyedQueue, Keyed: &client.Keyed{}, Storage: &client.Storage{Replicas: 1}})
	l := &keyedLoad{load: d.newLoad(keyedQueue)}
	defer func() {
		fmt.Printf("\n%v, repeats recognised %d of %d\n", l.tally(), l.duplicates.Load(), l.repeats.Load())
	}()
	fmt.Printf("\n== a keyed queue splits twice and merges twice, while %d publishers take turns on %d keys and repeat messages\n", hostCount, keyCount)
	fmt.Println("The bar is all keys, and each digit is the Exchange that is their home.")
	defer v.watchRows(d, currentRanges)()

	l.start()
	d.sleep(moveGap)
	for range 2 {
		d.Must(d.client.AddExchange(d.Context(), keyedQueue, ""))
		d.sleep(moveGap)
	}
	for _, exchange := range []int{1, 2} {
		d.Must(d.client.RemoveExchange(d.Context(), keyedQueue, exchange))
		d.sleep(moveGap)
	}
	l.finish()
	d.Must(l.tally().check())
	if l.duplicates.Load() != l.repeats.Load() {
		d.Must(errors.New("a repeated message was not confirmed as a duplicate"))
	}
}

// keyedLoad numbers the messages of each key, where a load numbers those of each publisher.
type keyedLoad struct {
	*load
	repeats, duplicates atomic.Int64
}

// start sends each key a message in every round. The next publisher repeats an older one, and then has the next round.
func (l *keyedLoad) start() {
	var publishers [hostCount]*client.Publisher
	for i := range publishers {
		p, err := l.client.Publisher(l.Context(), keyedQueue)
		l.Must(err)
		l.Defer(p.Abort)
		publishers[i] = p
	}
	l.publishers = append(l.publishers, l.Background(func(ctx context.Context) {
		for round := int64(1); clock.Sleep(ctx, burstPeriod) == nil; round++ {
			p, next := publishers[round%hostCount], publishers[(round+1)%hostCount]
			for key := range int64(keyCount) {
				l.Must(p.PublishWith(l.Context(), keyedMessage(key, round)))
				l.sent.Add(1)
			}
			l.Must(p.Flush(l.Context()))
			l.repeat(next, keyedMessage(round%keyCount, (round+1)/2))
		}
	}))
}

func (l *keyedLoad) repeat(p *client.Publisher, m client.Outgoing) {
	place, err := p.PublishAndWait(l.Context(), m)
	l.Must(err)
	l.repeats.Add(1)
	if place.Duplicate {
		l.duplicates.Add(1)
	}
}

func keyedMessage(key, round int64) client.Outgoing {
	m := client.Outgoing{Key: fmt.Appendf(nil, "order.%d", key), ID: strconv.FormatInt(round, 10), Payload: make([]byte, sequence.StampSize)}
	sequence.Stamp(m.Payload, key, round)
	return m
}

func currentRanges(ctx context.Context, c *client.Client) string {
	q, err := c.Queue(ctx, keyedQueue)
	if err != nil {
		return "no picture: " + err.Error()
	}
	return drawRanges(*q.Keys)
}

func drawRanges(keys client.KeyMap) string {
	const cells = hostCount * columnWidth
	var bar strings.Builder
	for _, home := range keys.Homes {
		width := home.To*cells/client.KeyPoints - home.From*cells/client.KeyPoints
		bar.WriteString("|" + strings.Repeat(strconv.Itoa(home.Exchange), int(max(width-1, 1))))
	}
	return bar.String() + "|"
}
