package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/notify"
)

const (
	orderingKeys = 24
	// keyedRetention is the queue's limit on age. The moves wait for any reader that lags by more than mostLag.
	keyedRetention, mostLag = 20 * time.Second, 4 * time.Second
	purgeEvery              = 2 * time.Second
)

// These number the random streams of a seed, after those of the other load.
const keyedWriterStream, visitorStream, lastStream, movesStream = 50, 60, 70, 80

// drawKey returns one of three keys under each ordering key. The third is so rare that retention passes its last value.
func drawKey(random *rand.Rand) string {
	return keyOf(random.IntN(orderingKeys), min(random.IntN(41)/20, 2))
}

func keyOf(order, part int) string { return fmt.Sprintf("order.%d.%c", order, 'a'+part) }

// keyedLoad is the traffic on a keyed queue. Of the other load, it has the named subscribers and the packers.
type keyedLoad struct {
	*load
	rush rush
	// longestDelay is that of the messages which are due during the run.
	longestDelay                         time.Duration
	stopWriters, stopVisitors, stopCalls func()

	mu        sync.Mutex
	h         *keyedHistory
	published map[message]*publication
	// unreadLive and unreadNamed have the messages that those readers have yet to get. namedRead counts the deliveries that
	// were taken out of the second.
	unreadLive, unreadNamed map[message]bool
	namedRead               int
	// leaders has the host from which the live subscriber reads each Exchange.
	leaders map[int]string
}

func (c *cluster) startKeyedLoad(h *keyedHistory) *keyedLoad {
	l := &keyedLoad{
		load: &load{cluster: c, longestLife: 12 * time.Second}, h: h, longestDelay: 3 * time.Second, published: map[message]*publication{},
		unreadLive: map[message]bool{}, unreadNamed: map[message]bool{}, leaders: map[int]string{},
	}
	if c.isSimulated() && c.Moves >= 20 { // The end of a run waits for these.
		l.longestDelay += keyedRetention
	}
	l.startLive()
	l.named, l.packers = l.startNamed(), l.startWorkers(packersName, 3, packersStream)
	c.scope.Background(l.purgeDeadJobs)
	l.stopWriters = l.startKeyedWriters()
	l.stopVisitors = l.startEach(1, l.keepVisiting)
	l.stopCalls = l.startEach(2, l.keepCalling)
	return l
}

// update changes what the load has recorded, under its lock.
func (l *keyedLoad) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

// keepCalling calls Last and Forget.
func (l *keyedLoad) keepCalling(ctx context.Context, i int) {
	random := rand.New(rand.NewPCG(l.Seed, uint64(lastStream+i)))
	for l.rush.wait(ctx, 2*l.Pace, random) {
		key := keyOf(random.IntN(orderingKeys), random.IntN(3))
		l.update(func() { // A stale answer shows best on a key that has just changed.
			if all := l.h.Published; len(all) > 0 && random.IntN(2) == 0 {
				key = all[len(all)-1-random.IntN(min(len(all), 8))].Key
			}
		})
		if err := l.callLast(ctx, key, random.IntN(12) == 0); err != nil && ctx.Err() == nil {
			l.Logf("  the last value of %s: %v", key, err) // A fault may be the cause.
		}
	}
}

// callLast records one call of Last, or of Forget.
func (l *keyedLoad) callLast(ctx context.Context, key string, forget bool) (err error) {
	ctx, cancel := context.WithTimeout(ctx, awaitLimit)
	defer cancel()
	call := lastCall{span: span{l.now(), forever}, Key: key, Forget: forget}
	if forget {
		err = l.client.Forget(ctx, queueName, []byte(key))
	} else {
		var received client.Message
		received, err = l.client.Last(ctx, queueName, []byte(key))
		if err == nil {
			call.Got = new(l.deliveryOf(received))
		}
	}
	if err == nil || errors.Is(err, client.ErrNoMessage) {
		call.Ended, err = l.now(), nil
	}
	if err == nil || forget {
		l.update(func() { l.h.LastCalls = append(l.h.LastCalls, call) })
	}
	return err
}

