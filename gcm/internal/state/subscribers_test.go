package state

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

func naming(queue, name string, starts ...bsonproto.End) Change {
	return Change{CreateSubscriber: &CreateSubscriber{Queue: queue, Subscriber: bsonproto.NamedSubscriber{Name: name, ID: 99, Starts: starts}}}
}

func unnaming(queue, name string) Change {
	return Change{RemoveSubscriber: &RemoveSubscriber{Queue: queue, Name: name}}
}

func TestANameKeepsItsStartUntilItIsRemoved(t *testing.T) {
	s := newGroupState(t)
	s.accepts(naming("a", "mail", bsonproto.End{Epoch: 1, Offset: 7}))
	s.accepts(naming("a", "audit"))
	first := s.State
	s.accepts(naming("a", "mail"))
	if all := s.Queues.Get("a").Subscribers; s.State != first || all[0].Name != "audit" || all[1].ID != 1 || all[1].Starts[0].Offset != 7 {
		t.Fatalf("after a second creation, the subscribers are %+v", all)
	}
	s.accepts(unnaming("a", "mail"))
	s.refuses(unnaming("a", "mail"), `has no named subscriber "mail"`)
	s.accepts(naming("a", "mail"))
	if again := s.Queues.Get("a").Subscribers[1]; again.ID != 4 || again.Starts != nil {
		t.Errorf("the name came back as %+v", again)
	}
}

func TestBadSubscribersGetTheirReason(t *testing.T) {
	s := newGroupState(t)
	for _, name := range []string{"", "-x", "a b", strings.Repeat("n", 129)} {
		s.refuses(naming("a", name), "invalid subscriber name")
	}
	s.accepts(naming("b", strings.Repeat("n", 128), make([]bsonproto.End, maxStarts)...))
	s.refuses(naming("b", "n", bsonproto.End{}), "16384 offsets in all")
	s.refuses(naming("t", "n"), "--durable")
	s.refuses(unnaming("t", "n"), "--durable")
	s.refuses(naming("none", "n"), bsonproto.CommentNoQueue)
	stale := naming("a", "n")
	stale.CreateSubscriber.QueueID = "earlier"
	s.refuses(stale, "created anew")

	for i := range bsonproto.MaxNamedSubscribers {
		s.State, _ = Apply(s.State, naming("a", fmt.Sprint("n", i)))
	}
	s.refuses(naming("a", "more"), "has 256 named subscribers")
	s.accepts(naming("a", "n0"))
}

func TestNamesAndPatternsCountTowardTheSize(t *testing.T) {
	s := newGroupState(t)
	patterns := slices.Repeat([]string{strings.Repeat("p", 256)}, 64)
	for _, c := range []Change{
		naming("a", strings.Repeat("n", 128), make([]bsonproto.End, maxStarts)...),
		{EditGroup: &EditGroup{Queue: "a", Group: bsonproto.Group{Name: "g", Patterns: patterns}}},
	} {
		s.accepts(c)
		if actual := len(bsonproto.Marshal(s.State)); actual > s.Size() {
			t.Errorf("the State has %d bytes, estimated as %d", actual, s.Size())
		}
	}
	mebibyte := bsonproto.Value{Value: make([]byte, 1<<20)}
	s.Queues = s.Queues.With(&cluster.Queue{Name: "c", Values: slices.Repeat([]bsonproto.Value{mebibyte}, cluster.MaxSize>>20)})
	if CheckSize(s.State, naming("b", "n")) == nil {
		t.Error("a full State takes another name")
	}
}

func TestAGroupsPatternsAreChecked(t *testing.T) {
	s := newGroupState(t)
	matching := func(patterns ...string) Change {
		return Change{EditGroup: &EditGroup{Queue: "a", Group: bsonproto.Group{Name: "g", Patterns: patterns}}}
	}
	s.refuses(matching("eu.>.paris"), "eu.>.paris")
	s.refuses(matching(slices.Repeat([]string{"eu.*"}, 65)...), "at most 64 patterns")
	s.accepts(matching("eu.*", "us.>"))
	if got := s.Queues.Get("a").Groups[0].Patterns; !slices.Equal(got, []string{"eu.*", "us.>"}) {
		t.Errorf("the group has the patterns %q", got)
	}
}
