package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client/internal/gcmconn"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// openTimeout bounds the opening of a publisher or subscriber. It outlasts a failover.
const openTimeout = 15 * time.Second

// tracker keeps one publisher or subscriber informed about its queue. The news comes from the
// Monitor, and from the GCM while the Monitor cannot be heard. With neither, the last news stands.
type tracker struct {
	client  *Client
	service wire.Service
	id      string
	durable bool
	changed notify.Signal
	echo    notify.Signal // rung with changed, for the calls that share a publisher's tracker
	doubt   notify.Signal // rung when the GCM should be asked

	mu      sync.Mutex
	news    news
	session *zmtp.Conn
	// hangUp ends the session, or the attempt at one.
	hangUp context.CancelFunc
}

// news is what a tracker knows at one moment.
type news struct {
	queue Queue
	// assigned is the epoch of the Exchange that a publisher should use.
	assigned   int64
	statPeriod time.Duration
	// ended is set, for good, once the queue is removed or the cluster has refused the caller.
	ended error
}

// exchange returns the Exchange of that epoch, if the queue has it and runs.
func (n *news) exchange(epoch int64) (Exchange, bool) {
	if !n.queue.Running {
		return Exchange{}, false
	}
	return n.holds(epoch)
}

// holds also finds an Exchange of a stopped queue, where a durable one keeps its epoch and messages.
func (n *news) holds(epoch int64) (Exchange, bool) {
	i := slices.IndexFunc(n.queue.Exchanges, func(x Exchange) bool { return x.Epoch == epoch })
	if i < 0 || n.ended != nil {
		return Exchange{}, false
	}
	return n.queue.Exchanges[i], true
}

// assignment returns the Exchange that a publisher should use, if that takes newcomers.
func (n *news) assignment() (Exchange, bool) {
	x, ok := n.exchange(n.assigned)
	return x, ok && x.State != ExchangeSealed
}

func (c *Client) newTracker(ctx context.Context, name string, service wire.Service, id string) (*tracker, error) {
	queue, err := c.locate(ctx, name)
	// A GCM that has just restarted puts lookups off for a moment.
	for retry, start := backoff.Reconnect(), time.Now(); gcmconn.IsPutOff(err) && time.Since(start) < openTimeout && retry.Wait(ctx); {
		queue, err = c.locate(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	if !queue.Running {
		return nil, queueError(name, ErrQueueStopped)
	}
	return &tracker{
		client: c, service: service, id: id, durable: queue.Storage != nil,
		changed: notify.NewSignal(), echo: notify.NewSignal(), doubt: notify.NewSignal(), news: news{queue: queue}, hangUp: func() {},
	}, nil
}

func (t *tracker) latest() news {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.news
}

func (t *tracker) hasSession() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.session != nil
}

// tell sends the Monitor a status, if it can be reached. Each is repeated or replaced in time.
func (t *tracker) tell(status wire.Status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if status.Using != 0 {
		t.news.assigned = status.Using
	}
	if t.session != nil && wire.Send(t.session, status) != nil {
		t.hangUp()
	}
}

// run returns when ctx ends, the queue is removed or the caller is refused.
func (t *tracker) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var follower sync.WaitGroup
	follower.Go(func() { t.followMonitor(ctx); cancel() })
	t.askGCM(ctx)
	cancel()
	follower.Wait()
}

func (t *tracker) askGCM(ctx context.Context) {
	pace := backoff.Backoff{Min: 20 * time.Millisecond, Max: 250 * time.Millisecond}
	for {
		select {
		case <-t.doubt:
		case <-ctx.Done():
			return
		}
		pace.Reset()
		for again := true; again; again = pace.Wait(ctx) && !t.hasSession() {
			if !t.hasSession() && t.waitOutCrowd(ctx) {
				continue
			}
			if t.client.gcms.Poll(ctx, t.latest().queue.Running, func() bool { return t.refresh(ctx) }) != nil || t.latest().ended != nil {
				return
			}
		}
	}
}

// waitOutCrowd pauses if the Monitor's host is up and the process has many dials to it ahead. A lookup
// would then say nothing new, and only slow them.
func (t *tracker) waitOutCrowd(ctx context.Context) (waited bool) {
	pause := backoff.Backoff{Min: time.Second, Max: time.Second}
	return gcmconn.IsCrowded(address.OfHost(t.latest().queue.Host)) && pause.Wait(ctx)
}

