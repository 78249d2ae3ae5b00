package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

const keyedQueue, keyedPayload = "orders", 100

// keyProbe publishes to one key, one message at a time, and notes the longest wait for a confirm.
type keyProbe struct {
	key []byte

	mu      sync.Mutex
	longest time.Duration
}

func (p *keyProbe) run(ctx context.Context, r *rig, pub *client.Publisher) {
	const interval = time.Millisecond // Without it, the probes would be the load that decides where to split.
	for n := 0; ctx.Err() == nil; n++ {
		began := time.Now()
		_, err := pub.PublishAndWait(r.Context(), client.Outgoing{Key: p.key, ID: strconv.Itoa(n)})
		r.Must(err)
		p.mu.Lock()
		p.longest = max(p.longest, time.Since(began))
		p.mu.Unlock()
		r.sleep(interval)
	}
}

// take returns the longest wait since the last call, in milliseconds.
func (p *keyProbe) take() float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	longest := p.longest
	p.longest = 0
	return longest.Seconds() * 1000
}

// splitPauses splits a queue on three replicas again and again, while one publisher probes keys all over the key space.
// The queue has twice size IDs, so that about size of them move.
func splitPauses(r *rig, size int) {
	const splits, probeCount, settle = 9, 8, 300 * time.Millisecond
	r.gcms = 3
	r.start(3, inTheClear)
	r.createQueue(client.QueueConfig{Name: keyedQueue, Keyed: new(client.Keyed), Storage: &client.Storage{Replicas: 3}})
	r.awaitVoters(keyedQueue)
	pub := r.publisher(keyedQueue)
	for n := range 2 * size {
		r.Must(pub.PublishWith(r.Context(), client.Outgoing{Key: fmt.Append(nil, "order.", n), ID: "created", Payload: numbered(n, keyedPayload)}))
	}
	r.Must(pub.Flush(r.Context()))
	probes := make([]*keyProbe, probeCount)
	for i := range probes {
		probes[i] = &keyProbe{key: keyNear(int64(2*i+1) * client.KeyPoints / (2 * probeCount))}
		defer r.Background(func(ctx context.Context) { probes[i].run(ctx, r, pub) })()
	}

	var moved, others, calm []float64
	for range splits {
		r.sleep(settle)
		longestOf(probes, everyProbe)
		r.sleep(settle)
		calm = append(calm, longestOf(probes, everyProbe))
		source := r.awaitHomes(1).Homes[0].Exchange
		r.Must(r.client.AddExchange(r.Context(), keyedQueue, ""))
		keys := r.awaitHomes(2)
		r.sleep(settle / 2) // A confirm that has waited for the move must be counted.
		stays := func(p *keyProbe) bool { return keyspace.HomeOf(keys, keyspace.HashOf(p.key, 0).Point()) == source }
		moved = append(moved, longestOf(probes, func(p *keyProbe) bool { return !stays(p) }))
		others = append(others, longestOf(probes, stays))
		target := keys.Homes[slices.IndexFunc(keys.Homes, func(h client.KeyHome) bool { return h.Exchange != source })]
		r.Must(r.client.RemoveExchange(r.Context(), keyedQueue, target.Exchange))
		r.awaitHomes(1)
	}
	r.report(
		figure{name: "longest wait of a moved key, median", value: medianOf(moved), unit: "ms", limit: 50},
		figure{name: "longest wait of a moved key, most", value: slices.Max(moved), unit: "ms"},
		figure{name: "longest wait of the other keys, median", value: medianOf(others), unit: "ms"},
		figure{name: "longest wait without a split, median", value: medianOf(calm), unit: "ms"})
}

func everyProbe(*keyProbe) bool { return true }

func longestOf(probes []*keyProbe, chosen func(*keyProbe) bool) (longest float64) {
	for _, p := range probes {
		if chosen(p) {
			longest = max(longest, p.take())
		}
	}
	return longest
}

// keyNear returns a key within a hundredth of the key space of a point.
func keyNear(point int64) []byte {
	for n := 0; ; n++ {
		key := fmt.Append(nil, "probe.", n)
		if distance := keyspace.HashOf(key, 0).Point() - point; max(distance, -distance) < client.KeyPoints/100 {
			return key
		}
	}
}

func (r *rig) awaitHomes(count int) (keys client.KeyMap) {
	r.await("the keys are at rest", func(ctx context.Context) error {
		queue, err := r.client.Queue(ctx, keyedQueue)
		if err != nil {
			return err
		}
		keys = *queue.Keys
		if len(keys.Homes) != count || keys.Move != nil {
			return fmt.Errorf("the map is %+v", keys)
		}
		return nil
	})
	return keys
}

// heldKey gives an ordered group one job for each of size keys, and between them size jobs of one key, whose first fails.
// The others must all be done while it does. Then it is let through, and its backlog must run in order.
func heldKey(r *rig, size int) {
	const held = "held"
	r.needDisk(5e9)
	r.start(1, inTheClear)
	r.createQueue(client.QueueConfig{Name: keyedQueue, Keyed: &client.Keyed{KeepLast: true}})
	defer func() {
		r.report(figure{name: "peak RSS", value: float64(r.host.Process().PeakRSS()) / mebibyte, unit: "MiB", limit: 400})
	}()
	var released atomic.Bool
	var others, backlog atomic.Int64
	group := client.GroupConfig{Queue: keyedQueue, Name: "packers", Ordered: true, MaxAttempts: 1000, MaxBackoff: time.Second}
	defer r.Background(func(ctx context.Context) {
		r.Must(r.client.Work(ctx, client.WorkerConfig{GroupConfig: group, Concurrency: 256}, func(_ context.Context, job *client.Job) ([]byte, error) {
			switch {
			case string(job.Key) != held:
				others.Add(1)
			case !released.Load():
				return nil, errors.New("not yet")
			case int64(numberOf(job.Payload)) != backlog.Add(1)-1:
				r.Errorf("the job %d of the held key ran out of order", numberOf(job.Payload))
			}
			return nil, nil
		}))
	})()

	began, pub := time.Now(), r.publisher(keyedQueue)
	for n := range size {
		r.Must(pub.Publish(r.Context(), []byte(held), numbered(n, keyedPayload)))
		r.Must(pub.Publish(r.Context(), fmt.Append(nil, "order.", n), numbered(n, keyedPayload)))
	}
	r.Must(pub.Close())
	r.awaitCount("the other keys' jobs are done", size, func() int { return int(others.Load()) })
	r.report(figure{name: "to run the other keys' jobs", value: time.Since(began).Seconds(), unit: "s"})

	// One key's jobs run one at a time, so the whole backlog would take minutes.
	began, sample := time.Now(), size/50
	released.Store(true)
	r.awaitCount("the backlog runs", sample, func() int { return min(int(backlog.Load()), sample) })
	r.report(figure{name: "rate of the released key", value: float64(sample) / time.Since(began).Seconds(), unit: "jobs/s"})
}
