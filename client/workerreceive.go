package client

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Jobs are allocated in slabs, of so many tasks and so many bytes.
const (
	taskSlab = 32
	byteSlab = 16 << 10
)

// receive takes what one connection brings, until that fails.
func (w *worker) receive(x Exchange, c *zmtp.Conn, welcome wire.Welcome) error {
	in := intake{worker: w, exchange: x, source: w.attach(x.Epoch, c), maxResult: cmp.Or(welcome.MaxPayload, wire.MaxBatch)}
	defer w.detach(x.Epoch, in.source)
	for frames, handOver := newWorkFrames(c, welcome), in.handOver; ; {
		h, body, err := frames.next(handOver)
		if err != nil {
			return err
		}
		if h.Kind == wire.Job {
			err = errors.Join(in.add(h, body), in.awaitWindow())
		} else if err = handOver(); err == nil {
			err = w.note(x.Epoch, h, body)
		}
		if err != nil {
			return err
		}
	}
}

func (w *worker) attach(epoch int64, c *zmtp.Conn) *source {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := cmp.Or(w.sources[epoch], new(source))
	w.sources[epoch] = s
	s.conn, s.told = c, -1
	w.extendRunning() // which claims those of an earlier connection
	w.changed.Broadcast()
	w.unsent.Notify()
	return s
}

func (w *worker) detach(epoch int64, s *source) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s.conn, s.ended, s.requests = nil, false, nil
	w.slots.lose(epoch)
	w.changed.Broadcast()
	w.unsent.Notify()
}

// note deals with a frame that is not a job.
func (w *worker) note(epoch int64, h wire.Header, body []byte) error {
	if h.Kind == wire.Values {
		defer w.unsent.Notify()
		return w.values.update(body)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch h.Kind {
	case wire.Offer:
		w.slots.offer(epoch, h.Count)
	case wire.Served:
		w.slots.served(epoch)
	default:
		return h.Kind.Unexpected()
	}
	w.unsent.Notify()
	return nil
}

// intake gathers the jobs that arrive together, so that the worker is locked once for all of them.
type intake struct {
	worker    *worker
	exchange  Exchange
	source    *source
	maxResult int

	gathered []*task
	layout   zmtp.Layout
	tasks    []task
	bytes    []byte
}

func (in *intake) add(h wire.Header, body []byte) error {
	if len(in.tasks) == 0 {
		in.tasks = make([]task, taskSlab)
	}
	var m Message
	if _, err := m.cut(&in.layout, in.keep(body), sentTime(h)); err != nil {
		return err
	}
	t := &in.tasks[0]
	in.tasks = in.tasks[1:]
	in.worker.window.Add(len(m.Payload))
	t.job = Job{
		Message: m, Attempt: int(h.Seq), Exchange: in.exchange.ID, Offset: h.Offset,
		AckTimeout: ackTimeoutOf(in.worker.group), MaxResult: in.maxResult,
	}
	t.source, t.offset = in.source, h.Offset
	if hasCaller(m) {
		t.maxResult = in.maxResult
	}
	in.gathered = append(in.gathered, t)
	return nil
}

// keep returns body in memory that the connection will not use again.
func (in *intake) keep(body []byte) []byte {
	if len(body) > byteSlab {
		return zmtp.Keep(body)
	}
	if len(in.bytes) < len(body) {
		in.bytes = make([]byte, byteSlab)
	}
	n := copy(in.bytes, body)
	kept := in.bytes[:n:n]
	in.bytes = in.bytes[n:]
	return kept
}

// awaitWindow holds the connection up while the gateway's handlers have many jobs to pass on.
func (in *intake) awaitWindow() error {
	w := in.worker
	if w.window.HasRoom() {
		return nil
	}
	if err := in.handOver(); err != nil {
		return err
	}
	return w.window.Wait(w.alive)
}

func (in *intake) handOver() error {
	if len(in.gathered) == 0 {
		return nil
	}
	w := in.worker
	values := w.values.current()
	for _, t := range in.gathered {
		t.job.Values = values
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.slots.fill(in.exchange.Epoch, len(in.gathered)) {
		for _, t := range in.gathered {
			w.window.Done(len(t.job.Payload))
		}
		return errors.New("an Exchange sent more jobs than it was asked for")
	}
	w.pool.tasks = append(w.pool.tasks, in.gathered...)
	clear(in.gathered)
	in.gathered = in.gathered[:0]
	w.rouse()
	return nil
}

// sharedValues keeps the newest of the values that the Exchanges send.
type sharedValues struct {
	notify    func(map[string][]byte)
	notifying atomic.Bool

	// mu is held while notify runs, so that no job overtakes it.
	mu       sync.Mutex
	revision int64
	byName   map[string][]byte // nil until the first have come
}

func (v *sharedValues) update(body []byte) error {
	var sent wire.SharedValues
	if err := bsonproto.Unmarshal(bytes.Clone(body), &sent); err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	before := v.byName
	if before != nil && sent.Revision <= v.revision {
		return nil
	}
	v.revision, v.byName = sent.Revision, valuesByName(sent.Values)
	if v.notify != nil && (before == nil || !maps.EqualFunc(before, v.byName, bytes.Equal)) {
		v.notifying.Store(true)
		defer v.notifying.Store(false)
		v.notify(v.byName)
	}
	return nil
}

func (v *sharedValues) current() map[string][]byte {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.byName
}
