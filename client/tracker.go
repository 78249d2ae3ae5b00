package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/client/internal/gcmconn"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// openTimeout bounds the opening of a publisher or subscriber. It outlasts a failover.
	openTimeout = 15 * time.Second
	// monitorTimeout ends a silent connection to a Monitor, which sends a notice every second.
	monitorTimeout = 2500 * time.Millisecond
	// monitorOverdue is the silence after which a GCM is asked already. If that has gone silent with the Monitor,
	// another is found before the failover.
	monitorOverdue = 1500 * time.Millisecond
	// failoverPoll is the longest pause between lookups for the first failoverTime without a Monitor, and
	// idlePoll after that.
	failoverPoll, idlePoll = 100 * time.Millisecond, 250 * time.Millisecond
	failoverTime           = 3 * time.Second
)

// queueView is what a [tracker] knows about its queue at one moment.
//
// It names an Exchange by its epoch. A transient Exchange gets a new epoch each time it starts, and a
// durable one keeps its epoch for life. Epochs count up, and a queue never uses one twice.
type queueView struct {
	queue Queue
	// assignedEpoch names the Exchange that a publisher should use.
	assignedEpoch int64
	// kpiPeriod is how often the Monitor wants a subscriber's KPI.
	kpiPeriod time.Duration
	// ended is set, for good, once the queue is removed or the cluster has refused the caller.
	ended error
}

func (v *queueView) exchange(epoch int64) (Exchange, bool) {
	i := slices.IndexFunc(v.queue.Exchanges, func(x Exchange) bool { return x.Epoch == epoch })
	if i < 0 || v.ended != nil {
		return Exchange{}, false
	}
	return v.queue.Exchanges[i], true
}

// runningExchange is like exchange, but finds none while the queue is stopped.
func (v *queueView) runningExchange(epoch int64) (Exchange, bool) {
	x, ok := v.exchange(epoch)
	return x, ok && v.queue.Running
}

// assignment returns the Exchange that a publisher should use, if that takes messages.
func (v *queueView) assignment() (Exchange, bool) {
	x, ok := v.runningExchange(v.assignedEpoch)
	return x, ok && x.State != ExchangeSealed
}

// endedAt reports whether a durable Exchange that was removed is known to have had nothing past offset.
func (v *queueView) endedAt(epoch, offset int64) bool {
	return slices.Contains(v.queue.Ends, End{Epoch: epoch, Offset: offset})
}

// tracker keeps the [queueView] of one publisher, subscriber or worker up to date. It follows the queue's
// Monitor, and asks the GCM while it has no connection to the Monitor. With neither, the last view stands.
type tracker struct {
	client  *Client
	service wire.Service
	// id is the random ID by which the Monitor and the Exchanges know the tracker's owner.
	id   string
	name string // of the queue
	kind *queueKind
	// needLookup is notified when the view may be out of date, so that the GCM should be asked.
	needLookup notify.Signal

	mu      sync.Mutex
	current queueView
	changed notify.Cond
	monitor *connection // nil while there is none
	// dropMonitor ends the connection to the Monitor, or the attempt at one.
	dropMonitor context.CancelFunc
}

