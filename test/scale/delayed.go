package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

const (
	delayedQueue, delayedKey, delayedPayload = "reminders", "remind", 100
	// The messages are due at random in a stretch of dueWithin.
	dueWithin = time.Minute
)

// reminders is a queue with three replicas, whose delayed messages hold their numbers and due times.
type reminders struct {
	*rig
	random *rand.Rand
	// stopReading returns once lateness no longer changes.
	stopReading func()

	mu      sync.Mutex
	arrived []bool
	// lateness has, for each message that has arrived, how long after its time that was.
	lateness []time.Duration
}

func newReminders(r *rig, size int, maxAge time.Duration) *reminders {
	r.needDisk(5e9)
	r.gcms = 3
	r.start(3, inTheClear)
	r.createQueue(client.QueueConfig{
		Name: delayedQueue, NoPlainPorts: true, Storage: &bsonproto.Storage{Replicas: 3, MaxAgeMillis: maxAge.Milliseconds()},
	})
	r.awaitVoters(delayedQueue)
	q := &reminders{rig: r, random: rand.New(rand.NewPCG(1, 0)), arrived: make([]bool, size)}
	sub := r.subscriber(delayedQueue, delayedKey)
	q.stopReading = r.Background(func(ctx context.Context) {
		defer sub.Close()
		for m, err := range sub.Messages(ctx) {
			if ctx.Err() == nil {
				r.Must(err)
				q.note(m)
			}
		}
	})
	return q
}

// punctualDelays measures how late size messages arrive in a cluster without faults.
func punctualDelays(r *rig, size int) {
	q := newReminders(r, size, time.Hour)
	pub := r.publisher(delayedQueue)
	for number := range size {
		q.publish(pub, number, 5*time.Second)
	}
	r.Must(pub.Close())
	q.awaitArrivals(size)
	q.stopReading()
	r.report(q.late("median", 0.5, 0), q.late("90th percentile", 0.9, 0), q.late("99th percentile", 0.99, 100), q.late("most", 1, 0))
}

// delaysUnderFaults kills the leader while size messages are published, and again while they become due. In
// between, retention passes them, and their Exchange is removed.
func delaysUnderFaults(r *rig, size int) {
	const maxAge, shortestDelay = 20 * time.Second, 75 * time.Second
	q := newReminders(r, size, maxAge)
	peaks := map[*testkit.Node]uint64{}
	defer func() { // The peaks often explain a failure.
		for i, host := range r.hosts {
			peak := max(peaks[host], host.Process().PeakRSS())
			r.report(figure{name: fmt.Sprint("peak RSS of host ", i+1), value: float64(peak) / mebibyte, unit: "MiB", limit: 200})
		}
	}()
	first := r.awaitVoters(delayedQueue).Exchanges[0].ID
	killLeader := func() {
		host := q.leaderOf(first)
		peaks[host] = max(peaks[host], host.Process().PeakRSS())
		host.Kill()
		r.sleep(3 * time.Second) // Another replica takes over meanwhile.
		host.Start()
	}

	began, pub, awaitKill := time.Now(), r.publisher(delayedQueue), func() {}
	for number := range size {
		if number == size/2 {
			awaitKill = r.Go(killLeader)
		}
		q.publish(pub, number, shortestDelay)
	}
	r.Must(pub.Publish(r.Context(), []byte("not delayed"), nil))
	r.Must(pub.Close())
	r.report(figure{name: "to publish, with a kill", value: time.Since(began).Seconds(), unit: "s"})
	awaitKill()
	r.awaitVoters(delayedQueue)
	r.Must(r.client.AddExchange(r.Context(), delayedQueue, ""))
	r.awaitVoters(delayedQueue)
	r.Must(r.client.RemoveExchange(r.Context(), delayedQueue, first))
	q.awaitRetention()

	q.awaitArrivals(size / 3)
	killLeader()
	q.awaitArrivals(size)
	r.await("the removed Exchange has gone, and can repeat nothing", func(ctx context.Context) error {
		queue, err := r.client.Queue(ctx, delayedQueue)
		if err == nil && len(queue.Exchanges) != 1 {
			return fmt.Errorf("there are %d Exchanges", len(queue.Exchanges))
		}
		return err
	})
	q.stopReading()
	r.report(q.late("median", 0.5, 0), q.late("most", 1, 0))
}

// publish gives every second message a delay, and the others a time.
func (q *reminders) publish(pub *client.Publisher, number int, shortestDelay time.Duration) {
	delay := shortestDelay + time.Duration(q.random.Int64N(int64(dueWithin)))
	m, due := client.Outgoing{Key: []byte(delayedKey), Payload: numbered(number, delayedPayload)}, time.Now().Add(delay)
	binary.BigEndian.PutUint64(m.Payload[8:], uint64(due.UnixNano()))
	if number%2 == 0 {
		m.Delay = delay
	} else {
		m.At = due
	}
	q.Must(pub.PublishWith(q.Context(), m))
}

// note fails the run if a message is early, or has arrived before.
func (q *reminders) note(m client.Message) {
	number, late := numberOf(m.Payload), time.Since(time.Unix(0, int64(binary.BigEndian.Uint64(m.Payload[8:]))))
	q.mu.Lock()
	defer q.mu.Unlock()
	if late < 0 {
		q.Fatalf("message %d has arrived %v early", number, -late)
	}
	if q.arrived[number] {
		q.Fatalf("message %d has arrived twice", number)
	}
	q.arrived[number], q.lateness = true, append(q.lateness, late)
}

func (q *reminders) arrivals() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.lateness)
}

func (q *reminders) awaitArrivals(count int) {
	q.awaitCount("the messages have arrived", count, func() int { return min(q.arrivals(), count) })
}

// awaitRetention waits until the one message without a delay is deleted, while most of those before it still wait.
func (q *reminders) awaitRetention() {
	q.await("retention has passed the delayed messages", func(ctx context.Context) error {
		stats, err := q.client.Stats(ctx, delayedQueue)
		stores := func(x bsonproto.ExchangeStats) bool { return x.StoredMessages > 0 }
		if err == nil && (stats.Unknown || slices.ContainsFunc(stats.Exchanges, stores) || stats.DelayedMessages < int64(len(q.arrived)/2)) {
			return fmt.Errorf("the figures are %+v", stats.Exchanges)
		}
		return err
	})
}

func (q *reminders) leaderOf(exchange int) *testkit.Node {
	all := q.awaitVoters(delayedQueue).Exchanges
	name := all[slices.IndexFunc(all, func(x bsonproto.Exchange) bool { return x.ID == exchange })].Host
	return q.hosts[slices.IndexFunc(q.hosts, func(host *testkit.Node) bool { return host.Name() == name })]
}

// late returns the lateness that a share of the messages stay within.
func (q *reminders) late(name string, share, limit float64) figure {
	slices.Sort(q.lateness)
	late := q.lateness[int(share*float64(len(q.lateness)-1))]
	return figure{name: "lateness, " + name, value: late.Seconds() * 1000, unit: "ms", limit: limit}
}
