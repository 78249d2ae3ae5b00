package cluster

import (
	"reflect"
	"slices"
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
				Cluster: "cluster", Revision: sent.Revision + 1, Hosts: map[string]*Host{},
				Tombstones: rapid.Make[[]Tombstone]().Draw(t, "tombstones"),
			}
			for id, h := range rapid.MapOf(name, host).Draw(t, "hosts") {
				next.Hosts[id] = &h
			}
			next.Queues = sent.Queues.Without(rapid.SliceOfN(name, 0, 2).Draw(t, "removed")...)
			changed := rapid.MapOfN(name, queue, 0, 3).Draw(t, "changed")
			for key, q := range changed {
				q.Name = key
				next.Queues = next.Queues.With(&q)
			}

			var update Update
			if err := bsonproto.Unmarshal(bsonproto.Marshal(Diff(sent, next)), &update); err != nil {
				t.Fatal(err)
			}
			if len(update.Next.Queues.Sorted()) != len(changed) {
				t.Fatalf("%d queues were sent, and %d changed", len(update.Next.Queues.Sorted()), len(changed))
			}
			before := received.Queues.Sorted()
			got := update.Apply(received)
			if !equal(reflect.ValueOf(next), reflect.ValueOf(got)) {
				t.Fatal(cmp.Diff(next, got, cmpopts.EquateEmpty(), cmp.Transformer("Sorted", Queues.Sorted)))
			}
			if !slices.Equal(before, received.Queues.Sorted()) {
				t.Fatal("Apply changed the earlier State")
			}
			sent, received = next, got
		}
	})
}

// equal is [reflect.DeepEqual], except that an empty list equals none. It is many times cheaper than [cmp.Equal].
func equal(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() {
		return a.IsValid() == b.IsValid()
	}
	if queues, ok := reflect.TypeAssert[Queues](a); ok {
		return equal(reflect.ValueOf(queues.Sorted()), reflect.ValueOf(b.Interface().(Queues).Sorted()))
	}
	switch a.Kind() {
	case reflect.Pointer:
		return equal(a.Elem(), b.Elem())
	case reflect.Struct:
		for i := range a.NumField() {
			if !equal(a.Field(i), b.Field(i)) {
				return false
			}
		}
		return true
	case reflect.Slice:
		same := a.Len() == b.Len()
		for i := 0; same && i < a.Len(); i++ {
			same = equal(a.Index(i), b.Index(i))
		}
		return same
	case reflect.Map:
		for key, value := range a.Seq2() {
			if !equal(value, b.MapIndex(key)) {
				return false
			}
		}
		return a.Len() == b.Len()
	default:
		return a.Equal(b)
	}
}