// newTracker looks a running queue up. The view stays as it is until the tracker is run.
func (c *Client) newTracker(ctx context.Context, name string, service wire.Service) (*tracker, error) {
	queue, err := c.lookupOrCached(ctx, name)
	// A GCM that has just restarted answers for a moment that it is unavailable.
	for retry, start := backoff.Reconnect(), time.Now(); gcmconn.IsRetryable(err) && time.Since(start) < openTimeout && retry.Wait(ctx); {
		queue, err = c.lookupOrCached(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	if !queue.Running {
		return nil, queueError(name, ErrQueueStopped)
	}
	return c.trackerOf(queue, service), nil
}

// trackerOf returns a tracker whose view is the given description.
func (c *Client) trackerOf(queue Queue, service wire.Service) *tracker {
	return &tracker{
		client: c, service: service, id: ident.New(), name: queue.Name, kind: kindOf(queue),
		needLookup: notify.NewSignal(), current: queueView{queue: queue}, dropMonitor: func() {},
	}
}

func (t *tracker) view() queueView {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current
}

// watch returns the view, and a channel that is closed at its next change.
func (t *tracker) watch() (queueView, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current, t.changed.Next()
}

func (t *tracker) hasMonitor() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.monitor != nil
}

// sendStatus sends the Monitor a status, if it is connected. A later status makes up for one that is lost.
func (t *tracker) sendStatus(status wire.Status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.current.assignedEpoch = cmp.Or(status.Using, t.current.assignedEpoch)
	if t.monitor != nil && wire.Send(t.monitor.Conn, status) != nil {
		t.dropMonitor()
	}
}

// start runs the tracker until stop is called, which waits for it.
func (t *tracker) start() (stop func()) {
	ctx, cancel := context.WithCancel(t.client.ctx)
	var running sync.WaitGroup
	running.Go(func() { t.run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// run returns when ctx ends, the queue is removed or the caller is refused.
func (t *tracker) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var follower sync.WaitGroup
	follower.Go(func() {
		t.followMonitor(ctx)
		cancel()
	})
	t.pollGCM(ctx)
	cancel()
	follower.Wait()
}

// pollGCM looks the queue up at each needLookup, and then repeatedly until the Monitor is connected.
func (t *tracker) pollGCM(ctx context.Context) {
	for {
		select {
		case <-t.needLookup:
		case <-ctx.Done():
			return
		}
		pause, began := backoff.Backoff{Min: 20 * time.Millisecond, Max: failoverPoll}, time.Now()
		for again := true; again; again = pause.Wait(ctx) && !t.hasMonitor() {
			if time.Since(began) > failoverTime {
				pause.Max = idlePoll
			}
			// If the Monitor's host is up and many dials to it are queued, a lookup would only slow them.
			if !t.hasMonitor() && gcmconn.IsBacklogged(address.OfHost(t.view().queue.Host)) {
				sleepAbout(ctx, time.Second)
				continue
			}
			err := t.client.gcms.Poll(ctx, t.view().queue.Running, func() bool { return t.refresh(ctx) })
			if err != nil || t.view().ended != nil {
				return
			}
		}
	}
}

// refresh updates the view, and reports whether it had to ask a GCM. While there is no Monitor it is
// called repeatedly, so a newer description that another tracker has cached is enough for one call.
func (t *tracker) refresh(ctx context.Context) (asked bool) {
	if !t.hasMonitor() && t.applyCached() {
		return false
	}
	known := t.view().queue
	switch queue, err := t.client.lookup(ctx, t.client.gcms.LookupOnce, t.name, known.Revision); {
	case errors.Is(err, ErrNoQueue) || err == nil && queue.ID != known.ID:
		t.end(fmt.Errorf("queue %q was removed: %w", t.name, ErrNoQueue))
	case errors.Is(err, ErrRefused):
		t.end(err)
	case err == nil:
		t.apply(wire.Notice{Queue: &queue})
	}
	return true
}

// applyCached takes over the client's cached description of the queue if that is newer, and reports whether it was.
func (t *tracker) applyCached() bool {
	cached, newer := t.client.queues.newerThan(t.view().queue)
	if newer {
		t.apply(wire.Notice{Queue: new(cached)})
	}
	return newer
}

// followMonitor keeps a connection to the Monitor, until ctx ends or the caller is refused.
func (t *tracker) followMonitor(ctx context.Context) {
	var since int64 // By this, a next Monitor tells a subscriber that comes back from a new one.
	for retry := backoff.Reconnect(); ctx.Err() == nil; {
		attempt, drop := context.WithCancel(ctx)
		t.mu.Lock()
		t.dropMonitor = drop
		view := t.current
		t.mu.Unlock()

		if !view.queue.Running { // A stopped queue has no Monitor. The lookup that finds it running ends the wait.
			t.needLookup.Notify()
			<-attempt.Done()
			retry.Reset()
			continue
		}
		// A frozen host accepts a connection and then says nothing, so a slow dial asks for a lookup too.
		slow := time.AfterFunc(250*time.Millisecond, t.needLookup.Notify)
		c, _, err := t.client.connect(attempt, ConnectionEvent{Queue: t.name, Host: view.queue.Host}, zmtp.HandshakeTimeout,
			wire.Hello{Service: t.service, Queue: view.queue.ID, Client: t.id, Epoch: cmp.Or(view.assignedEpoch, since)})
		slow.Stop()
		if errors.Is(err, ErrRefused) {
			t.end(queueError(t.name, err))
			drop()
			return
		}
		if err == nil {
			retry.Reset()
			if t.service == wire.MonitorSubscriber {
				since = cmp.Or(since, view.queue.LastEpoch)
			}
			_ = c.serve(attempt, func() error { return t.receiveNotices(c, view.assignedEpoch) }) // Any end leads to a new attempt.
		}
		t.needLookup.Notify()
		retry.Wait(attempt)
		drop()
	}
}

// receiveNotices applies the Monitor's notices until c fails. announced is the epoch that the hello named.
func (t *tracker) receiveNotices(c *connection, announced int64) error {
	t.update(func(v *queueView) { t.monitor, v.kpiPeriod = c, c.welcome.StatPeriod })
	defer t.update(func(*queueView) { t.monitor = nil })
	if using := t.view().assignedEpoch; using != announced {
		t.sendStatus(wire.Status{Using: using})
	}
	overdue := time.AfterFunc(monitorOverdue, t.needLookup.Notify)
	defer overdue.Stop()
	for ; ; overdue.Reset(monitorOverdue) {
		var notice wire.Notice
		c.SetReadDeadline(time.Now().Add(monitorTimeout))
		if err := wire.Receive(c.Conn, wire.MaxDocument, &notice); err != nil {
			return err
		}
		if notice.Queue != nil {
			t.client.queues.put(*notice.Queue)
		}
		if notice.Unsure {
			t.needLookup.Notify()
		}
		if notice.Queue != nil || notice.Assigned != 0 { // An empty notice is only a heartbeat.
			t.apply(notice)
		}
	}
}

func (t *tracker) apply(notice wire.Notice) {
	t.update(func(v *queueView) {
		if q := notice.Queue; q != nil && q.Revision > v.queue.Revision {
			moved, started := q.Host != v.queue.Host, q.Running && !v.queue.Running
			if moved || started && t.monitor == nil {
				t.dropMonitor()
			}
			v.queue = *q
		}
		v.assignedEpoch = cmp.Or(notice.Assigned, v.assignedEpoch)
	})
}

func (t *tracker) update(change func(*queueView)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.current)
	t.changed.Broadcast()
}

func (t *tracker) end(cause error) {
	t.update(func(v *queueView) { v.ended = cmp.Or(v.ended, cause) })
}

// connectExchange is [Client.connect] for the Exchange x on one host.
func (t *tracker) connectExchange(ctx context.Context, x Exchange, host string, timeout time.Duration, hello wire.Hello) (c *connection, leader string, err error) {
	hello.Queue, hello.Epoch, hello.Client = t.view().queue.ID, x.Epoch, t.id
	c, leader, err = t.client.connect(ctx, ConnectionEvent{Queue: t.name, Host: host, Exchange: x.ID}, timeout, hello)
	if isHostAnswer(err) {
		err = fmt.Errorf("at Exchange %d on %s: %w", x.ID, host, err)
	} else if err != nil {
		err = fmt.Errorf("cannot reach Exchange %d at %s (if that address is wrong from here, set --advertise on its host): %w",
			x.ID, address.OfHost(host), err)
	}
	return c, leader, err
}

// sleepAbout waits for a random time between d/2 and d, so that many clients do not wake together.
func sleepAbout(ctx context.Context, d time.Duration) {
	pause := backoff.Backoff{Min: d, Max: d}
	pause.Wait(ctx)
}