// refresh looks the queue up, and reports whether that took a GCM. Without a session it will be called
// again, so for now what another of the client's trackers has learnt will do.
func (t *tracker) refresh(ctx context.Context) (asked bool) {
	known := t.latest().queue
	if cached, _ := t.client.recall(known.Name); cached.ID == known.ID && cached.Revision > known.Revision && !t.hasSession() {
		t.take(wire.Notice{Queue: &cached})
		return false
	}
	switch queue, err := t.client.lookupBy(ctx, t.client.gcms.Glance, known.Name, known.Revision); {
	case errors.Is(err, ErrNoQueue) || err == nil && queue.ID != known.ID:
		t.end(fmt.Errorf("queue %q was removed: %w", known.Name, ErrNoQueue))
	case errors.Is(err, ErrRefused):
		t.end(err)
	case err == nil: // else what is known stands
		t.take(wire.Notice{Queue: &queue})
	}
	return true
}

func (t *tracker) followMonitor(ctx context.Context) {
	for retry := backoff.Reconnect(); ctx.Err() == nil; {
		attempt, hangUp := context.WithCancel(ctx)
		t.mu.Lock()
		t.hangUp = hangUp
		known := t.news
		t.mu.Unlock()

		if !known.queue.Running { // so it has no Monitor, until a lookup says otherwise
			t.doubt.Notify()
			<-attempt.Done()
			retry.Reset()
			continue
		}
		// A frozen host accepts a connection and then says nothing, so do not wait for the dial to fail.
		slow := time.AfterFunc(250*time.Millisecond, t.doubt.Notify)
		c, welcome, err := t.client.open(attempt, known.queue.Host, zmtp.HandshakeTimeout,
			wire.Hello{Service: t.service, Queue: known.queue.ID, Client: t.id, Epoch: known.assigned})
		slow.Stop()
		if errors.Is(err, ErrRefused) {
			t.end(queueError(known.queue.Name, err))
			hangUp()
			return
		}
		if err == nil {
			retry.Reset()
			t.listen(attempt, c, welcome, known.assigned)
		}
		t.doubt.Notify()
		retry.Wait(attempt)
		hangUp()
	}
}

// listen takes notices until the session ends. Why it ended makes no difference to what comes next.
func (t *tracker) listen(ctx context.Context, c *zmtp.Conn, welcome wire.Welcome, declared int64) {
	defer c.Close()
	defer context.AfterFunc(ctx, c.Close)()
	t.update(func(n *news) { t.session, n.statPeriod = c, welcome.StatPeriod })
	defer t.update(func(*news) { t.session = nil })
	if using := t.latest().assigned; using != declared {
		t.tell(wire.Status{Using: using})
	}
	for {
		var notice wire.Notice
		c.SetReadDeadline(time.Now().Add(wire.MonitorSilence))
		if wire.Receive(c, wire.MaxDocument, &notice) != nil {
			return
		}
		if notice.Queue != nil {
			t.client.remember(*notice.Queue)
		}
		if notice.Unsure {
			t.doubt.Notify()
		}
		if notice.Queue != nil || notice.Assigned != 0 { // a bare pulse wakes nobody
			t.take(notice)
		}
	}
}

func (t *tracker) take(notice wire.Notice) {
	t.update(func(n *news) {
		if q := notice.Queue; q != nil && q.Revision > n.queue.Revision {
			if q.Host != n.queue.Host || q.Running && !n.queue.Running && t.session == nil {
				t.hangUp()
			}
			n.queue = *q
		}
		if notice.Assigned != 0 {
			n.assigned = notice.Assigned
		}
	})
}

func (t *tracker) update(change func(*news)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.news)
	t.changed.Notify()
	t.echo.Notify()
}

func (t *tracker) end(cause error) {
	t.update(func(n *news) { n.ended = cmp.Or(n.ended, cause) })
}

// openExchange connects to x on one host. An address that cannot be dialled is most often a wrongly advertised one.
func (t *tracker) openExchange(ctx context.Context, x Exchange, host string, patience time.Duration, hello wire.Hello) (*zmtp.Conn, wire.Welcome, error) {
	hello.Queue, hello.Epoch, hello.Client = t.latest().queue.ID, x.Epoch, t.id
	c, welcome, err := t.client.open(ctx, host, patience, hello)
	if _, refused := errors.AsType[*Failure](err); refused {
		err = fmt.Errorf("at Exchange %d on %s: %w", x.ID, host, err)
	} else if err != nil {
		err = fmt.Errorf("cannot reach Exchange %d at %s (if that address is wrong from here, set --advertise on its host): %w",
			x.ID, address.OfHost(host), err)
	}
	return c, welcome, err
}

// isFinal reports whether err is a refusal that trying again cannot change.
func isFinal(err error) bool {
	return errors.Is(err, ErrRefused) || bsonproto.ReasonOf(err) == ReasonInvalid
}

// openingError explains why a publisher or subscriber did not open in time.
func openingError(queue string, waitErr, lastErr error) error {
	if lastErr == nil {
		return queueError(queue, fmt.Errorf("no Exchange answered: %w", waitErr))
	}
	return queueError(queue, fmt.Errorf("%w: %w", waitErr, lastErr))
}
