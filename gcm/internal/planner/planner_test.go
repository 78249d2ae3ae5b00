package planner

import (
	"reflect"
	"strings"
	"testing"

	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// fourHosts has a queue on A, B loaded, C idle and D absent.
func fourHosts() View {
	v := View{
		State: &cluster.State{Hosts: map[string]*cluster.Host{}, Queues: cluster.Queues{}.With(&cluster.Queue{
			ID: "Q", Name: "q", Running: true,
			Monitor: cluster.Placement{Host: "A", Epoch: 1}, Exchanges: []cluster.Placement{{ID: 1, Host: "A", Epoch: 1}},
		})},
		Connected: map[string]HostReport{"A": {}, "B": {Heartbeat: cluster.Heartbeat{Load: cluster.Load{CPUPercent: 60}}}, "C": {Heartbeat: cluster.Heartbeat{Load: cluster.Load{CPUPercent: 20}}}},
	}
	for id, name := range map[string]string{"A": "10.0.0.1", "B": "10.0.0.2:6100", "C": "10.0.0.3:6100", "D": "10.0.0.3:7100"} {
		v.State.Hosts[id] = &cluster.Host{ID: id, Name: name}
	}
	return v
}

func TestPlace(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ wanted, siblings, want string }{
		{"", "", "C"}, {"", "C", "A"}, {"", "A C C", "B"}, {"", "A B C", "C"},
		{"10.0.0.1", "", "A"}, {"10.0.0.1:5100", "", "A"}, {"10.0.0.2", "", "B"}, {"10.0.0.3:6100", "", "C"},
		{"10.0.0.3", "", "several hosts run on 10.0.0.3: name one of 10.0.0.3:6100, 10.0.0.3:7100"},
		{"10.0.0.3:7100", "", "the host 10.0.0.3:7100 is not connected to the GCM: is roqd running there?"},
		{"10.0.0.2:5100", "", `unknown host "10.0.0.2:5100": the hosts are 10.0.0.1, 10.0.0.2:6100, 10.0.0.3:6100, 10.0.0.3:7100`},
	} {
		var siblings []cluster.Placement
		for host := range strings.FieldsSeq(c.siblings) {
			siblings = append(siblings, cluster.Placement{Host: host})
		}
		got, err := fourHosts().Place(c.wanted, siblings)
		if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("Place(%q, %q) = %s, want %s", c.wanted, c.siblings, got, c.want)
		}
	}
}

func TestStartsShareOneChange(t *testing.T) {
	t.Parallel()
	v := fourHosts()
	monitor, exchange := cluster.Start{Queue: "q", QueueID: "Q", Epoch: 1}, cluster.Start{Queue: "q", QueueID: "Q", ID: 1, Epoch: 1}
	v.Connected["A"] = HostReport{Heartbeat: cluster.Heartbeat{Starts: []cluster.Start{monitor, {Queue: "gone"}, exchange}}}
	want := []state.Change{{Started: &state.Started{Reports: []state.Report{{Host: "A", Start: monitor}, {Host: "A", Start: exchange}}}}}
	if got := Decide(v, false); !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v", got)
	}
}

func TestTombstonesWaitForEveryHostAndABatch(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		slowest int64
		sweep   bool
		want    int64
	}{{0, true, 0}, {63, false, 0}, {63, true, 63}, {64, false, 64}, {500, false, 100}} {
		v := fourHosts()
		v.Connected = map[string]HostReport{"A": {Heartbeat: cluster.Heartbeat{Applied: 500}}, "B": {Heartbeat: cluster.Heartbeat{Applied: 500}}, "C": {Heartbeat: cluster.Heartbeat{Applied: 500}}}
		if c.slowest > 0 {
			v.Connected["D"] = HostReport{Heartbeat: cluster.Heartbeat{Applied: c.slowest}}
		}
		for revision := range int64(100) {
			v.State.Tombstones = append(v.State.Tombstones, cluster.Tombstone{Revision: revision + 1})
		}
		var got int64
		for _, change := range Decide(v, c.sweep) {
			got = change.Forget.Through
		}
		if got != c.want {
			t.Errorf("%+v: forgets through %d", c, got)
		}
	}
}

func TestAFullDiskNeedsADecisionAndABusierHostDoesNot(t *testing.T) {
	t.Parallel()
	before := HostReport{Heartbeat: cluster.Heartbeat{Applied: 7}}
	if (HostReport{Heartbeat: cluster.Heartbeat{Applied: 7, Load: cluster.Load{CPUPercent: 90}}}).NeedsDecision(before) {
		t.Error("a change of load wakes the controller")
	}
	for _, o := range []HostReport{{Heartbeat: cluster.Heartbeat{Applied: 8}}, {Heartbeat: cluster.Heartbeat{Applied: 7, Load: cluster.Load{DiskFull: true}}}, {Heartbeat: cluster.Heartbeat{Applied: 7, ScaleRequests: []cluster.ScaleRequest{{}}}}} {
		if !o.NeedsDecision(before) {
			t.Errorf("%+v needs no decision", o)
		}
	}
}
