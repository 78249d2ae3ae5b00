package hostmgr

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"runtime"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/load"
	"github.com/shirou/gopsutil/v4/mem"
	"github.com/shirou/gopsutil/v4/process"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

// loadMeter measures how busy the host is. Where its cgroup has a limit, that is the use of the
// cgroup against that limit, and else the use of the machine. A figure that cannot be read stays 0.
type loadMeter struct {
	logger *slog.Logger
	self   process.Process
	// root and memoryLimit give the cgroup's limits, which may change while the host runs.
	root        fs.FS
	memoryLimit memlimit.Provider
	began       time.Time
	last        cpuReading
	warned      bool
}

// cpuReading is in seconds of processor time. Quota is 0 in a reading of the machine.
type cpuReading struct{ busy, total, quota float64 }

func newLoadMeter(logger *slog.Logger) *loadMeter {
	return &loadMeter{
		logger: logger, self: process.Process{Pid: int32(os.Getpid())}, root: os.DirFS("/"), memoryLimit: memlimit.FromCgroup, began: time.Now(),
	}
}

func (m *loadMeter) read(ctx context.Context, now time.Time) (l cluster.Load) {
	var cpuErr, memErr error
	l.CPUPercent, cpuErr = m.cpuPercent(ctx, now)
	l.RAMPercent, memErr = m.ramPercent(ctx)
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
		m.logger.Warn("cannot measure all of this host's load", "cause", err)
	}
	return l
}

// cpuPercent returns how busy the processors have been since the last reading.
func (m *loadMeter) cpuPercent(ctx context.Context, now time.Time) (float64, error) {
	quota := cpuQuota(m.root)
	var reading cpuReading
	var err error
	if quota < float64(runtime.NumCPU()) {
		reading = cpuReading{quota: quota, total: quota * now.Sub(m.began).Seconds()}
		reading.busy, err = cgroupCPUTime(ctx)
	} else {
		reading, err = machineCPU(ctx)
	}
	if err != nil {
		return 0, err
	}
	last := m.last
	m.last = reading
	if reading.quota != last.quota || reading.total <= last.total {
		return 0, nil
	}
	return min(max(100*(reading.busy-last.busy)/(reading.total-last.total), 0), 100), nil
}

func machineCPU(ctx context.Context) (cpuReading, error) {
	times, err := cpu.TimesWithContext(ctx, false)
	if len(times) == 0 {
		return cpuReading{}, err
	}
	t := times[0]
	busy := t.User + t.Nice + t.System + t.Irq + t.Softirq + t.Steal
	return cpuReading{busy: busy, total: busy + t.Idle + t.Iowait}, err
}

func (m *loadMeter) ramPercent(ctx context.Context) (float64, error) {
	machine, err := mem.VirtualMemoryWithContext(ctx)
	if err != nil {
		return 0, err
	}
	limit, err := memlimit.ApplyFallback(m.memoryLimit, memlimit.Limit(machine.Total))()
	if err != nil || limit >= machine.Total {
		return machine.UsedPercent, err
	}
	used, err := cgroupMemory(ctx)
	return min(100*used/float64(limit), 100), err
}