// purgeDeadJobs lets the keys of dead jobs go on, and sealed Exchanges end. It purges only jobs that it has listed.
func (l *keyedLoad) purgeDeadJobs(ctx context.Context) {
	clock.Every(ctx, purgeEvery, func() {
		dead, err := l.packers.listDead(ctx)
		if err == nil && len(dead.Jobs) > 0 {
			call := steeringCall{Action: purgeChosen, span: span{l.now(), forever}}
			var ids []client.JobID
			for _, job := range dead.Jobs {
				call.Jobs, ids = append(call.Jobs, job.message), append(ids, job.ID)
			}
			l.packers.update(func(log *groupLog) { log.Calls = append(log.Calls, call) })
			_, err = l.client.PurgeDeadJobs(ctx, queueName, packersName, ids)
		}
		if err != nil && ctx.Err() == nil {
			l.Logf("  purging dead jobs: %v", err) // A fault may be the cause.
		}
	})
}

// awaitRead waits until the live and the named subscribers have all that was due by a time.
func (l *keyedLoad) awaitRead(by time.Duration) error {
	return l.poll(awaitLimit+l.longestDelay, "the subscribers have caught up", func(context.Context) (err error) {
		var fresh []namedDelivery
		l.named.update(func() { fresh = l.named.log.Deliveries[l.namedRead:] })
		l.namedRead += len(fresh)
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, d := range fresh {
			if !d.Unhandled {
				delete(l.unreadNamed, d.message)
			}
		}
		return errors.Join(l.checkRead(liveName, l.unreadLive, by), l.checkRead(namedName, l.unreadNamed, by))
	})
}

// checkRead names an unread message that was due by a time. The caller holds the lock.
func (l *keyedLoad) checkRead(reader string, unread map[message]bool, by time.Duration) error {
	for m := range unread {
		if p := l.published[m]; p.earliest() <= by {
			return fmt.Errorf("%s lacks %d messages, such as %+v", reader, len(unread), *p)
		}
	}
	return nil
}

// finish stops publishing, lets all readers and workers get to the end, and reads the queue once more in each way.
func (l *keyedLoad) finish() {
	l.stopVisitors()
	l.stopCalls()
	l.stopWriters()
	l.report(l.awaitRead(forever))
	ctx := l.scope.Context()
	l.report(l.visit(ctx, client.FromStart, true))
	l.report(l.visit(ctx, client.FromLast, true))
	for i := range 3 * orderingKeys {
		l.must(l.callLast(ctx, keyOf(i/3, i%3), false))
	}
	l.Logf("waiting for the jobs and the replicas")
	l.packers.finish()
	l.h.StillDelayed, l.h.Finished = l.countDelayed(), true
}

// collect completes the history, once all clients have ended.
func (l *keyedLoad) collect() {
	l.h.Named, l.h.Group = l.named.log, l.packers.log
	if l.h.Finished {
		l.h.Views[0].Through = forever
	}
}

// rush makes the clients quick around a move, so that a run can be cheap in between. The zero value is at rest.
type rush struct {
	mu      sync.Mutex
	until   time.Time
	step    time.Duration
	changed notify.Cond
}

// begin has each client act about six times within length.
func (r *rush) begin(length time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.until, r.step = time.Now().Add(length), length/6
	r.changed.Broadcast()
}

// wait sleeps for about pace, or less in a rush. It returns false if ctx ends first.
func (r *rush) wait(ctx context.Context, pace time.Duration, random *rand.Rand) bool {
	r.mu.Lock()
	if time.Now().Before(r.until) {
		pace = min(pace, r.step)
	}
	begun := r.changed.Next()
	r.mu.Unlock()
	select {
	case <-time.After(drawTime(random, pace/2, pace*3/2)):
	case <-begun:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func drawTime(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)+1))
}
