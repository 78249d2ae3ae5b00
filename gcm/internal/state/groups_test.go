package state

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
)

// groupState has the durable queues a, b and c, and the transient one t.
type groupState struct {
	*cluster.State
	t *testing.T
}

func newGroupState(t *testing.T) *groupState {
	t.Parallel()
	s := &groupState{&cluster.State{Level: level.Current, Queues: cluster.Queues{}.With(&cluster.Queue{Name: "t"})}, t}
	for _, name := range []string{"a", "b", "c"} {
		s.Queues = s.Queues.With(&cluster.Queue{Name: name, Storage: &bsonproto.Storage{}})
	}
	return s
}

// accepts also checks that the change leaves the earlier State as it was.
func (s *groupState) accepts(c Change) {
	s.t.Helper()
	before := fmt.Sprint(s.Queues.Get("a"))
	next, err := Apply(s.State, c)
	if err != nil {
		s.t.Fatal(err)
	}
	if after := fmt.Sprint(s.Queues.Get("a")); after != before {
		s.t.Fatalf("the earlier State has changed from %s to %s", before, after)
	}
	s.State = next
}

func (s *groupState) refuses(c Change, text string) {
	s.t.Helper()
	if _, err := Apply(s.State, c); err == nil || !strings.Contains(err.Error(), text) {
		s.t.Errorf("got %v, want a refusal with %q", err, text)
	}
}

// has compares the first group of the queue a with want, but for its name and ID.
func (s *groupState) has(want bsonproto.Group) {
	s.t.Helper()
	got := s.Queues.Get("a").Groups[0]
	want.Name, want.ID = got.Name, got.ID
	if !reflect.DeepEqual(got, want) {
		s.t.Errorf("got %+v, want %+v", got, want)
	}
}

func createGroup(queue string, g bsonproto.Group) Change {
	g.Name = cmp.Or(g.Name, "g")
	return Change{EditGroup: &EditGroup{Queue: queue, Group: WithDefaults(g)}}
}

func removeGroup(name string) Change {
	return Change{EditGroup: &EditGroup{Queue: "a", Group: bsonproto.Group{Name: name}, Remove: true, Remember: true}}
}

func setGroup(queue string, c bsonproto.GroupChange) Change {
	c.Name = "g"
	return Change{SetGroup: &SetGroup{Queue: queue, Group: c}}
}

func TestAnEntryOfLevel1MeansTheSameAtLevel2(t *testing.T) {
	s := newGroupState(t)
	edit := EditGroup{Queue: "a", Group: bsonproto.Group{Name: "g"}}
	s.accepts(Change{EditGroup: &edit})
	s.accepts(Change{EditGroup: &EditGroup{Queue: "a", Group: edit.Group, Remove: true}})
	s.accepts(Change{EditGroup: &edit})
	s.has(bsonproto.Group{MaxAttempts: 5, AckTimeoutMillis: 30_000})
	if needed := level.Needed(s.Queues); needed != level.First {
		t.Errorf("the queues need level %d", needed)
	}

	s.accepts(createGroup("a", bsonproto.Group{}))
	s.accepts(setGroup("a", bsonproto.GroupChange{AckTimeoutMillis: new(int64(100))}))
	s.has(bsonproto.Group{MaxAttempts: 5, AckTimeoutMillis: 100, Edited: true})
	s.accepts(setGroup("a", bsonproto.GroupChange{MinBackoffMillis: new(int64(1))}))
	s.has(bsonproto.Group{MaxAttempts: 5, AckTimeoutMillis: 100, MinBackoffMillis: 1, MaxBackoffMillis: 60_000, Edited: true})
}

func TestCallsHaveFewerAttemptsOnlyByDefault(t *testing.T) {
	s := newGroupState(t)
	want := bsonproto.Group{MaxAttempts: 20, CallAttempts: 5, MinBackoffMillis: 250, MaxBackoffMillis: 600_000, AckTimeoutMillis: 100, Edited: true}
	s.accepts(createGroup("a", bsonproto.Group{}))
	s.accepts(setGroup("a", bsonproto.GroupChange{AckTimeoutMillis: new(int64(100))}))
	s.has(want)

	want.CallAttempts = 0
	s.accepts(setGroup("a", bsonproto.GroupChange{MaxAttempts: new(20)}))
	s.has(want)
	want.Edited = false
	s.accepts(createGroup("a", bsonproto.Group{Name: "first", MaxAttempts: 20, AckTimeoutMillis: 100}))
	s.has(want)
}

