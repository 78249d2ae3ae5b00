package state_test

import (
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

func TestAdoptingAQueueDoesNotUndoItsSalvage(t *testing.T) {
	t.Parallel()
	old := cluster.Placement{ID: 1, Host: "a", Group: "old", Replicas: []cluster.Replica{{Member: 1, Host: "a"}, {Member: 2, Host: "b"}}}
	queue := func(revision int64) *cluster.Queue {
		return &cluster.Queue{
			ID: "id", Name: "q", Revision: revision, Storage: &bsonproto.Storage{MaxBytes: revision},
			Monitor: cluster.Placement{Host: "a"}, Exchanges: []cluster.Placement{old},
		}
	}
	s := &cluster.State{
		Revision: 100, Restored: 100, Queues: cluster.Queues{}.With(queue(5)),
		Hosts: map[string]*cluster.Host{"a": {ID: "a"}, "b": {ID: "b"}},
	}
	for _, change := range []state.Change{
		{Verify: &state.Verify{Queue: "q", Halt: []int{1}}},
		{Refound: &state.Refound{Queue: "q", ID: 1, From: 1}},
		{Adopt: &state.Adopt{Queue: queue(9)}}, // as the host that was left out knew it
	} {
		var err error
		if s, err = state.Apply(s, change); err != nil {
			t.Fatal(err)
		}
	}
	q := s.Queues.Get("q")
	if p := q.Exchanges[0]; q.Storage.MaxBytes != 9 || p.Group == old.Group || len(p.Replicas) != 1 || p.Replicas[0].Salvages != 1 {
		t.Errorf("the queue is %+v", q)
	}
	if len(s.Tombstones) != 1 || s.Tombstones[0].Member != 2 {
		t.Errorf("the tombstones are %+v", s.Tombstones)
	}
}
