package cluster

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/level"
)

func TestQueuesActLikeAMapThatIsCopiedAtEachChange(t *testing.T) {
	t.Parallel()
	var many Queues // These fill the leaves, so that some are shared.
	for i := range 4000 {
		many = many.With(&Queue{Name: fmt.Sprint("other", i)})
	}
	names, hosts := rapid.StringMatching(`[a-f][0-3]`), rapid.SampledFrom([]string{"A", "B"})
	rapid.Check(t, func(t *rapid.T) {
		base := rapid.SampledFrom([]Queues{{}, many}).Draw(t, "base")
		queues, model := base, map[string]*Queue{}
		for _, name := range rapid.SliceOfN(names, 1, 30).Draw(t, "names") {
			old, before := queues, model[name]
			if rapid.Bool().Draw(t, "removes") {
				queues = queues.Without(name)
				delete(model, name)
			} else {
				model[name] = &Queue{Name: name, Running: true, Monitor: Placement{Host: hosts.Draw(t, "host")}}
				queues = queues.With(model[name])
			}
			want := map[*Queue]*Queue{}
			if before != model[name] {
				want[before] = model[name]
			}
			if old.Get(name) != before || queues.Get(name) != model[name] || !maps.Equal(maps.Collect(queues.ChangesSince(old)), want) {
				t.Fatalf("the change of %s is wrong, or has reached the earlier set", name)
			}
		}
		onA := slices.DeleteFunc(sortQueues(maps.Values(model)), func(q *Queue) bool { return q.Monitor.Host != "A" })
		parts, _ := queues.Summary().On("A")
		if got := sortQueues(queues.Where(PlacedOn("A"))); !slices.Equal(got, onA) || parts.Monitors != len(onA) {
			t.Fatalf("%d queues are found on A and %d counted, want %d", len(got), parts.Monitors, len(onA))
		}
		if got, want := queues.Summary().Queues, base.Summary().Queues+len(model); got != want {
			t.Fatalf("%d queues are counted, want %d", got, want)
		}
	})
}

func TestQueuesAreEncodedAsAMap(t *testing.T) {
	t.Parallel()
	type asMap[Q any] struct{ Queues map[string]Q }
	var s State
	for _, queues := range []map[string]*Queue{{"q": {Name: "q"}}, {}, nil} {
		if err := level.Decode(bsonproto.Marshal(asMap[*Queue]{queues}), &s); err != nil || s.Queues.Summary().Queues != len(queues) {
			t.Errorf("%v is decoded as %v: %v", queues, s.Queues.Sorted(), err)
		}
	}
	newer := asMap[struct{ Name, Novelty string }]{map[string]struct{ Name, Novelty string }{"q": {Name: "q"}}}
	if err := level.Decode(bsonproto.Marshal(newer), &s); err == nil || !strings.Contains(err.Error(), `"novelty" is unknown`) {
		t.Errorf("a queue with an unknown field: %v", err)
	}
	if needed := level.Needed(State{Queues: Queues{}.With(&Queue{Keyed: new(bsonproto.Keyed)})}); needed != 2 {
		t.Errorf("a keyed queue needs level %d", needed)
	}
}
