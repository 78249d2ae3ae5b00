package planner

import (
	"fmt"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// newDurableWorld adds a queue d, with replicas on the given hosts.
func newDurableWorld(t *testing.T, hosts ...string) *world {
	w := newWorld(t)
	w.Abandoned = map[string]bool{}
	w.apply(state.Change{CreateQueue: &state.CreateQueue{
		Queue: "d", QueueID: "D", Host: hosts[0], Others: hosts[1:], Storage: &bsonproto.Storage{Replicas: len(hosts), MaxBytes: 1 << 30},
	}})
	return w
}

func (w *world) replicas() []cluster.Replica { return w.State.Queues.Get("d").Exchanges[0].Replicas }

// expectReplicas decides once, and checks the replicas as host:state, and the number of tombstones.
func (w *world) expectReplicas(want string, tombstones int) {
	w.t.Helper()
	w.apply(state.Change{Batch: append([]state.Change{}, Decide(w.View, false)...)})
	var got []string
	for _, r := range w.State.Describe(w.State.Queues.Get("d")).Exchanges[0].Replicas {
		got = append(got, fmt.Sprintf("%s:%s", r.Host, r.State))
	}
	if strings.Join(got, " ") != want || len(w.State.Tombstones) != tombstones {
		w.t.Fatalf("got %v and %v, want [%s] and %d", got, w.State.Tombstones, want, tombstones)
	}
}

// lead has the first replica report these replicas, by index, as its group's voters.
func (w *world) lead(voters ...int) {
	report := cluster.ReplicaReport{Queue: "d", Revision: w.State.Queues.Get("d").Revision, Member: w.replicas()[0].Member}
	for _, i := range voters {
		report.Voters = append(report.Voters, w.replicas()[i].Member)
	}
	w.report(w.replicas()[0].Host, func(o *HostReport) { o.Replicas = []cluster.ReplicaReport{report} })
}

func TestAReplicaIsDeletedOnlyWhenItsGroupHasLetItGo(t *testing.T) {
	w := newDurableWorld(t, "a")
	w.lead(0)
	w.apply(state.Change{SetStorage: &state.SetStorage{Queue: "d", Storage: bsonproto.Storage{Replicas: 2}}})
	w.expectReplicas("a:voting b:joining", 0)
	w.apply(state.Change{SetStorage: &state.SetStorage{Queue: "d", Storage: bsonproto.Storage{Replicas: 1}}})
	w.expectReplicas("a:voting b:leaving", 0)
	w.expectReplicas("a:voting b:leaving", 0) // the report is from before b was added
	w.lead(0, 1)
	w.expectReplicas("a:voting b:leaving", 0)
	w.lead(0)
	w.expectReplicas("a:voting", 1)
}

func TestWithoutAMajorityNoReplicaIsReplaced(t *testing.T) {
	w := newDurableWorld(t, "a", "b")
	w.silence("b")
	w.Abandoned["b"] = true
	w.expectReplicas("a:voting b:voting", 0)
}
