package planner

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

func TestHealth(t *testing.T) {
	t.Parallel()
	trouble := func(host int, t cluster.Trouble) func(*world) {
		return func(w *world) {
			r := w.replicas()[host]
			w.report(r.Host, func(o *HostReport) { o.TroubleOf = map[int64]cluster.Trouble{r.Member: t} })
		}
	}
	lose := func(host string) func(*world) { return func(w *world) { w.silence(host) } }
	hangUp := func(host string) func(*world) { return func(w *world) { delete(w.Connected, host) } }
	leaderless := cluster.Trouble{Leaderless: true}
	damaged := cluster.Trouble{Damage: "a hole"}
	for _, c := range []struct {
		faults []func(*world)
		// want is the durable queue's health, its replicas' states, and the transient queue's health.
		want, reason string
	}{
		{nil, "ok [voting voting voting] ok", "takes messages"},
		{[]func(*world){lose("c")}, "degraded [voting voting lost] ok", "the replica on c is lost"},
		{[]func(*world){lose("a"), lose("c")}, "unavailable [lost voting lost] unavailable", "no majority"},
		{[]func(*world){hangUp("a")}, "degraded [unknown voting voting] unknown", "a has not reported"},
		{[]func(*world){hangUp("a"), hangUp("b"), hangUp("c")}, "unknown [unknown unknown unknown] unknown", "not reported"},
		{[]func(*world){trouble(0, leaderless), trouble(1, leaderless), trouble(2, leaderless)}, "unavailable [voting voting voting] ok", "no leader"},
		{[]func(*world){lose("c"), trouble(0, cluster.Trouble{Full: "the disk"})}, "full [voting voting lost] ok", "the disk"},
		{[]func(*world){trouble(1, cluster.Trouble{Fault: "I/O"})}, "degraded [voting damaged voting] ok", "b is damaged (I/O)"},
		{[]func(*world){trouble(0, damaged), trouble(1, damaged), trouble(2, damaged)}, "degraded [repairing repairing repairing] ok", "queue verify d"},
		{
			[]func(*world){func(w *world) { trouble(0, cluster.Trouble{Behind: []uint64{uint64(w.replicas()[2].Member)}})(w) }},
			"degraded [voting voting behind] ok", "c is behind",
		},
		{[]func(*world){func(w *world) { w.NoMajority = true }}, "unknown [unknown unknown unknown] unknown", "majority"},
	} {
		w := newDurableWorld(t, "a", "b", "c")
		for _, r := range w.replicas() {
			w.report(r.Host, func(o *HostReport) {
				o.Applied, o.Replicas = 1, []cluster.ReplicaReport{{Queue: "d", Member: r.Member}}
			})
		}
		w.expectReplicas("a:voting b:voting c:voting", 0)
		for _, fault := range c.faults {
			fault(w)
		}
		durable := w.Describe(w.State.Queues.Get("d"))
		var states []bsonproto.ReplicaState
		for _, r := range durable.Exchanges[0].Replicas {
			states = append(states, r.State)
		}
		got := fmt.Sprintf("%s %v %s", durable.Health, states, w.Describe(w.State.Queues.Get("q")).Health)
		if got != c.want || !strings.Contains(durable.Reason, c.reason) {
			t.Errorf("got %s (%s), want %s (%s)", got, durable.Reason, c.want, c.reason)
		}
	}
}

func TestOnlyALastingChangeOfHealthIsAnEvent(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.report("a", func(o *HostReport) { o.Applied = 1 })
	var history HealthHistory
	var got []string
	for _, lost := range []bool{false, true, false, true, true, true, false, false, false} {
		w.Silent["a"] = lost
		var texts []string
		for _, e := range history.Observe(w.View) {
			texts = append(texts, e.Text)
		}
		got = append(got, strings.Join(texts, ";"))
	}
	want := []string{"", "", "", "", "unavailable: Exchange 1: its host a is down", "", "", "ok: it takes messages", ""}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
