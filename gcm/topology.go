package gcm

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// A pause follows each broadcast, so that a burst of changes makes few messages. Each lists all queues, so the pause
// is also topologyPauseFactor times as long as it took.
const (
	topologyPause       = 20 * time.Millisecond
	topologyPauseFactor = 20
)

// topologyRepeat is how often the topology is broadcast although it has not changed.
const topologyRepeat = time.Minute

// topology broadcasts the lists of queues and hosts.
type topology struct {
	broadcast   server.Broadcast
	latest      atomic.Pointer[[][]byte]
	subscribers atomic.Int64

	mu        sync.Mutex // keeps messages in the order of their states
	published *cluster.State
}

// serveTopology hangs up while there is no state, which a subscriber would take for an empty cluster.
func (g *GCM) serveTopology(ctx context.Context, c *zmtp.Conn) error {
	if g.awaitReadable(ctx) != nil {
		return nil //nolint:nilerr // The peer did nothing wrong, and dials again.
	}
	g.topology.subscribers.Add(1)
	defer g.topology.subscribers.Add(-1)
	g.refreshTopology() // A new subscriber must see a change that it has just made.
	return g.topology.broadcast.Serve(ctx, c)
}

// broadcastTopology publishes each change of the topology, and repeats the latest, until ctx ends.
func (g *GCM) broadcastTopology(ctx context.Context) {
	repeats := time.NewTicker(topologyRepeat)
	defer repeats.Stop()
	for ctx.Err() == nil {
		began := time.Now()
		newer := g.refreshTopology()
		pause := max(topologyPause, topologyPauseFactor*time.Since(began))
		select {
		case <-newer:
		case <-repeats.C:
			g.topology.repeat()
		case <-ctx.Done():
		}
		_ = clock.Sleep(ctx, pause) // The loop's condition sees the end of ctx.
	}
}

// refreshTopology publishes the topology if it has changed and has subscribers. It returns a channel that is closed
// when the topology may have changed again.
func (g *GCM) refreshTopology() <-chan struct{} {
	t := &g.topology
	t.mu.Lock()
	defer t.mu.Unlock()
	s, newer := g.watch()
	if s == t.published || t.subscribers.Load() == 0 {
		return newer
	}
	t.published = s
	if frames := topologyFrames(s); !slices.EqualFunc(frames, *t.latest.Load(), bytes.Equal) {
		t.latest.Store(&frames)
		t.broadcast.Publish(frames...)
	}
	return newer
}

func (t *topology) repeat() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.published != nil { // There is nothing to repeat before the first subscriber.
		t.broadcast.Publish(*t.latest.Load()...)
	}
}

func topologyFrames(s *cluster.State) [][]byte {
	var queues bsonproto.TopologyQueues
	for _, q := range s.Queues.Sorted() {
		queues.Queues = append(queues.Queues, bsonproto.TopologyQueue{Name: q.Name, Host: s.HostName(q.Monitor.Host), Running: q.Running})
	}
	var hosts bsonproto.TopologyHosts
	for _, h := range s.Hosts {
		hosts.Hosts = append(hosts.Hosts, h.Name)
	}
	slices.Sort(hosts.Hosts)
	return [][]byte{bsonproto.Marshal(bsonproto.Header{Cmd: bsonproto.CmdTopology}), bsonproto.Marshal(queues), bsonproto.Marshal(hosts)}
}
