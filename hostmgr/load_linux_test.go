package hostmgr

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/shirou/gopsutil/v4/common"
)

// fakeMachine is a /proc and a /sys, of a machine that has 64 GiB and is nearly idle.
type fakeMachine struct {
	t    *testing.T
	root string
}

func (m fakeMachine) write(files map[string]string) {
	m.t.Helper()
	for name, text := range files {
		name = filepath.Join(m.root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)); err != nil {
			m.t.Fatal(err)
		}
	}
}

func TestLoadIsThatOfTheCgroup(t *testing.T) {
	t.Parallel()
	const gib = 1 << 30
	version2 := func(limit string) func(int) map[string]string {
		return func(second int) map[string]string {
			return map[string]string{
				"proc/self/cgroup":                      "0::/pod/roqd\n",
				"sys/fs/cgroup/cgroup.controllers":      "cpu memory\n",
				"sys/fs/cgroup/pod/cpu.max":             limit + " 100000\n",
				"sys/fs/cgroup/pod/roqd/cpu.max":        "max 100000\n",
				"sys/fs/cgroup/pod/roqd/cpu.stat":       fmt.Sprintf("usage_usec %d\n", second*400_000),
				"sys/fs/cgroup/pod/roqd/memory.current": fmt.Sprintln(2 * gib),
				"sys/fs/cgroup/pod/roqd/memory.stat":    fmt.Sprintf("active_file %d\ninactive_file %d\n", gib/4, gib/4),
			}
		}
	}
	version1 := func(second int) map[string]string { // A container sees its own group at the root.
		return map[string]string{
			"proc/self/cgroup":                           "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n",
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us":         "50000\n",
			"sys/fs/cgroup/cpu/cpu.cfs_period_us":        "100000\n",
			"sys/fs/cgroup/cpuacct/cpuacct.stat":         "user 0\n",
			"sys/fs/cgroup/cpuacct/cpuacct.usage":        fmt.Sprintln(second * 400_000_000),
			"sys/fs/cgroup/memory/memory.usage_in_bytes": fmt.Sprintln(2 * gib),
			"sys/fs/cgroup/memory/memory.stat":           fmt.Sprintf("total_inactive_file %d\n", gib/2),
		}
	}
	noLimit := func() (uint64, error) { return 0, memlimit.ErrNoLimit }
	for name, c := range map[string]struct {
		files    func(second int) map[string]string
		memory   memlimit.Provider
		cpu, ram float64
	}{
		"version 2": {version2("50000"), memlimit.Limit(2 * gib), 80, 75},
		"version 1": {version1, memlimit.Limit(2 * gib), 80, 75},
		"no limits": {version2("max"), noLimit, 5, 12.5},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			machine := fakeMachine{t, t.TempDir()}
			ctx := context.WithValue(t.Context(), common.EnvKey, common.EnvMap{
				common.HostProcEnvKey: filepath.Join(machine.root, "proc"), common.HostSysEnvKey: filepath.Join(machine.root, "sys"),
			})
			meter := newLoadMeter(slog.New(slog.DiscardHandler))
			meter.root, meter.memoryLimit = os.DirFS(machine.root), c.memory
			var cpu, ram float64
			for second := 1; second <= 2; second++ {
				machine.write(c.files(second))
				machine.write(map[string]string{
					"proc/stat":    fmt.Sprintf("cpu  %d 0 0 %d 0 0 0 0 0 0\n", second*50, second*950),
					"proc/meminfo": fmt.Sprintf("MemTotal: %d kB\nMemFree: %[2]d kB\nMemAvailable: %[2]d kB\n", 64<<20, 56<<20),
				})
				load := meter.read(ctx, meter.began.Add(time.Duration(second)*time.Second))
				cpu, ram = load.CPUPercent, load.RAMPercent
			}
			if math.Abs(cpu-c.cpu) > 0.01 || math.Abs(ram-c.ram) > 0.01 {
				t.Errorf("it read %.2f%% of the CPU and %.2f%% of the memory, want %v%% and %v%%", cpu, ram, c.cpu, c.ram)
			}
		})
	}
}
