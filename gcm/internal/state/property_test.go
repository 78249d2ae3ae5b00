package state

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

func drawChange(t *rapid.T, s *cluster.State, step int) Change {
	pick := func(label string, from ...string) string { return rapid.SampledFrom(from).Draw(t, label) }
	queue, host := pick("queue", "p", "q", "r"), pick("host", "A", "B", "C")
	var report Report
	if q := s.Queues.Get(queue); q != nil {
		p := rapid.SampledFrom(q.Placements()).Draw(t, "placement")
		ports := 5500 + cluster.BlockSize*rapid.IntRange(0, 3).Draw(t, "block")
		report = Report{Host: p.Host, Start: cluster.Start{Queue: queue, QueueID: q.ID, ID: p.ID, Epoch: p.Epoch, Ports: ports}}
	}
	return rapid.SampledFrom([]Change{
		{Started: &Started{Reports: []Report{report}}},
		{CreateQueue: &CreateQueue{Queue: queue, QueueID: fmt.Sprint(step), Host: host}},
		{RegisterHost: &RegisterHost{ID: host, Name: pick("name", "a", "b", "c"), Boot: pick("boot", "1", "2")}},
		{AddExchange: &AddExchange{Queue: queue, Host: host}},
		{StopQueue: &StopQueue{Queue: queue}},
		{StartQueue: &StartQueue{Queue: queue}},
		{RemoveQueue: &RemoveQueue{Queue: queue}},
		{RollBack: &RollBack{Launch: Launch(pick("launch", "create", "start", "exchange")), Failed: report}},
		{Forget: &Forget{Through: s.Revision - 3}},
	}).Draw(t, "change")
}

func TestInvariantsHoldThroughAnyHistory(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s, everRun := new(cluster.State), map[string]bool{}
		before, present := render(s), runs(t, s)
		for step := range 100 {
			change := drawChange(t, s, step)
			next, err := Apply(s, change)
			if !slices.Equal(before, render(s)) {
				t.Fatal("Apply changed its input")
			}
			var decoded Change
			if err := bsonproto.Unmarshal(bsonproto.Marshal(change), &decoded); err != nil {
				t.Fatal(err)
			}
			if replayed, replayErr := Apply(s, decoded); !reflect.DeepEqual(next, replayed) || !reflect.DeepEqual(err, replayErr) {
				t.Fatal("the same change, after encoding, had another outcome")
			}
			if err != nil {
				continue
			}
			after, running := render(next), runs(t, next)
			if same := slices.Equal(before, after); same != (next == s) || !same && next.Revision != s.Revision+1 {
				t.Fatalf("revision %d follows %d, and the content is the same: %v", next.Revision, s.Revision, same)
			}
			for run := range running {
				if everRun[run] && !present[run] {
					t.Fatalf("%s runs a second time", run)
				}
				everRun[run] = true
			}
			checkOwners(t, next)
			s, before, present = next, after, running
		}
	})
}

func runs(t *rapid.T, s *cluster.State) map[string]bool {
	all := map[string]bool{}
	for q := range s.Queues.All() {
		for _, p := range q.Placements() {
			run := fmt.Sprintf("queue %s, monitor %v, epoch %d", q.ID, p.ID == cluster.MonitorID, p.Epoch)
			if all[run] {
				t.Fatalf("%s is placed twice", run)
			}
			if q.Running {
				all[run] = true
			}
		}
	}
	return all
}

func checkOwners(t *rapid.T, s *cluster.State) {
	owners := map[blockKey]string{}
	own := func(key blockKey, owner string) {
		if owners[key] != "" || s.Hosts[key.host] == nil {
			t.Fatalf("%v belongs to %q and %q in %q", key, owners[key], owner, render(s))
		}
		owners[key] = owner
	}
	for id, h := range s.Hosts {
		if HostNamed(s, h.Name) != h || h.ID != id {
			t.Fatalf("hosts are mixed up in %q", render(s))
		}
		for _, first := range h.FreedBlocks {
			own(blockKey{id, first}, "the freed ones")
		}
	}
	for q := range s.Queues.All() {
		name := q.Name
		for _, b := range q.Blocks {
			own(blockKey{b.Host, b.First}, name)
		}
		for _, p := range q.Placements() {
			if s.Hosts[p.Host] == nil || p.Ports != 0 && owners[blockKey{p.Host, p.Ports}] != name {
				t.Fatalf("%s has lost the host or the block of %+v", name, p)
			}
		}
	}
}

func TestExchangesAreBounded(t *testing.T) {
	t.Parallel()
	s, _ := run(new(cluster.State), Change{RegisterHost: &RegisterHost{ID: "A", Name: "a"}})
	s, _ = run(s, Change{CreateQueue: &CreateQueue{Queue: "q", Host: "A"}})
	add := Change{AddExchange: &AddExchange{Queue: "q", Host: "A"}}
	s, _ = run(s, Change{Batch: slices.Repeat([]Change{add}, 255)})
	s, last := run(s, add)
	if n := len(s.Queues.Get("q").Exchanges); n != 256 || !strings.Contains(last, "the most that a queue may have") {
		t.Fatalf("%d Exchanges, and then %.100s", n, last)
	}
}
