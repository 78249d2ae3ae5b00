package hostmgr

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/load"
	"github.com/shirou/gopsutil/v4/mem"
	"github.com/shirou/gopsutil/v4/process"

	"github.com/roq-go/roq/internal/cluster"
	"github.com/roq-go/roq/internal/wake"
)

// loadMeter measures how busy the machine is. A figure that cannot be read stays 0.
type loadMeter struct {
	log         *slog.Logger
	self        process.Process
	busy, total float64 // CPU seconds at the last reading
	warned      bool
}

func newLoadMeter(log *slog.Logger) *loadMeter {
	return &loadMeter{log: log, self: process.Process{Pid: int32(os.Getpid())}}
}

func (m *loadMeter) run(ctx context.Context, take func(cluster.Load)) {
	for {
		select {
		case <-time.After(wake.OnBeat(0)):
			take(m.read(ctx))
		case <-ctx.Done():
			return
		}
	}
}

func (m *loadMeter) read(ctx context.Context) (l cluster.Load) {
	times, cpuErr := cpu.TimesWithContext(ctx, false)
	if len(times) > 0 {
		t := times[0]
		busy := t.User + t.Nice + t.System + t.Irq + t.Softirq + t.Steal
		total := busy + t.Idle + t.Iowait
		if total > m.total {
			l.CPUPercent = min(max(100*(busy-m.busy)/(total-m.total), 0), 100)
		}
		m.busy, m.total = busy, total
	}
	memory, memErr := mem.VirtualMemoryWithContext(ctx)
	if memErr == nil {
		l.RAMPercent = memory.UsedPercent
	}
	average, loadErr := load.AvgWithContext(ctx)
	if loadErr == nil {
		l.LoadAverage = average.Load1
	}
	own, ownErr := m.self.MemoryInfoWithContext(ctx)
	if ownErr == nil {
		l.ProcessMiB = float64(own.RSS) / (1 << 20)
	}
	if err := errors.Join(cpuErr, memErr, loadErr, ownErr); err != nil && !m.warned {
		m.warned = true
		m.log.Warn("cannot measure all of this host's load", "cause", err)
	}
	return l
}
