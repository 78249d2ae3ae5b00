package hostmgr

import (
	"context"
	"fmt"
	"io/fs"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/shirou/gopsutil/v4/docker"
)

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

// cgroupCPUTime returns the seconds of processor time that the process's cgroup has used.
func cgroupCPUTime(ctx context.Context) (float64, error) {
	stat, err := docker.CgroupCPUOwnWithContext(ctx)
	if err != nil {
		return 0, err
	}
	return stat.Usage, nil
}

// cgroupMemory returns the bytes that the process's cgroup uses. Cached files are left out, since a
// log fills all that is free with them, and the kernel takes them back at need.
func cgroupMemory(ctx context.Context) (float64, error) {
	stat, err := docker.CgroupMemOwnWithContext(ctx)
	if err != nil {
		return 0, err
	}
	return max(float64(stat.MemUsageInBytes)-float64(stat.TotalActiveFile+stat.TotalInactiveFile), 0), nil
}