func TestCreateAndSetHaveTheSameLimits(t *testing.T) {
	const week = bsonproto.MaxDelayMillis
	s := newGroupState(t)
	s.accepts(createGroup("a", bsonproto.Group{}))
	for _, test := range []struct {
		group   bsonproto.Group
		refusal string
	}{
		{bsonproto.Group{MaxAttempts: 1, MinBackoffMillis: 1, MaxBackoffMillis: 1, AckTimeoutMillis: 100}, ""},
		{bsonproto.Group{MinBackoffMillis: week, MaxBackoffMillis: week, AckTimeoutMillis: week}, ""},
		{bsonproto.Group{Results: "b", AllResults: true, DeadTo: "b"}, ""},
		{bsonproto.Group{MaxAttempts: -1}, "at least one attempt"},
		{bsonproto.Group{AckTimeoutMillis: 99}, "100 ms to 7 days"},
		{bsonproto.Group{AckTimeoutMillis: week + 1}, "100 ms to 7 days"},
		{bsonproto.Group{MinBackoffMillis: -1}, "1 ms to 7 days"},
		{bsonproto.Group{MaxBackoffMillis: week + 1}, "1 ms to 7 days"},
		{bsonproto.Group{MaxBackoffMillis: 249}, "250ms, is above its longest, 249ms"},
		{bsonproto.Group{AllResults: true}, "only with a results queue"},
		{bsonproto.Group{Results: "t"}, `"t" is transient`},
		{bsonproto.Group{DeadTo: "t"}, `"t" is transient`},
		{bsonproto.Group{DeadTo: "x"}, `"x" does not exist`},
		{bsonproto.Group{DeadTo: "a"}, `"a" is the group's own`},
	} {
		test.group.Name = "new"
		g := WithDefaults(test.group)
		set := setGroup("a", bsonproto.GroupChange{
			MaxAttempts: &g.MaxAttempts, MinBackoffMillis: &g.MinBackoffMillis, MaxBackoffMillis: &g.MaxBackoffMillis,
			AckTimeoutMillis: new(cmp.Or(g.AckTimeoutMillis, 100)), Results: &g.Results, AllResults: &g.AllResults, DeadTo: &g.DeadTo,
		})
		for _, change := range []Change{createGroup("a", test.group), set} {
			if trial := *s; test.refusal == "" {
				trial.accepts(change)
			} else {
				trial.refuses(change, test.refusal)
			}
		}
	}
	s.refuses(setGroup("a", bsonproto.GroupChange{MaxAttempts: new(0)}), "at least one attempt")
	s.refuses(setGroup("a", bsonproto.GroupChange{MinBackoffMillis: new(int64(0)), MaxBackoffMillis: new(int64(0))}), "1 ms to 7 days")
	s.refuses(setGroup("b", bsonproto.GroupChange{}), `has no group "g"`)
	s.refuses(setGroup("t", bsonproto.GroupChange{}), "is transient")
}

func TestDeadJobsCannotGoInACircle(t *testing.T) {
	s := newGroupState(t)
	s.accepts(createGroup("a", bsonproto.Group{DeadTo: "b"}))
	s.accepts(createGroup("a", bsonproto.Group{Name: "direct", DeadTo: "c"}))
	s.refuses(createGroup("b", bsonproto.Group{DeadTo: "a"}), "in a circle")
	s.accepts(createGroup("b", bsonproto.Group{DeadTo: "c"}))
	s.accepts(removeGroup("direct"))
	s.accepts(createGroup("c", bsonproto.Group{}))
	s.refuses(setGroup("c", bsonproto.GroupChange{DeadTo: new("a")}), "they come back to c, by the group g of b")
	s.accepts(setGroup("b", bsonproto.GroupChange{DeadTo: new("")}))
	s.accepts(setGroup("c", bsonproto.GroupChange{DeadTo: new("a")}))
}

func TestAQueueThatAGroupPublishesToCannotBeRemoved(t *testing.T) {
	s := newGroupState(t)
	remove := func(queue string) Change { return Change{RemoveQueue: &RemoveQueue{Queue: queue, UnlessOutput: true}} }
	s.accepts(createGroup("a", bsonproto.Group{Results: "b", AllResults: true, DeadTo: "c"}))
	s.refuses(remove("b"), "roqctl group set a g --results ''")
	s.refuses(remove("c"), "roqctl group set a g --dead-to ''")
	s.accepts(setGroup("a", bsonproto.GroupChange{Results: new(""), DeadTo: new("")}))
	s.accepts(remove("c"))

	s.accepts(setGroup("a", bsonproto.GroupChange{Results: new("b")}))
	s.accepts(Change{RemoveQueue: &RemoveQueue{Queue: "b"}}) // A change of level 1 is not checked.
	s.refuses(setGroup("a", bsonproto.GroupChange{Results: new("b")}), "does not exist")
	s.accepts(setGroup("a", bsonproto.GroupChange{MaxAttempts: new(3)}))
}

func TestTheLastRemovedNamesAreRemembered(t *testing.T) {
	s := newGroupState(t)
	for i := range maxRemovedGroups + 1 {
		s.accepts(createGroup("a", bsonproto.Group{Name: fmt.Sprint(i)}))
		s.accepts(removeGroup(fmt.Sprint(i)))
	}
	s.accepts(createGroup("a", bsonproto.Group{Name: "0"}))
	again := createGroup("a", bsonproto.Group{Name: "1"})
	s.refuses(again, "run 'roqctl group create a 1'")
	s.accepts(createGroup("b", bsonproto.Group{Name: "1"}))

	again.EditGroup.Explicit = true
	s.accepts(again)
	if removed := s.Queues.Get("a").RemovedGroups; len(removed) != maxRemovedGroups-1 || removed[0] != "2" {
		t.Errorf("the removed names are %v", removed)
	}
}
