package state

import (
	"testing"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

func TestAHostThatCannotBeRemovedSaysWhatHelps(t *testing.T) {
	s := newGroupState(t)
	s.Hosts = map[string]*cluster.Host{"A": {ID: "A", Lost: true}, "B": {ID: "B"}, "C": {ID: "C"}}
	s.Queues.Get("a").Exchanges = []cluster.Placement{{ID: 1, Replicas: []cluster.Replica{{Host: "A", Voter: true}, {Host: "B", Voter: true}, {Host: "C", Voter: true}}}}
	removal := Change{RemoveHost: &RemoveHost{ID: "A"}}
	s.refuses(removal, "drain it first")
	s.Hosts["A"].Draining = true
	s.refuses(removal, "it is being drained")
	s.Hosts["B"].Lost = true
	s.refuses(removal, "Exchange 1 has no majority without it, so a drain cannot help")
}
