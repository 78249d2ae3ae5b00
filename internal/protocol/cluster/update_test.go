package cluster

import (
	"maps"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/roq-go/roq/bsonproto"
)

func TestDiffThenApplyGivesTheLaterState(t *testing.T) {
	t.Parallel()
	name := rapid.SampledFrom([]string{"a", "A", "b.c", "0", "d-e_f"})
	queue, host := rapid.Make[Queue](), rapid.Make[Host]()
	rapid.Check(t, func(t *rapid.T) {
		sent, received := new(State), new(State)
		for range rapid.IntRange(1, 5).Draw(t, "updates") {
			next := &State{
				Cluster: "cluster", Revision: sent.Revision + 1, Hosts: map[string]*Host{}, Queues: map[string]*Queue{},
				Tombstones: rapid.Make[[]Tombstone]().Draw(t, "tombstones"),
			}
			for id, h := range rapid.MapOf(name, host).Draw(t, "hosts") {
				next.Hosts[id] = &h
			}
			maps.Copy(next.Queues, sent.Queues)
			for _, removed := range rapid.SliceOfN(name, 0, 2).Draw(t, "removed") {
				delete(next.Queues, removed)
			}
			changed := rapid.MapOfN(name, queue, 0, 3).Draw(t, "changed")
			for key, q := range changed {
				next.Queues[key] = &q
			}

			var update Update
			if err := bsonproto.Unmarshal(bsonproto.Marshal(Diff(sent, next)), &update); err != nil {
				t.Fatal(err)
			}
			if len(update.Next.Queues) != len(changed) {
				t.Fatalf("%d queues were sent, and %d changed", len(update.Next.Queues), len(changed))
			}
			before := maps.Clone(received.Queues)
			got := update.Apply(received)
			if !equal(next, got) {
				t.Fatal(cmp.Diff(next, got, cmpopts.EquateEmpty()))
			}
			if !maps.Equal(before, received.Queues) {
				t.Fatal("Apply changed the earlier State")
			}
			sent, received = next, got
		}
	})
}

// equal compares two States, in which an empty list may stand for none. Most are identical, which is far cheaper to see.
func equal(a, b *State) bool {
	return reflect.DeepEqual(a, b) || cmp.Equal(a, b, cmpopts.EquateEmpty())
}
