package client

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// merger joins the streams of a queue's Exchanges into one line of deliveries. A stream has passed
// an offset once all before it is in that line, which is what makes fences work.
type merger struct {
	tracker *tracker
	hello   wire.Hello
	origin  origin
	// everything is true if no message is filtered out, so that offsets count missed messages.
	everything bool
	borrows    bool
	deliveries chan delivery
	window     *memory.Window // bounds the bytes of the deliveries
	meter      receiptMeter
	starved    atomic.Bool // the reader waits for a delivery
	busy       atomic.Bool // the reader has called KeepAlive since the last report of progress
	fail       context.CancelCauseFunc
	workers    sync.WaitGroup

	// turn is held from the check for a repeat until the delivery is in line.
	turn    sync.Mutex
	repeats repeatFilter

	mu      sync.Mutex
	changed notify.Cond
	streams map[int64]*stream // by epoch; one that has ended is removed
	// lastEpoch is the highest that has been dealt with. One up to it without a stream is gone.
	lastEpoch int64
	// promised is set when Subscribe returns. Nothing that was missed before is a gap.
	promised bool
	lastErr  error // why a stream last failed to attach
	ended    error
	// first is where the reader of a durable queue starts, and reached says that a leader has answered.
	first   Position
	reached bool
	// trimmed says that retention had passed the time at which it was to start.
	trimmed bool
}

func newMerger(t *tracker, config SubscriberConfig) *merger {
	m := &merger{
		tracker:    t,
		borrows:    config.Borrow,
		hello:      wire.Hello{Service: wire.Subscribe, Sample: config.Sample, Lossy: config.Lossy},
		deliveries: make(chan delivery, 4),
		window:     t.client.memory.Pool(memory.GatewaySubscribe).Window(),
		streams:    map[int64]*stream{},
	}
	prefixes := config.Prefixes
	if len(prefixes) == 0 {
		prefixes = []string{""}
	}
	for _, prefix := range prefixes {
		m.hello.Prefixes = append(m.hello.Prefixes, []byte(prefix))
	}
	m.everything = slices.Contains(prefixes, "") && config.Sample <= 1
	return m
}

// run follows the queue until ctx ends, the subscriber is refused, or the queue is gone and its
// streams have been read.
func (m *merger) run(ctx context.Context) {
	ctx, m.fail = context.WithCancelCause(ctx)
	m.workers.Go(func() { m.tracker.run(ctx) })
	ticker := time.NewTicker(wire.ProgressInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		n := m.tracker.latest()
		// A refusal comes first, so that the streams which it ends report no gaps.
		if errors.Is(n.ended, ErrRefused) || m.follow(ctx, n, time.Now()) == 0 && n.ended != nil {
			m.fail(n.ended)
		}
		select {
		case <-m.tracker.changed:
		case <-ticker.C:
			m.sayProgress()
			if kpi := m.meter.report(m.tracker.id, n.statPeriod, time.Now()); kpi != nil {
				m.tracker.tell(wire.Status{KPI: kpi})
			}
		case <-ctx.Done():
		}
	}
	m.workers.Wait()
	m.window.Close()
	m.update(func() { m.ended = context.Cause(ctx) })
	close(m.deliveries)
}

// follow starts a stream for each new Exchange, gives up those that are past hope, and returns the
// number of streams.
func (m *merger) follow(ctx context.Context, n news, now time.Time) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if last := n.queue.LastEpoch; last > m.lastEpoch {
		if m.tracker.durable {
			m.openLogs(ctx, n, now)
		} else {
			m.openStreams(ctx, n, now)
		}
		m.lastEpoch = last
		m.changed.Broadcast()
	}
	for epoch, s := range m.streams {
		_, held := n.holds(epoch)
		s.judge(held && (n.queue.Running || m.tracker.durable), now)
	}
	return len(m.streams)
}

func (m *merger) openStreams(ctx context.Context, n news, now time.Time) {
	unseen := n.queue.LastEpoch - m.lastEpoch
	for _, x := range n.queue.Exchanges {
		if _, listed := n.exchange(x.Epoch); listed && x.Epoch > m.lastEpoch {
			unseen--
			s := newStream(ctx, m, x, now)
			m.streams[x.Epoch] = s
			m.workers.Go(func() { s.run(ctx) })
		}
	}
	if unseen > 0 && m.promised {
		m.workers.Go(func() { m.deliver(ctx, delivery{err: &Gap{Unknown: true}}) })
	}
}

// sayProgress tells all Exchanges, since a stream that waits at a fence reads nothing itself.
func (m *merger) sayProgress() {
	if m.tracker.durable {
		return // its subscribers hold nobody back
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	busy := m.busy.Swap(false)
	reads := m.meter.advanced() || busy
	for _, s := range m.streams {
		reads = reads || s.fenced && m.starved.Load()
	}
	for _, s := range m.streams {
		if reads && s.conn != nil && s.conn.Pending() == 0 {
			_ = wire.Write(s.conn, wire.Header{Kind: wire.Progress}, nil) // the stream's read fails too
		}
	}
}

// awaitAttached returns where the reader starts.
func (m *merger) awaitAttached(ctx context.Context) (Position, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.changed.Until(ctx, &m.mu, func() bool {
		if m.tracker.durable {
			return m.logsAttached() || m.ended != nil
		}
		// One that has not started has no publishers, and gets none before this subscriber is there.
		n, some, all := m.tracker.latest(), false, true
		for epoch, s := range m.streams {
			x, _ := n.exchange(epoch)
			some, all = some || s.started, all && (s.started || x.State == ExchangeStarting)
		}
		return some && all || m.ended != nil
	})
	if err != nil {
		return Position{}, openingError(m.tracker.latest().queue.Name, err, m.lastErr)
	}
	m.promised = true
	return m.first.compact(), m.ended
}

func (m *merger) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.changed.Broadcast()
}

func (m *merger) deliver(ctx context.Context, d delivery) {
	if ctx.Err() != nil {
		return // after one that was dropped, a later one would carry the position over it
	}
	m.window.Add(d.size)
	select {
	case m.deliveries <- d:
	case <-ctx.Done():
	}
	if d.size > 0 {
		_ = m.window.Wait(ctx) // The caller looks at ctx.
	}
}

func (m *merger) deliverOnce(ctx context.Context, h wire.Header, messages []byte) {
	d := m.newDelivery(h, messages)
	m.turn.Lock()
	defer m.turn.Unlock()
	if h.Publisher == 0 || m.repeats.admit(h.Publisher, h.Seq) {
		m.deliver(ctx, d)
	}
}

// next waits for the reader's next delivery. It reports false if there is nothing more to say.
func (m *merger) next(ctx context.Context) (delivery, bool) {
	m.starved.Store(true)
	defer m.starved.Store(false)
	select {
	case d, open := <-m.deliveries:
		if !open {
			return delivery{err: m.ended}, !errors.Is(m.ended, ErrClosed)
		}
		return d, true
	case <-ctx.Done():
		return delivery{}, false
	}
}

// repeatFilter recognises a batch that its publisher sent again after a crash. It remembers at least
// the last generationSize publishers.
type repeatFilter struct{ recent, earlier map[uint64]int64 }

const generationSize = 1 << 16

func (f *repeatFilter) admit(publisher uint64, first int64) bool {
	if first <= max(f.recent[publisher], f.earlier[publisher]) {
		return false
	}
	if f.recent == nil || len(f.recent) >= generationSize {
		f.earlier, f.recent = f.recent, map[uint64]int64{}
	}
	f.recent[publisher] = first
	return true
}
