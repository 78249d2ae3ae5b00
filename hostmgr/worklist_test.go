package hostmgr

import (
	"maps"
	"slices"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

func TestOnlyQueuesThatMayNeedSomethingAreDue(t *testing.T) {
	t.Parallel()
	stateOf := func(boot string, queues ...cluster.Queue) *cluster.State {
		s := &cluster.State{Hosts: map[string]*cluster.Host{"h": {Boot: boot}}}
		for _, q := range queues {
			s.Queues = s.Queues.With(&q)
		}
		return s
	}
	named := func(name string) cluster.Queue { return cluster.Queue{Name: name, ID: name} }
	idle, edited, failed, durable := named("idle"), named("edited"), named("failed"), named("durable")
	durable.Storage = new(bsonproto.Storage)

	first := stateOf("boot", idle, edited, failed, durable, named("gone"), named("reborn"))
	queues, _ := worklist{}.due(first, "h")
	if len(queues) != first.Queues.Summary().Queues {
		t.Fatalf("the first round looks at %d queues", len(queues))
	}
	next := worklist{last: first, pending: []string{"failed"}}

	edited.Revision++
	queues, removed := next.due(stateOf("boot", idle, edited, failed, durable, named("new"), cluster.Queue{Name: "reborn", ID: "again"}), "h")
	if got := slices.Sorted(maps.Keys(queues)); !slices.Equal(got, []string{"again", "edited", "failed", "new"}) {
		t.Errorf("due: %v", got)
	}
	if got := slices.Sorted(slices.Values(removed)); !slices.Equal(got, []string{"gone", "reborn"}) {
		t.Errorf("removed: %v", got)
	}
	if queues, _ := next.due(stateOf("another boot", idle), "h"); queues["idle"] == nil {
		t.Error("a new boot leaves an unchanged queue out")
	}
}

// A host that misses the first State after a restore finds the queue under its new name at once.
func TestAReplicaOfAQueueThatWasAdoptedUnderAnotherNameIsOutdated(t *testing.T) {
	t.Parallel()
	c := &component{queue: "q", epoch: 1, member: 2}
	for name, want := range map[string]bool{"q": false, "q-0123": true} {
		a := assignment{&cluster.Queue{Name: name}, cluster.Placement{Epoch: 1}, cluster.Replica{Member: 2}}
		if got := c.isOutdated(a); got != want {
			t.Errorf("under the name %s: got %v", name, got)
		}
	}
}
