package client

import (
	"context"
	"sync"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// leaderConns keeps a connection to the leader of each of a queue's Exchanges, or to the host of a transient one.
// Workers, callers and the leases of names use it.
type leaderConns struct {
	// tracker is run by the owner of the leaderConns.
	tracker *tracker
	hello   wire.Hello
	// serve uses a connection until that fails.
	serve func(Exchange, *leaderFrames) error
	// checkQueue sees each new description of the queue, and ends run by returning an error.
	checkQueue func(Queue) error

	mu      sync.Mutex
	lastErr error // why a connection last failed
}

// run returns why it ended: ctx did, the queue was removed, or the cluster refused for good.
func (l *leaderConns) run(ctx context.Context) error {
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	cancels := map[int64]context.CancelFunc{} // by epoch
	for {
		view, viewChanged := l.tracker.watch()
		if view.ended != nil {
			return view.ended
		}
		if err := l.checkQueue(view.queue); err != nil {
			return err
		}
		for epoch, cancel := range cancels {
			if _, ok := view.exchange(epoch); !ok {
				cancel()
				delete(cancels, epoch)
			}
		}
		for _, x := range view.queue.Exchanges {
			if cancels[x.Epoch] == nil {
				ctx, cancel := context.WithCancel(ctx)
				cancels[x.Epoch] = cancel
				goroutines.Go(func() { l.stayConnected(ctx, x.Epoch, end) })
			}
		}
		select {
		case <-viewChanged:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// stayConnected reconnects to one Exchange until ctx ends. It passes a final refusal to end.
func (l *leaderConns) stayConnected(ctx context.Context, epoch int64, end context.CancelCauseFunc) {
	connector := l.tracker.kind.newConnector(l.tracker)
	for retry := l.tracker.kind.reconnect; ctx.Err() == nil; retry.Wait(ctx) {
		view := l.tracker.view()
		x, ok := view.runningExchange(epoch)
		if !ok {
			continue
		}
		c, err := connector.connect(ctx, x, l.hello)
		if err == nil {
			retry.Reset()
			err = c.serve(ctx, func() error { return l.serve(x, newLeaderFrames(connector, c)) })
		}
		if isFinal(err) {
			end(queueError(l.tracker.name, err))
			return
		}
		l.mu.Lock()
		l.lastErr = err
		l.mu.Unlock()
	}
}

func (l *leaderConns) lastError() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastErr
}

// leaderFrames reads the frames that a leader sends about jobs: to a worker, to a caller, or in a list
// of dead jobs.
type leaderFrames struct {
	connector connector
	conn      *connection
	limit     int
	layout    zmtp.Layout
	// beforeWait, if set, is called when no whole frame is buffered, before the socket is read.
	beforeWait func() error
}

func newLeaderFrames(connector connector, c *connection) *leaderFrames {
	largest := max(c.welcome.MaxPayload, c.welcome.Largest)
	return &leaderFrames{connector: connector, conn: c, limit: max(frameLimit(largest), wire.MaxDocument)}
}

// next returns the next frame that is not a heartbeat. Its body is valid until the next call.
func (f *leaderFrames) next() (wire.Frame, error) {
	for {
		frame, err := f.read()
		if err != nil || frame.Kind != wire.Mark {
			return frame, err
		}
	}
}

// read takes a frame that is already buffered without a deadline or an allocation, since each job is a frame.
func (f *leaderFrames) read() (wire.Frame, error) {
	b := f.conn.Buffered()
	if whole, err := f.layout.Scan(b, f.limit); whole && err == nil && !f.layout.Command && f.layout.Frames == 1 {
		f.conn.Consume(f.layout.Size)
		return wire.ParseFrame(f.layout.Frame(b, 0))
	}
	if f.beforeWait != nil {
		if err := f.beforeWait(); err != nil {
			return wire.Frame{}, err
		}
	}
	return f.connector.readFrame(f.conn, f.limit)
}
