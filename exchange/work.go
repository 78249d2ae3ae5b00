package exchange

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/stored"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// workers are the connections that are told of each change to the shared values.
type workers struct {
	mu       sync.Mutex
	conns    map[*zmtp.Conn]struct{}
	revision int64
	values   []byte // as a frame's body
}

func (w *workers) share(values wire.SharedValues) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.values != nil && w.revision == values.Revision {
		return
	}
	w.revision, w.values = values.Revision, bsonproto.Marshal(values)
	for c := range w.conns {
		post(c, wire.Header{Kind: wire.Values}, w.values)
	}
}

func (w *workers) join(c *zmtp.Conn) (leave func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.conns == nil {
		w.conns = map[*zmtp.Conn]struct{}{}
	}
	w.conns[c] = struct{}{}
	post(c, wire.Header{Kind: wire.Values}, w.values)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.conns, c)
	}
}

// post queues a frame that must not be dropped, and so ends a connection that has no room for it.
func post(c *zmtp.Conn, h wire.Header, body []byte) {
	if c.IsFull() || wire.Write(c, h, body) != nil {
		c.SetReadDeadline(time.Now())
	}
}

// pulse shows the client that this leader lives, until the returned function is called.
func pulse(c *zmtp.Conn) (stop func()) {
	return c.StartPulse(wire.PulseInterval, func() error {
		post(c, wire.Header{Kind: wire.Mark}, nil)
		return nil
	})
}

func (x *Exchange) serveGroup(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	d, err := x.store.Dispatcher(ctx, hello.Group)
	if err != nil {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "Exchange %d: %v", x.config.ID, err)
	}
	if err := wire.Accept(c, wire.Welcome{MaxPayload: x.router.maxPayload, Largest: x.store.Largest()}); err != nil {
		return err
	}
	defer pulse(c)()
	return c.Within(d.Life, func() error {
		if hello.Service == wire.Dead {
			return serveDead(ctx, c, d, hello.Action)
		}
		return x.serveWorker(ctx, c, d)
	})
}

func (x *Exchange) serveWorker(ctx context.Context, c *zmtp.Conn, d *stored.Dispatcher) error {
	defer x.workers.join(c)()
	w := &jobs.Worker{Offer: func(n int64) { post(c, wire.Header{Kind: wire.Offer, Count: n}, nil) }}
	joined := false // from its first frame, which says how much room it has
	defer d.Do(func(board *jobs.Board, now int64) {
		if d.Life.Err() == nil {
			board.Leave(w, now)
		}
	})
	room := newJobRoom(c)
	defer room.close()
	for {
		h, body, err := wire.Read(c, x.batchLimit())
		if err != nil {
			return err
		}
		if h.Kind == wire.Take && !room.await(ctx, d) {
			h.Seq = 0 // It gets no job now, and a new offer.
		}
		d.Do(func(board *jobs.Board, now int64) {
			if !joined {
				joined = true
				board.Join(w)
			}
			err = x.hearWorker(c, board, w, h, body, now)
		})
		room.release()
		if err := errors.Join(err, c.AwaitPending(ctx, x.pendingLimit())); err != nil {
			return err
		}
	}
}

func (x *Exchange) hearWorker(c *zmtp.Conn, board *jobs.Board, w *jobs.Worker, h wire.Header, body []byte, now int64) error {
	const mostFree = 1 << 30
	switch h.Kind {
	case wire.Capacity:
		w.Free = min(max(h.Count, 0), mostFree)
	case wire.Take:
		w.Free = min(max(h.Count, 0), mostFree)
		return sendJobs(c, board, w, min(h.Seq, wire.MaxTake), now)
	case wire.Ack:
		for offset := range wire.Offsets(body) {
			board.Ack(offset, nil)
		}
	case wire.Result:
		board.Ack(h.Offset, body)
	case wire.Nack:
		board.Nack(w, h.Offset, strings.ToValidUTF8(string(body[:min(len(body), wire.MaxError)]), ""), h.Sent, now)
	case wire.Extend:
		for offset := range wire.Offsets(body) {
			board.Extend(w, offset, now)
		}
	default:
		return fmt.Errorf("a worker sent a frame of kind %q", h.Kind)
	}
	return nil
}

func serveDead(ctx context.Context, c *zmtp.Conn, d *stored.Dispatcher, action wire.Action) (err error) {
	var count int64
	switch action {
	case wire.List:
		count, err = listDead(ctx, c, d)
	case wire.Retry, wire.Purge:
		d.Do(func(board *jobs.Board, now int64) { count = board.Revive(action == wire.Purge, now) })
		err = d.Commit(ctx)
	default:
		err = fmt.Errorf("unknown action %.32q for dead jobs", action)
	}
	if err != nil {
		return err
	}
	defer c.Linger()
	return errors.Join(wire.Write(c, wire.Header{Kind: wire.Served, Count: count}, nil), c.AwaitPending(ctx, 0))
}

func listDead(ctx context.Context, c *zmtp.Conn, d *stored.Dispatcher) (count int64, _ error) {
	var dead []jobs.Job
	d.Do(func(board *jobs.Board, _ int64) { dead = board.Dead() })
	read := d.Reader()
	for _, job := range dead {
		m, err := read(job)
		if errors.Is(err, commitlog.ErrTrimmed) {
			continue // it was purged meanwhile
		}
		if err == nil {
			h := wire.Header{Kind: wire.Job, Offset: job.Offset, Seq: job.Attempts, Count: int64(len(job.Error)), Sent: job.Time}
			head := append(h.Append(nil, len(job.Error)+len(m.Bytes)), job.Error...)
			err = errors.Join(c.Write(head, m.Bytes), c.AwaitPending(ctx, readAhead))
		}
		if err != nil {
			return 0, err
		}
		count++
	}
	return count, nil
}

// serveCaller sends the outcomes of one client's calls.
func (x *Exchange) serveCaller(c *zmtp.Conn, hello wire.Hello) error {
	accept := func() error { return wire.Accept(c, wire.Welcome{MaxPayload: x.router.maxPayload}) }
	leave, err := x.store.AwaitOutcomes(hello.Client, server.Caller(c).Name(), accept, func(o jobs.Outcome) {
		h := wire.Header{Kind: wire.Result}
		h.Seq, _ = strconv.ParseInt(o.Caller[strings.LastIndexByte(o.Caller, ':')+1:], 10, 64) // no call has number 0
		if o.Dead {
			h.Count = 1
		}
		post(c, h, o.Body)
	})
	if errors.Is(err, stored.ErrCallerTaken) {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "%v", err)
	}
	if err != nil {
		return err
	}
	defer leave()
	defer pulse(c)()
	for {
		if err := readProgress(c); err != nil {
			return err
		}
	}
}
