package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/testkit"
)

// ledger publishes numbered jobs for some keys, and fails the test if a key's jobs overlap, skip a number or go back.
type ledger struct {
	t         *testing.T
	publisher *client.Publisher
	keys      []string

	mu sync.Mutex
	// done has each key's last job that has succeeded. The jobs of the keys in failing fail.
	sent, done       map[string]int
	running, failing map[string]bool
	// takes is how long a job runs.
	takes time.Duration
}

// newLedger creates the ordered group, which retries often and for ever unless config says otherwise.
func newLedger(t *testing.T, c *client.Client, keys int, config client.GroupConfig) *ledger {
	t.Helper()
	config.Queue, config.Name, config.Ordered, config.MaxBackoff = queue, group, true, time.Second
	if config.MaxAttempts == 0 {
		config.MaxAttempts = 1 << 20
	}
	must(t, c.CreateGroup(t.Context(), config))
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	t.Cleanup(func() { _ = p.Abort() }) // Each round was flushed.
	l := &ledger{
		t: t, publisher: p, takes: time.Millisecond,
		sent: map[string]int{}, done: map[string]int{}, running: map[string]bool{}, failing: map[string]bool{},
	}
	for i := range keys {
		l.keys = append(l.keys, fmt.Sprint("k", i))
	}
	return l
}

func (l *ledger) change(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *ledger) fail(keys ...string) {
	l.change(func() {
		clear(l.failing)
		for _, key := range keys {
			l.failing[key] = true
		}
	})
}

// publish stores so many further jobs for each of some keys.
func (l *ledger) publish(rounds int, keys ...string) {
	l.t.Helper()
	for range rounds {
		for _, key := range keys {
			var n int
			l.change(func() {
				l.sent[key]++
				n = l.sent[key]
			})
			must(l.t, l.publisher.Publish(l.t.Context(), []byte(key), []byte(strconv.Itoa(n))))
		}
	}
	must(l.t, l.publisher.Flush(l.t.Context()))
}

func (l *ledger) work(c *client.Client) runningWorker {
	l.t.Helper()
	return startWorker(l.t, c, client.WorkerConfig{Concurrency: 8}, l.handle)
}

func (l *ledger) handle(ctx context.Context, job *client.Job) (_ []byte, err error) {
	key := string(job.Key)
	n, err := strconv.Atoi(string(job.Payload))
	var takes time.Duration
	l.change(func() {
		if l.running[key] || n != l.done[key]+1 && n != l.done[key] {
			l.t.Errorf("job %d of %s began at %d:%d after job %d; beside another: %v", n, key, job.Exchange, job.Offset, l.done[key], l.running[key])
		}
		l.running[key], takes = true, l.takes
		if l.failing[key] {
			err = errors.New("the key is failing")
		}
	})
	select {
	case <-time.After(takes):
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	l.change(func() {
		l.running[key] = false
		if err == nil {
			l.done[key] = n
		}
	})
	return job.Payload, err
}

// await waits until all jobs of some keys are done.
func (l *ledger) await(keys ...string) {
	l.t.Helper()
	testkit.Eventually(l.t, fmt.Sprintf("the jobs of %.60s are done", fmt.Sprint(keys)), func() bool { return l.left(keys...) == 0 })
}

func (l *ledger) left(keys ...string) (jobs int) {
	l.change(func() {
		for _, key := range keys {
			jobs += l.sent[key] - l.done[key]
		}
	})
	return jobs
}

func (l *ledger) except(keys ...string) []string {
	return slices.DeleteFunc(slices.Clone(l.keys), func(key string) bool { return slices.Contains(keys, key) })
}

// keysAt returns those whose home is an Exchange.
func (l *ledger) keysAt(q client.Queue, exchange int) []string {
	return slices.DeleteFunc(slices.Clone(l.keys), func(key string) bool {
		return keyspace.HomeOf(*q.Keys, keyspace.HashOf([]byte(key), 0).Point()) != exchange
	})
}

// nodeOfExchange returns the node that leads an Exchange.
func nodeOfExchange(t *testing.T, cluster *testkit.Cluster, q client.Queue, exchange int) *testkit.Node {
	t.Helper()
	x := q.Exchanges[slices.IndexFunc(q.Exchanges, func(x client.Exchange) bool { return x.ID == exchange })]
	return cluster.Hosts()[slices.IndexFunc(cluster.Hosts(), func(n *testkit.Node) bool { return n.Name() == x.Host })]
}
