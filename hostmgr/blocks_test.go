package hostmgr

import (
	"slices"
	"testing"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

func TestCandidateBlocksOrder(t *testing.T) {
	t.Parallel()
	queue := &cluster.Queue{
		Monitor:   cluster.Placement{Host: "A"},
		Exchanges: []cluster.Placement{{ID: 1, Host: "A", Ports: 104}, {ID: 3, Host: "A"}},
		Blocks: []cluster.Block{
			{Host: "A", First: 100, Monitor: true}, {Host: "A", First: 104}, {Host: "A", First: 128}, {Host: "B", First: 112},
		},
	}
	other := &cluster.Queue{Name: "other", Blocks: []cluster.Block{{Host: "A", First: 116}}}
	state := &cluster.State{
		Hosts:  map[string]*cluster.Host{"A": {FreedBlocks: []int{124, 108}}},
		Queues: cluster.Queues{}.With(queue, other),
	}
	for name, c := range map[string]struct {
		placement   cluster.Placement
		first, last int
		want        []int
	}{
		"current, own, unused, freed":    {queue.Exchanges[0], 100, 131, []int{104, 128, 112, 120, 124, 108}},
		"not a sibling's":                {queue.Exchanges[1], 100, 131, []int{128, 112, 120, 124, 108}},
		"a Monitor keeps to its kind":    {queue.Monitor, 100, 131, []int{100, 112, 120, 124, 108}},
		"only whole blocks in the range": {queue.Exchanges[0], 108, 126, []int{112, 120, 108}},
		"no overlap in a shifted range":  {queue.Exchanges[1], 110, 137, []int{128, 134, 124}},
		"none":                           {queue.Exchanges[1], 116, 119, nil},
	} {
		blocks := candidateBlocks(state, assignment{queue: queue, placement: c.placement}, c.first, c.last)
		if got := slices.Collect(blocks); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
