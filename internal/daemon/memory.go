package daemon

import (
	"fmt"
	"log/slog"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/metric"
	"github.com/roq-go/roq/internal/units"
)

// memoryPerConnection keeps what idle connections cost to a quarter of --max-memory, or with TLS a half.
const memoryPerConnection = 64 << 10

func (o Options) checkMemory() error {
	if least := memory.Least(o.MaxMessage); o.MaxMemory != 0 && o.MaxMemory < least {
		return blame(fmt.Errorf("--max-memory %s is too small for --max-message %s: each step on a message's way needs room for one; "+
			"give at least %s", units.FormatSize(o.MaxMemory), units.FormatSize(o.MaxMessage), units.FormatSize(wholeMiB(least))),
			"max-memory", "max-message")
	}
	return nil
}

func wholeMiB(size int64) int64 { return (size + 1<<20 - 1) &^ (1<<20 - 1) }

// memoryLimit returns --max-memory, or its default for this machine.
func (o Options) memoryLimit(log *slog.Logger) (int64, error) {
	if o.MaxMemory != 0 {
		return o.MaxMemory, nil
	}
	machine, err := memlimit.FromSystem()
	if err != nil {
		return 0, fmt.Errorf("cannot tell how much memory this machine has (%w): set --max-memory", err)
	}
	cgroup, err := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.Limit(machine))()
	if err != nil {
		return 0, fmt.Errorf("cannot tell how much memory this process may have (%w): set --max-memory", err)
	}
	return defaultMemory(int64(min(machine, cgroup)), o.MaxMessage, log), nil
}

// defaultMemory is half of what is available, unless no message could pass through so little.
func defaultMemory(available, message int64, log *slog.Logger) int64 {
	half, least := wholeMiB(available/2), wholeMiB(memory.Least(message))
	if least > half {
		log.Warn("--max-message needs more than half of the memory that is available; lower it, or provide more memory",
			"max_memory", units.FormatSize(least), "available", units.FormatSize(available))
	}
	return max(half, least)
}

// MemoryLimit returns the bytes that the node's process should stay within.
func (n *Node) MemoryLimit() int64 { return n.server.Memory().Limit() }

func (n *Node) collectMemory(sink metric.Sink) {
	budget := n.server.Memory()
	sink.Gauge("roq_memory_limit_bytes", "The limit of --max-memory.", float64(budget.Limit()))
	sink.Gauge("roq_memory_budget_bytes", "The part of --max-memory that all buffers share.", float64(budget.Shared()))
	for _, u := range budget.Usage() {
		sink.Gauge("roq_memory_used_bytes", "Bytes that buffers hold, by use.", float64(u.Bytes), "use", u.Name)
		sink.Gauge("roq_memory_waiting", "Buffers that wait for memory now, by use.", float64(u.Waiting), "use", u.Name)
		sink.Counter("roq_memory_waits_total", "Buffers that had to wait for memory, by use.", float64(u.Waits), "use", u.Name)
	}
	sink.Counter("roq_memory_evictions_total", "Peers that read nothing, and were disconnected to free memory.", float64(n.server.Counts().Evicted))
}
