package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	subscriberName = "ledger"
	// commitEvery is well above the client's own interval, which so decides what most crashes repeat.
	commitEvery = 500 * time.Millisecond
)

// ending is how a named subscriber's life ends.
type ending int

const (
	closes ending = iota
	aborts
	crashes
	endings
)

// named is two subscribers under one name, which keep being replaced. One reads, and the other stands by.
type named struct {
	*cluster
	stop func()

	mu  sync.Mutex
	log namedLog
	// handled is the highest such offset by epoch, and committedBulk the highest number of a bulk message
	// that cannot come again.
	handled       map[int64]int64
	committedBulk int
	// uncommittedBulk outlives a subscriber, whose client may store its position without a Commit.
	uncommittedBulk []delivery
}

func (l *load) startNamed() *named {
	n := &named{cluster: l.cluster, handled: map[int64]int64{}}
	n.stop = l.startEach(2, func(ctx context.Context, i int) {
		random := rand.New(rand.NewPCG(l.Seed, uint64(namedStream+i)))
		for l.workersPaused.wait(ctx, 50*time.Millisecond) {
			length, end := time.Duration(random.Int64N(int64(2*l.longestLife))), ending(random.IntN(int(endings)))
			if err := n.live(ctx, length, end); err != nil && ctx.Err() == nil {
				l.Logf("  named subscriber %d: %v", i, err) // A fault may be the cause. The checker says if a message has suffered.
				l.workersPaused.wait(ctx, 500*time.Millisecond)
			}
		}
	})
	return n
}

// live runs one subscriber for so long.
func (n *named) live(ctx context.Context, length time.Duration, end ending) error {
	began, config := n.now(), n.ClientConfig()
	network, sever := context.WithCancel(context.Background())
	defer sever()
	config.GCMs, config.Dial = strings.Join(n.gcms(), ","), dialUntil(network, config.Dial)
	c, err := config.Connect(ctx)
	if err != nil {
		return err
	}
	sub, err := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: queueName, Name: subscriberName, From: client.FromStart})
	if err != nil {
		return errors.Join(err, c.Close())
	}
	err = n.read(ctx, sub, length, end)
	switch end {
	case closes:
		closeErr := sub.Close()
		if closeErr == nil {
			n.noteCommit(sub.Position(), &span{began, n.now()})
		}
		return errors.Join(err, closeErr, c.Close())
	case aborts:
		return errors.Join(err, sub.Abort(), c.Close())
	default:
		sever()
		n.scope.Go(func() { _, _ = sub.Abort(), c.Close() }) // They wait in vain for the network, and then say so.
		return err
	}
}

// dialUntil returns a dial function whose connections break when network ends.
func dialUntil(network context.Context, dial func(context.Context, string) (net.Conn, error)) func(context.Context, string) (net.Conn, error) {
	if dial == nil {
		dial = zmtp.TCP{}.Dial
	}
	return func(ctx context.Context, addr string) (net.Conn, error) {
		if err := network.Err(); err != nil {
			return nil, err
		}
		conn, err := dial(ctx, addr)
		if err == nil {
			context.AfterFunc(network, func() { _ = conn.Close() }) // The client may have closed it already.
		}
		return conn, err
	}
}

// read notes messages for so long, and then one more. Unless the subscriber closes, it does not handle that one.
// A standby gives up a little later. The error is that of the last commit that has failed.
func (n *named) read(ctx context.Context, sub *client.Subscriber, length time.Duration, end ending) (commitErr error) {
	ctx, cancel := context.WithTimeout(ctx, length+time.Second)
	defer cancel()
	deadline, lastCommit := time.Now().Add(length), time.Now()
	for received, err := range sub.Messages(ctx) {
		if err != nil {
			n.Logf("  %s: %v", namedName, err)
			n.update(func() { n.log.Errors = append(n.log.Errors, err.Error()) })
			continue
		}
		isLast := time.Now().After(deadline)
		n.note(received, isLast && end != closes)
		if isLast {
			break
		}
		if time.Since(lastCommit) > commitEvery {
			position := sub.Position()
			if err := sub.Commit(ctx); err == nil {
				n.noteCommit(position, nil)
			} else if ctx.Err() == nil {
				commitErr = err
			}
			lastCommit = time.Now()
		}
	}
	return commitErr
}

func (n *named) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

func (n *named) note(received client.Message, unhandled bool) {
	d := n.deliveryOf(received)
	n.update(func() {
		n.log.Deliveries = append(n.log.Deliveries, namedDelivery{d, unhandled})
		if !unhandled {
			n.handled[d.Epoch] = max(n.handled[d.Epoch], d.Offset)
		}
		if d.Publisher == bulkPublisher {
			n.uncommittedBulk = append(n.uncommittedBulk, d)
		}
	})
}

func (n *named) noteCommit(p client.Position, closed *span) {
	if p.QueueID() == "" {
		return // It has only stood by.
	}
	offsets := n.offsetsOf(p)
	n.update(func() {
		n.log.Commits = append(n.log.Commits, commit{len(n.log.Deliveries), offsets, closed})
		n.uncommittedBulk = slices.DeleteFunc(n.uncommittedBulk, func(d delivery) bool {
			if d.Offset > offsets[d.Epoch] {
				return false
			}
			n.committedBulk = max(n.committedBulk, d.Number)
			return true
		})
	})
}

func (n *named) highestBulk() (number int) {
	n.update(func() { number = n.committedBulk })
	return number
}

// finish lets the subscribers get to the ends, and returns their log.
func (n *named) finish(ends map[int64]int64) namedLog {
	n.awaitProgress(func() (count int, done bool) {
		n.update(func() { count, done = len(n.log.Deliveries), reaches(n.handled, ends) })
		return count, done
	})
	n.stop()
	return n.log
}
