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
	// heartbeatDelay is how long a heartbeat waits to be sent together with those of other Raft groups.
	heartbeatDelay = 5 * time.Millisecond
	// maxBatchBytes bounds the heartbeats that wait for one host.
	maxBatchBytes = 512 << 10
)

// Transport carries the Raft messages of all replicas on one host, and ticks their clocks.
type Transport struct {
	self       string
	send       func(host string, body []byte) bool
	logger     *slog.Logger
	buffers    sync.Pool
	registered notify.Signal
	batched    notify.Signal
	stop       context.CancelFunc
	workers    sync.WaitGroup
	// transferTurns holds a token for each transfer of the lead that a member here has chosen to start.
	transferTurns chan struct{}

	// One goroutine receives for all members, and one ticks them. Neither takes a shared lock for each member or message:
	// on a busy host it would wait behind hundreds of members each time, until heartbeats are late and they all wake.
	replicas sync.Map // from memberKey to *Replica
	expected sync.Map // from the bytes that a resting member expects to the expectation

	mu      sync.Mutex
	batches map[string][]byte // envelopes of heartbeats, by host
}

// memberKey names a member. One host can have two members of a Raft group, while one replaces the other.
type memberKey struct {
	raftGroup string
	member    uint64
}

// NewTransport starts a Transport for the host named self. send passes a body to Receive on another
// host, or reports false. It may lose the body, and must neither keep it nor block.
func NewTransport(self string, send func(host string, body []byte) bool, logger *slog.Logger) *Transport {
	ctx, stop := context.WithCancel(context.Background())
	t := &Transport{
		self: self, send: send, logger: logger, stop: stop,
		buffers:    sync.Pool{New: func() any { return new([]byte) }},
		registered: notify.NewSignal(), batched: notify.NewSignal(), transferTurns: make(chan struct{}, maxTransfers),
		batches: make(map[string][]byte),
	}
	t.workers.Go(func() { t.runTicker(ctx) })
	t.workers.Go(func() { t.sendBatches(ctx) })
	return t
}

// Receive takes a body that another Transport has sent. It neither keeps it nor blocks. Messages
// for members that do not run here are dropped.
func (t *Transport) Receive(body []byte) error {
	responses := heartbeats{}
	absorb := func(host string, part []byte) bool { return t.absorb(host, part, responses) }
	err := decodeEnvelope(body, absorb, func(raftGroup string, in inbound, size int) {
		if r, ok := t.replicas.Load(memberKey{raftGroup, in.message.GetTo()}); ok {
			r.(*Replica).deliver(in, size)
		}
	})
	t.sendAll(responses)
	if err != nil {
		return fmt.Errorf("bad message between replicas (do all hosts run the same version?): %w", err)
	}
	return nil
}

// Close stops the Transport. Call it after every replica's Run has returned.
func (t *Transport) Close() {
	t.stop()
	t.workers.Wait()
}

func (t *Transport) register(r *Replica) error {
	key := memberKey{r.config.RaftGroup, r.config.Member}
	if _, isTaken := t.replicas.LoadOrStore(key, r); isTaken {
		return fmt.Errorf("member %d of group %s already runs on this host", key.member, key.raftGroup)
	}
	t.registered.Notify()
	return nil
}

func (t *Transport) unregister(r *Replica) {
	t.replicas.Delete(memberKey{r.config.RaftGroup, r.config.Member})
}

// sendMessage sends a message to a member on another host. It reports false if the message is sure to be lost.
func (t *Transport) sendMessage(host, raftGroup string, m *pb.Message) bool {
	if m.GetType() == pb.MsgHeartbeat || m.GetType() == pb.MsgHeartbeatResp {
		return t.sendHeartbeat(host, raftGroup, m)
	}
	buffer := t.buffers.Get().(*[]byte)
	defer t.buffers.Put(buffer)
	var ok bool
	*buffer, ok = t.appendMessage(protowire.AppendString((*buffer)[:0], t.self), raftGroup, m)
	return ok && t.send(host, *buffer)
}

// sendHeartbeat sends a heartbeat, or the response to one, together with the others for that host.
func (t *Transport) sendHeartbeat(host, raftGroup string, m *pb.Message) bool {
	part, ok := t.appendMessage(nil, raftGroup, m)
	return ok && t.addToBatch(host, part)
}

// heartbeats collects the parts of envelopes that resting members send, by host.
type heartbeats map[string][]byte

func (h heartbeats) add(p *restingPeer) { h[p.host] = append(h[p.host], p.send...) }

func (t *Transport) sendAll(h heartbeats) {
	for host, parts := range h {
		t.addToBatch(host, parts)
	}
}

// addToBatch reports false if too much waits for the host.
func (t *Transport) addToBatch(host string, parts []byte) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	envelope := t.batches[host]
	if len(envelope) > maxBatchBytes {
		return false
	}
	if len(envelope) == 0 {
		envelope = protowire.AppendString(envelope, t.self)
		t.batched.Notify()
	}
	t.batches[host] = append(envelope, parts...)
	return true
}

func (t *Transport) appendMessage(envelope []byte, raftGroup string, m *pb.Message) ([]byte, bool) {
	envelope, err := appendMessage(envelope, raftGroup, m)
	if err != nil {
		t.logger.Error("cannot encode a message to a replica", "type", m.GetType(), "cause", err)
	}
	return envelope, err == nil
}

func (t *Transport) sendBatches(ctx context.Context) {
	batches := make(map[string][]byte) // This and t.batches take turns, so that the envelopes' memory is used again.
	for t.batched.Wait(ctx) {
		time.Sleep(heartbeatDelay)
		t.mu.Lock()
		batches, t.batches = t.batches, batches
		t.mu.Unlock()
		for host, envelope := range batches {
			if len(envelope) == 0 {
				delete(batches, host)
				continue
			}
			t.send(host, envelope) // If it is lost, the next heartbeat makes up for it.
			batches[host] = envelope[:0]
		}
	}
}
