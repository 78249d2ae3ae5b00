package hostmgr

import (
	"iter"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

// candidateBlocks yields the first ports of the blocks that d may take, best first. ZeroMQ sockets
// reconnect for ever, so a block that served another queue would feed them the wrong messages: the
// queue's own blocks come first, then unused ones, and last those of removed queues, oldest first.
func candidateBlocks(state *cluster.State, d duty, first, last int) iter.Seq[int] {
	host := d.placement.Host
	return func(yield func(int) bool) {
		offer := func(block int) bool {
			return block < first || block+cluster.BlockSize-1 > last || yield(block)
		}
		if !offer(d.placement.Ports) {
			return
		}
		spokenFor := map[int]bool{}
		for _, p := range d.queue.Placements() {
			spokenFor[p.Ports] = spokenFor[p.Ports] || p.Host == host
		}
		for _, b := range d.queue.Blocks {
			if b.Host == host && b.Monitor == d.isMonitor() && !spokenFor[b.First] && !offer(b.First) {
				return
			}
		}
		used := usedPorts(state, host)
		for block := first; block <= last; block += cluster.BlockSize {
			if !used[block] && !used[block+cluster.BlockSize-1] && !offer(block) {
				return
			}
		}
		for _, block := range state.Hosts[host].FreedBlocks {
			if !offer(block) {
				return
			}
		}
	}
}

// usedPorts goes port by port, since older blocks may not line up with today's range.
func usedPorts(state *cluster.State, host string) map[int]bool {
	used := map[int]bool{}
	mark := func(block int) {
		for i := range cluster.BlockSize {
			used[block+i] = true
		}
	}
	for _, q := range state.Queues {
		for _, b := range q.Blocks {
			if b.Host == host {
				mark(b.First)
			}
		}
	}
	for _, block := range state.Hosts[host].FreedBlocks {
		mark(block)
	}
	return used
}
