package planner

import (
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

func TestAQueueThatCannotGrowIsReportedOnceInEachEpisode(t *testing.T) {
	t.Parallel()
	var history BlockedHistory
	for _, step := range []struct {
		second      int
		state, want string
	}{
		{1, "asks", ""}, {2, "asks", ""},
		{3, "asks drained", ""},
		{4, "asks drained", "needs another Exchange (busy), and cannot have one: no other host takes work"},
		{5, "drained", ""}, {6, "asks drained", ""},
		{600, "asks drained", ""},
		{601, "asks crowded", ""},
		{602, "asks crowded", "has 256 Exchanges, the most"},
		{603, "crowded", ""}, {660, "asks crowded", ""}, {661, "asks crowded", ""},
		{662, "crowded", ""}, {730, "asks crowded", ""},
		{731, "asks crowded alone", ""},
		{732, "asks crowded", "has 256 Exchanges, the most"},
	} {
		v, is := fourHosts(), func(word string) bool { return strings.Contains(step.state, word) }
		v.NoMajority = is("alone")
		if is("asks") {
			v.Connected["A"] = HostReport{Heartbeat: cluster.Heartbeat{ScaleRequests: []cluster.ScaleRequest{{Queue: "q", Reason: "busy"}}}}
		}
		if is("crowded") {
			v.State.Queues.Get("q").Exchanges = make([]cluster.Placement, bsonproto.MaxExchanges)
		}
		for _, h := range v.State.Hosts {
			h.Draining = is("drained")
		}
		events := history.Observe(v, time.Unix(int64(step.second), 0))
		if len(events) != min(1, len(step.want)) || len(events) == 1 && !strings.Contains(events[0].Text, step.want) {
			t.Errorf("second %d: got %+v, want %q", step.second, events, step.want)
		}
	}
}
