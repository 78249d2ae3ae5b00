package replica

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/roq-go/roq/internal/notify"
)

const (
	tickEvery = 100 * time.Millisecond
	// gatherFor is how long a heartbeat waits for those of other groups.
	gatherFor = 5 * time.Millisecond
	// maxBatchBytes bounds the heartbeats that wait for one host.
	maxBatchBytes = 512 << 10
)

// Transport is the clock and the post office that all groups of one host share.
type Transport struct {
	self    string
	send    func(host string, body []byte) bool
	log     *slog.Logger
	buffers sync.Pool
	joined  notify.Signal
	batched notify.Signal
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	groups  map[seat]*Group
	batches map[string][]byte // envelopes of heartbeats, by host
}

// seat names a member. One host can have two of a group, while one replaces the other.
type seat struct {
	group  string
	member uint64
}

// NewTransport starts a Transport for the host named self. send passes a body to Receive on another
// host, or reports false. It may lose the body, and must neither keep it nor block.
func NewTransport(self string, send func(host string, body []byte) bool, log *slog.Logger) *Transport {
	ctx, stop := context.WithCancel(context.Background())
	t := &Transport{
		self: self, send: send, log: log, stop: stop,
		buffers: sync.Pool{New: func() any { return new([]byte) }},
		joined:  notify.NewSignal(), batched: notify.NewSignal(),
		groups: make(map[seat]*Group), batches: make(map[string][]byte),
	}
	t.workers.Go(func() { t.keepTime(ctx) })
	t.workers.Go(func() { t.sendBatches(ctx) })
	return t
}

// Receive takes a body that another Transport has sent. It neither keeps it nor blocks. Messages
// for members that do not run here are dropped.
func (t *Transport) Receive(body []byte) error {
	err := openEnvelope(body, func(group string, l letter, size int) {
		t.mu.Lock()
		g := t.groups[seat{group, l.message.GetTo()}]
		t.mu.Unlock()
		if g != nil {
			g.deliver(l, size)
		}
	})
	if err != nil {
		return fmt.Errorf("bad message between replicas (do all hosts run the same version?): %w", err)
	}
	return nil
}

// Close stops the Transport. Call it after every group's Run has returned.
func (t *Transport) Close() {
	t.stop()
	t.workers.Wait()
}

func (t *Transport) join(g *Group) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := seat{g.config.Group, g.config.Member}
	if t.groups[s] != nil {
		return fmt.Errorf("member %d of group %s already runs on this host", s.member, s.group)
	}
	t.groups[s] = g
	t.joined.Notify()
	return nil
}

func (t *Transport) leave(g *Group) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.groups, seat{g.config.Group, g.config.Member})
}

// post reports false if the message is sure to be lost.
func (t *Transport) post(host, group string, m *pb.Message) bool {
	if m.GetType() == pb.MsgHeartbeat || m.GetType() == pb.MsgHeartbeatResp {
		return t.batch(host, group, m)
	}
	buffer := t.buffers.Get().(*[]byte)
	defer t.buffers.Put(buffer)
	var ok bool
	*buffer, ok = t.enclose((*buffer)[:0], group, m)
	return ok && t.send(host, *buffer)
}

func (t *Transport) batch(host, group string, m *pb.Message) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.batches[host]) > maxBatchBytes {
		return false
	}
	envelope, ok := t.enclose(t.batches[host], group, m)
	if ok {
		t.batches[host] = envelope
		t.batched.Notify()
	}
	return ok
}

func (t *Transport) enclose(envelope []byte, group string, m *pb.Message) ([]byte, bool) {
	if len(envelope) == 0 {
		envelope = protowire.AppendString(envelope, t.self)
	}
	envelope, err := appendMessage(envelope, group, m)
	if err != nil {
		t.log.Error("cannot encode a message to a replica", "type", m.GetType(), "cause", err)
	}
	return envelope, err == nil
}

func (t *Transport) keepTime(ctx context.Context) {
	select { // a host that never has a group is never woken
	case <-t.joined:
	case <-ctx.Done():
	}
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		t.mu.Lock()
		for _, g := range t.groups {
			g.tick()
		}
		t.mu.Unlock()
	}
}

func (t *Transport) sendBatches(ctx context.Context) {
	for {
		select {
		case <-t.batched:
		case <-ctx.Done():
			return
		}
		time.Sleep(gatherFor)
		t.mu.Lock()
		batches := t.batches
		t.batches = make(map[string][]byte)
		t.mu.Unlock()
		for host, envelope := range batches {
			t.send(host, envelope) // if it is lost, the next heartbeat makes up for it
		}
	}
}
