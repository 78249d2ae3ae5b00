package planner

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// world is three hosts and a queue q on the first, driven one decision at a time.
type world struct {
	t *testing.T
	View
}

func newWorld(t *testing.T) *world {
	w := &world{t, View{State: new(cluster.State), Connected: map[string]HostReport{}, Silent: map[string]bool{}}}
	for _, id := range []string{"a", "b", "c"} {
		w.apply(state.Change{RegisterHost: &state.RegisterHost{ID: id, Name: id, Boot: "1"}})
		w.Connected[id] = HostReport{Register: cluster.Register{Boot: "1"}}
	}
	w.apply(state.Change{CreateQueue: &state.CreateQueue{Queue: "q", QueueID: "Q", Host: "a"}})
	w.startAll()
	w.expect("0@a/1 1@a/1")
	return w
}

func (w *world) apply(c state.Change) {
	w.t.Helper()
	next, err := state.Apply(w.State, c)
	if err != nil {
		w.t.Fatal(err)
	}
	w.State = next
}

func (w *world) report(host string, edit func(*HostReport)) {
	report := w.Connected[host]
	edit(&report)
	w.Connected[host] = report
}

func (w *world) startAll() {
	for _, p := range w.State.Queues.Get("q").Placements() {
		w.report(p.Host, func(o *HostReport) {
			o.Starts = append(o.Starts, cluster.Start{Queue: "q", QueueID: "Q", ID: p.ID, Epoch: p.Epoch, Ports: 6000 + 4*p.ID})
		})
	}
}

func (w *world) silence(host string) {
	delete(w.Connected, host)
	w.Silent[host] = true
}

// expect decides once, and checks the events and the placements: ID@host/epoch, with ? until it has
// started and ! while it retires.
func (w *world) expect(placements string, events ...string) {
	w.t.Helper()
	before := len(w.State.Events)
	w.apply(state.Change{Batch: append([]state.Change{}, Decide(w.View, false)...)})
	var got, gotEvents []string
	for _, p := range w.State.Queues.Get("q").Placements() {
		marks := map[bool]string{true: "?"}[!p.Started] + map[bool]string{true: "!"}[p.Retiring]
		got = append(got, fmt.Sprintf("%d@%s/%d%s", p.ID, p.Host, p.Epoch, marks))
	}
	for _, e := range w.State.Events[before:] {
		gotEvents = append(gotEvents, e.Event.Text)
	}
	if strings.Join(got, " ") != placements || !slices.Equal(gotEvents, events) {
		w.t.Fatalf("got %v %q, want [%s] %q", got, gotEvents, placements, events)
	}
}

func TestALostHostsPartsRestartElsewhere(t *testing.T) {
	w := newWorld(t)
	delete(w.Connected, "a")
	w.expect("0@a/1 1@a/1")
	w.silence("a")
	w.expect("0@b/2? 1@c/2?", "lost the host a: silent for 2.5s; it affects the queues q",
		"restarted the Monitor on b: a is lost", "restarted Exchange 1 on c: a is lost")
	if got := w.State.Queues.Get("q").GoneFronts; !slices.Equal(got, []string{"a:6004"}) {
		t.Errorf("gone: %v", got)
	}
	w.Connected["a"], w.Silent["a"] = HostReport{}, false
	w.expect("0@b/2? 1@c/2?", "the host a is back")
}

func TestWithNowhereToGoPartsStay(t *testing.T) {
	w := newWorld(t)
	for _, host := range []string{"a", "b", "c"} {
		w.silence(host)
	}
	w.expect("0@a/1 1@a/1", "lost the host a: silent for 2.5s; it affects the queues q", "lost the host b: silent for 2.5s", "lost the host c: silent for 2.5s")
}

func TestADrainReplacesTheExchangeAndMovesTheMonitorLast(t *testing.T) {
	w := newWorld(t)
	w.report("a", func(o *HostReport) { o.Leaving = true })
	w.expect("0@a/1 1@a/1 2@b/2?", "the host a is shutting down", "added Exchange 2 on b in place of Exchange 1: a is being drained")
	w.expect("0@a/1 1@a/1 2@b/2?")
	w.startAll()
	w.expect("0@a/1 1@a/1! 2@b/2")
	w.report("a", func(o *HostReport) { o.Retired = []cluster.Run{{Queue: "q", QueueID: "Q", Epoch: 1}} })
	w.expect("0@c/2? 2@b/2", "restarted the Monitor on c: a is being drained")
}

func TestAScaleRequestIsGrantedOnce(t *testing.T) {
	w := newWorld(t)
	request := func(retire int) {
		w.report("a", func(o *HostReport) {
			o.ScaleRequests = []cluster.ScaleRequest{{Queue: "q", Revision: w.State.Queues.Get("q").Revision, Retire: retire, Reason: "why"}}
		})
	}
	request(1)
	w.expect("0@a/1 1@a/1") // the last Exchange never retires
	request(0)
	w.expect("0@a/1 1@a/1 2@b/2?", "added Exchange 2 on b: why")
	w.startAll()
	w.expect("0@a/1 1@a/1 2@b/2")
	request(2)
	w.expect("0@a/1 1@a/1 2@b/2!", "retired Exchange 2: why")
	w.silence("b")
	w.expect("0@a/1 1@a/1", "lost the host b: silent for 2.5s; it affects the queues q")
}
