package client

import (
	"context"
	"sync"

	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// attendant keeps a connection to the leader of each of a durable queue's Exchanges.
type attendant struct {
	// tracker is run by the attendant's owner, and changed is the one of its bells that is for the attendant.
	tracker *tracker
	changed notify.Signal
	hello   wire.Hello
	// serve uses a connection until that fails.
	serve func(Exchange, *zmtp.Conn, wire.Welcome) error
	// review sees each new description of the queue, and ends run by returning an error.
	review func(Queue) error

	mu      sync.Mutex
	lastErr error
}

// run returns why it ended: ctx did, the queue was removed, or the cluster refused for good.
func (a *attendant) run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	for attended := map[int64]context.CancelFunc{}; ; {
		known := a.tracker.latest()
		if known.ended != nil {
			return known.ended
		}
		if err := a.review(known.queue); err != nil {
			return err
		}
		for epoch, leave := range attended {
			if _, ok := known.holds(epoch); !ok {
				leave()
				delete(attended, epoch)
			}
		}
		for _, x := range known.queue.Exchanges {
			if attended[x.Epoch] == nil {
				wanted, leave := context.WithCancel(ctx)
				attended[x.Epoch] = leave
				running.Go(func() {
					if err := a.attend(wanted, x.Epoch); err != nil {
						end(queueError(known.queue.Name, err))
					}
				})
			}
		}
		select {
		case <-a.changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// attend reconnects to one Exchange until ctx ends. It fails only with a final refusal.
func (a *attendant) attend(ctx context.Context, epoch int64) error {
	var way route
	for retry := redialPace(true); ctx.Err() == nil; retry.Wait(ctx) {
		known := a.tracker.latest()
		x, ok := known.exchange(epoch)
		if !ok {
			continue // the queue is stopped
		}
		c, welcome, err := way.open(ctx, a.tracker, x, a.hello)
		if err == nil {
			retry.Reset()
			err = c.Within(ctx, func() error { return a.serve(x, c, welcome) })
			c.Close()
			way.lost(err)
		}
		if isFinal(err) {
			return err
		}
		a.mu.Lock()
		a.lastErr = err
		a.mu.Unlock()
	}
	return nil
}

// trouble returns why a connection last failed.
func (a *attendant) trouble() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.lastErr
}

// workFrames reads a leader's frames for one of the services of work queues.
type workFrames struct {
	conn   *zmtp.Conn
	limit  int
	layout zmtp.Layout
}

func newWorkFrames(c *zmtp.Conn, welcome wire.Welcome) *workFrames {
	return &workFrames{conn: c, limit: max(wire.DeliveryLimit(max(welcome.MaxPayload, welcome.Largest)), wire.MaxDocument)}
}

// next returns a frame other than a pulse. Its body is valid until the next call.
func (f *workFrames) next(idle func() error) (wire.Header, []byte, error) {
	for {
		h, body, err := f.read(idle)
		if err != nil || h.Kind != wire.Mark {
			return h, body, err
		}
	}
}

// read calls idle before it waits. A frame that has arrived already costs no deadline and no allocation.
func (f *workFrames) read(idle func() error) (wire.Header, []byte, error) {
	b := f.conn.Buffered()
	if whole, err := f.layout.Scan(b, f.limit); whole && err == nil && !f.layout.Command && f.layout.Frames == 1 {
		f.conn.Consume(f.layout.Size)
		return wire.Parse(f.layout.Frame(b, 0))
	}
	if idle != nil {
		if err := idle(); err != nil {
			return wire.Header{}, nil, err
		}
	}
	return readFrame(f.conn, f.limit, true)
}
