package hostmgr

import (
	"fmt"
	"testing"

	"github.com/roq-go/roq/bsonproto"
)

func TestHeartbeatsCarryEachQueuesNewestStatisticsOnce(t *testing.T) {
	t.Parallel()
	s, monitors := newStatus(), make([]component, 2*maxStats+1)
	set := func(i, publishers int) {
		s.setStats(&monitors[i], bsonproto.QueueStats{Name: fmt.Sprint(i), Publishers: publishers})
	}
	for i := range monitors {
		set(i, 1)
	}
	var sent sentVersions
	got := map[string]int{}
	beat := func(want int) {
		t.Helper()
		beat, _ := s.heartbeat(&sent)
		if len(beat.Stats) != want {
			t.Fatalf("a heartbeat has %d statistics, want %d", len(beat.Stats), want)
		}
		for _, stats := range beat.Stats {
			got[stats.Name] = stats.Publishers
		}
	}
	beat(maxStats)
	set(0, 2)
	set(1, 1)
	s.unlist(&monitors[maxStats])
	beat(maxStats)
	beat(1)
	beat(0)
	if len(got) != len(monitors)-1 || got["0"] != 2 {
		t.Errorf("%d queues were reported, the first with %d publishers", len(got), got["0"])
	}
}
