// Package dispatch hands a durable Exchange's messages to groups of workers. On the leader, each group
// has a [Dispatcher], which does the I/O around the decisions of a [jobs.Scheduler].
package dispatch

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// Dispatchers runs the dispatchers of one Exchange. Set the exported fields before the store runs.
type Dispatchers struct {
	Store  *msglog.Store
	Clock  clock.Wall
	Memory *memory.Budget
	// OnOutcome is called when a job that has a caller is done or dead. It must not block.
	OnOutcome func(calls.Outcome)
	// FollowFormerHome calls learn with each answer that the leader of another Exchange gives to hello, until that fails.
	FollowFormerHome func(ctx context.Context, queue bsonproto.Queue, epoch int64, hello wire.Hello, learn func(Progress)) error
	Log              *slog.Logger

	running sync.WaitGroup

	mu      sync.Mutex
	started []*Dispatcher
}

// Start runs a dispatcher until the group's context ends. It is the store's StartGroup.
func (all *Dispatchers) Start(group *msglog.Group) {
	d := &Dispatcher{
		all: all, group: group, ready: make(chan struct{}), wantsRetries: notify.NewSignal(), wantsRuns: notify.NewSignal(),
		gateChanged: notify.NewSignal(), began: time.Now(), beganMicro: all.Clock.Now().UnixMicro(),
	}
	group.OnHandover = d.handOver
	pool := all.Memory.Pool(memory.Jobs)
	d.ahead = readAhead{pool: pool, large: pool.Lease(), cancelRead: func() {}}
	d.filter.AddSelection(message.Select(group.Config.Prefixes, group.Config.Patterns), struct{}{})
	all.mu.Lock()
	defer all.mu.Unlock()
	all.started = append(all.started, d)
	all.running.Go(d.run)
}

// Wait returns when all dispatchers have ended. Call it after the store's Run has returned.
func (all *Dispatchers) Wait() { all.running.Wait() }

// list forgets the dispatchers that have ended, and returns the others.
func (all *Dispatchers) list() []*Dispatcher {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.started = slices.DeleteFunc(all.started, func(d *Dispatcher) bool { return d.Context().Err() != nil })
	return slices.Clone(all.started)
}

// Find returns the dispatcher of the group with this name, once that is ready for workers.
func (all *Dispatchers) Find(ctx context.Context, name string) (*Dispatcher, error) {
	for _, d := range all.list() {
		if d.group.Config.Name == name {
			select {
			case <-d.ready:
				return d, nil
			case <-d.Context().Done():
			case <-ctx.Done():
			}
		}
	}
	return nil, errors.New("the group is not known here")
}

// Stats returns the figures of the groups, if this replica leads.
func (all *Dispatchers) Stats() (stats []bsonproto.GroupStats) {
	for _, d := range all.list() {
		d.inspect(func(s *jobs.Scheduler, _ int64) {
			end, lastCall := all.Store.End()
			group, oldest := s.Stats(end)
			group.Estimated = s.Scanned < lastCall || s.Scanned < end && d.isFiltered()
			if oldest.Offset != 0 {
				group.OldestMillis = all.Store.Age(oldest).Milliseconds()
			}
			stats = append(stats, group)
		})
	}
	slices.SortFunc(stats, func(a, b bsonproto.GroupStats) int { return cmp.Compare(a.Name, b.Name) })
	return stats
}
