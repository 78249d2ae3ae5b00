package planner

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// create takes a queue through all that a GCM does for it, and returns the most queues that one of those steps looked at.
func (w *world) create(name string, isDurable bool) (lookedAt int) {
	create := state.CreateQueue{Queue: name, QueueID: name, NoPlainPorts: true}
	host, err := w.Place("", nil)
	if create.Host = host; err == nil && isDurable {
		err = w.PlanStorage(&create, bsonproto.Storage{})
	}
	if err == nil {
		err = state.CheckSize(w.State, state.Change{CreateQueue: &create})
	}
	if err != nil {
		w.t.Fatal(err)
	}
	before := w.State
	w.apply(state.Change{CreateQueue: &create})
	lookedAt = max(len(w.mayBeUnhealthy()), len(w.queuesWhere((&plan{View: w.View}).mayNeedHealing, nil)))
	var beat cluster.Heartbeat
	for _, p := range w.State.Queues.Get(name).Placements() {
		beat.Starts = append(beat.Starts, cluster.Start{Queue: name, QueueID: name, ID: p.ID, Epoch: p.Epoch})
		for _, r := range p.Replicas {
			beat.Replicas = append(beat.Replicas, cluster.ReplicaReport{Queue: name, Member: r.Member})
		}
	}
	w.report(host, func(r *HostReport) { r.Starts, r.Replicas = beat.Starts, beat.Replicas })
	w.apply(state.Change{Batch: Decide(w.View, false)})
	return max(lookedAt, len(slices.Collect(cluster.Diff(before, w.State).Next.Queues.All())))
}

// This test is not parallel, because it counts what the whole process allocates.
func TestAQueueCostsTheSameAmongMany(t *testing.T) {
	w := newWorld(t)
	for id := range w.Connected {
		w.report(id, func(r *HostReport) { r.Applied = 1 })
	}
	const step = 200
	var allocated []uint64
	for first := 0; first < 8*step; first += step {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for i := first; i < first+step; i++ {
			if n := w.create(fmt.Sprint("q", i), i%10 == 0); n != 1 {
				t.Fatalf("%d queues were looked at to create queue %d", n, i)
			}
		}
		runtime.ReadMemStats(&after)
		allocated = append(allocated, (after.TotalAlloc-before.TotalAlloc)/step)
	}
	if allocated[len(allocated)-1] > allocated[0]*3/2 {
		t.Errorf("the bytes allocated for each queue grow: %v", allocated)
	}
}
