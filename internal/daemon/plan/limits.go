package plan

import (
	"fmt"
	"log/slog"
	"math"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/units"
)

// memoryPerConnection keeps what idle connections cost to a quarter of --max-memory, or with TLS a half.
const memoryPerConnection = 64 << 10

// Limits returns the limits of the node's server, lowered to what the machine allows.
func (p Plan) Limits(logger *slog.Logger) (server.Limits, error) {
	o := p.Options
	var descriptors syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors); err != nil {
		return server.Limits{}, fmt.Errorf("cannot read the descriptor limit: %w", err)
	}
	connections := min(o.MaxConnections, connectionsWithin(descriptors.Cur))
	// The default only follows the machine, and the "ready" line shows what it came to.
	if connections < o.MaxConnections && o.MaxConnections != settings.Defaults().MaxConnections {
		logger.Warn("lowered --max-connections to fit the descriptor limit; raise that with ulimit -n",
			"connections", connections, "descriptors", descriptors.Cur)
	}
	maxMemory, err := memoryLimit(o, logger)
	if err != nil {
		return server.Limits{}, err
	}
	affordable := int(min(maxMemory/memoryPerConnection, math.MaxInt32))
	if affordable < connections && o.MaxConnections != settings.Defaults().MaxConnections {
		logger.Warn("lowered --max-connections to fit --max-memory", "connections", affordable)
	}
	return server.Limits{
		Memory:         maxMemory,
		Connections:    min(connections, affordable),
		Message:        int(o.MaxMessage),
		Request:        int(o.MaxRequest),
		PendingPerPeer: o.MaxPending,
		PendingTotal:   o.MaxPendingTotal,
	}, nil
}

// connectionsWithin returns a soft limit whose hard limit (see [server.Limits]) still leaves
// descriptors for listeners, files and outgoing connections.
func connectionsWithin(descriptors uint64) int {
	all := int(min(descriptors, 1<<27))
	hard := all - min(all/4, 4096)
	return max(1, min(hard-64, hard*8/9))
}

// memoryLimit returns --max-memory, or its default for this machine.
func memoryLimit(o settings.Options, logger *slog.Logger) (int64, error) {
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
	return defaultMemory(int64(min(machine, cgroup)), o.MaxMessage, logger), nil
}

// defaultMemory is half of what is available, unless no message could pass through so little.
func defaultMemory(available, message int64, logger *slog.Logger) int64 {
	half, least := units.CeilMiB(available/2), units.CeilMiB(memory.Least(message))
	if least > half {
		logger.Warn("--max-message needs more than half of the memory that is available; lower it, or provide more memory",
			"max_memory", units.FormatSize(least), "available", units.FormatSize(available))
	}
	return max(half, least)
}
