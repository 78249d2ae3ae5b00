package gcm

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// topologyPause follows each look at the state, so that a burst of changes makes few messages.
const topologyPause = 20 * time.Millisecond

// topology broadcasts the lists of queues and hosts.
type topology struct {
	watch     func() (*cluster.State, <-chan struct{})
	broadcast server.Broadcast
	latest    atomic.Pointer[[][]byte]
	watchers  atomic.Int64

	mu    sync.Mutex // keeps messages in the order of their states
	shown *cluster.State
}

func newTopology(watch func() (*cluster.State, <-chan struct{})) *topology {
	t := &topology{watch: watch}
	t.latest.Store(new([][]byte))
	t.broadcast.Latest = func() [][][]byte { return [][][]byte{*t.latest.Load()} }
	return t
}

// serveTopology hangs up while there is no state, which a subscriber would take for an empty cluster.
func (g *GCM) serveTopology(ctx context.Context, c *zmtp.Conn) error {
	if g.readable(ctx) != nil {
		return nil //nolint:nilerr // the peer did nothing wrong, and dials again
	}
	return g.topology.serve(ctx, c)
}

func (t *topology) serve(ctx context.Context, c *zmtp.Conn) error {
	t.watchers.Add(1)
	defer t.watchers.Add(-1)
	t.refresh() // a newcomer must see the change that it has just made
	return t.broadcast.Serve(ctx, c)
}

func (t *topology) follow(ctx context.Context, period time.Duration) {
	repeats := time.NewTicker(period)
	defer repeats.Stop()
	for {
		select {
		case <-t.refresh():
		case <-repeats.C:
			t.repeat()
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(topologyPause):
		case <-ctx.Done():
			return
		}
	}
}

// refresh publishes the topology if it has changed and anyone watches, and returns a channel that is
// closed when it may have changed again.
func (t *topology) refresh() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	s, newer := t.watch()
	if s == t.shown || t.watchers.Load() == 0 {
		return newer
	}
	t.shown = s
	if frames := topologyFrames(s); !slices.EqualFunc(frames, *t.latest.Load(), bytes.Equal) {
		t.latest.Store(&frames)
		t.broadcast.Publish(frames...)
	}
	return newer
}

func (t *topology) repeat() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.broadcast.Publish(*t.latest.Load()...)
}

func topologyFrames(s *cluster.State) [][]byte {
	var queues bsonproto.TopologyQueues
	for _, q := range queuesByName(s) {
		queues.Queues = append(queues.Queues, bsonproto.TopologyQueue{Name: q.Name, Host: s.HostName(q.Monitor.Host), Running: q.Running})
	}
	var hosts bsonproto.TopologyHosts
	for _, h := range s.Hosts {
		hosts.Hosts = append(hosts.Hosts, h.Name)
	}
	slices.Sort(hosts.Hosts)
	return [][]byte{bsonproto.Marshal(bsonproto.Header{Cmd: bsonproto.CmdTopology}), bsonproto.Marshal(queues), bsonproto.Marshal(hosts)}
}
