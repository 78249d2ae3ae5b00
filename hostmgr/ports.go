package hostmgr

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"syscall"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

// candidateBlocks yields the first ports of the blocks of plain ports that an assignment may use, best first.
// ZeroMQ sockets reconnect for ever, so a block that served another queue would feed them the wrong messages: the
// queue's own blocks come first, then unused ones, and last those of removed queues, oldest first.
func candidateBlocks(state *cluster.State, a assignment, first, last int) iter.Seq[int] {
	host := a.placement.Host
	return func(yield func(int) bool) {
		offer := func(block int) bool {
			return block < first || block+cluster.BlockSize-1 > last || yield(block)
		}
		if !offer(a.placement.Ports) {
			return
		}
		inUse := map[int]bool{}
		for _, p := range a.queue.Placements() {
			inUse[p.Ports] = inUse[p.Ports] || p.Host == host
		}
		for _, b := range a.queue.Blocks {
			if b.Host == host && b.Monitor == a.isMonitor() && !inUse[b.First] && !offer(b.First) {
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

// usedPorts returns the ports of all blocks that have ever been used on a host. It lists single ports, because
// older blocks may not line up with the current range.
func usedPorts(state *cluster.State, host string) map[int]bool {
	blocks := slices.Clone(state.Hosts[host].FreedBlocks)
	for q := range state.Queues.Where(cluster.HasBlocks) {
		for _, b := range q.Blocks {
			if b.Host == host {
				blocks = append(blocks, b.First)
			}
		}
	}
	used := map[int]bool{}
	for _, block := range blocks {
		for i := range cluster.BlockSize {
			used[block+i] = true
		}
	}
	return used
}

// bindFreeBlock calls bind with blocks of plain ports until one is not in use, and returns the first port of that one.
func (h *Host) bindFreeBlock(state *cluster.State, a assignment, bind func(ports int) error) (int, error) {
	first, last := h.config.FirstPlainPort, h.config.LastPlainPort
	for block := range candidateBlocks(state, a, first, last) {
		err := bind(block)
		if err == nil {
			return block, nil
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			return 0, err
		}
		if block == a.placement.Ports {
			h.config.Logger.Warn("a queue's ports are taken, so it moves to others", "queue", a.queue.Name, "cause", err)
		}
	}
	return 0, fmt.Errorf("no block of %d plain ports is free in %d-%d on %s: widen --plain-ports, or create the queue with --no-plain-ports",
		cluster.BlockSize, first, last, h.name)
}
