package hostmgr

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/docker"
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
	reading, err := m.readCPU(ctx, now)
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

func (m *loadMeter) readCPU(ctx context.Context, now time.Time) (cpuReading, error) {
	if quota := cpuQuota(m.root); quota < float64(runtime.NumCPU()) {
		cgroup, err := docker.CgroupCPUOwnWithContext(ctx)
		if err != nil {
			return cpuReading{}, err
		}
		return cpuReading{busy: cgroup.Usage, total: quota * now.Sub(m.began).Seconds(), quota: quota}, nil
	}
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
	cgroup, err := docker.CgroupMemOwnWithContext(ctx)
	if err != nil {
		return 0, err
	}
	// Cached files are left out, since a log fills all that is free with them, and the kernel takes them back at need.
	used := max(float64(cgroup.MemUsageInBytes)-float64(cgroup.TotalActiveFile+cgroup.TotalInactiveFile), 0)
	return min(100*used/float64(limit), 100), nil
}

// cpuQuota returns how many processors the process's cgroup may keep busy, which is the least that it
// or a parent allows. Without a quota that is infinite. Go's runtime knows it too, but only in whole
// processors, and never below two.
func cpuQuota(root fs.FS) float64 {
	read := func(name string) string {
		text, _ := fs.ReadFile(root, name) // A file that is not there sets no limit.
		return string(text)
	}
	least := math.Inf(1)
	for line := range strings.Lines(read("proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && !slices.Contains(strings.Split(fields[1], ","), "cpu") {
			continue
		}
		for cgroup, last := path.Clean("/"+fields[2]), false; !last; cgroup, last = path.Dir(cgroup), cgroup == "/" {
			limit := read(path.Join("sys/fs/cgroup", cgroup, "cpu.max"))
			if fields[1] != "" { // This is version 1.
				dir := path.Join("sys/fs/cgroup/cpu", cgroup)
				limit = read(dir+"/cpu.cfs_quota_us") + " " + read(dir+"/cpu.cfs_period_us")
			}
			var quota, period float64
			if _, err := fmt.Sscan(limit, &quota, &period); err == nil && quota > 0 && period > 0 {
				least = min(least, quota/period)
			}
		}
	}
	return least
}
