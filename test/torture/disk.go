package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/test/netns"
)

const (
	// diskBytes holds a replica of every Exchange at its largest, and the reserve.
	diskBytes   = 256 << 20
	diskReserve = 24 << 20

	diskSuffix  = ".disk"
	dataDirName = "data"
)

// mountDisk gives the host a file system of its own, which ends with the run's mount namespace.
func (c *cluster) mountDisk(h *host) {
	c.scope.Must(os.Mkdir(h.disk, 0o700))
	c.scope.Must(netns.Run("mount", "-t", "tmpfs", "-o", fmt.Sprint("mode=700,size=", diskBytes), "tmpfs", h.disk))
}

// unmountDisks removes the disks in dir. With keep, it first copies each data directory into dir.
func unmountDisks(dir string, keep bool) error {
	disks, err := filepath.Glob(filepath.Join(dir, "*"+diskSuffix))
	for _, disk := range disks {
		if keep {
			err = errors.Join(err, os.CopyFS(disk[:len(disk)-len(diskSuffix)], os.DirFS(filepath.Join(disk, dataDirName))))
		}
		err = errors.Join(err, netns.Run("umount", "--lazy", disk), os.Remove(disk))
	}
	return err
}

// FillDisk acts as another program that takes the disk's last byte, and then all that comes free,
// until release is called.
func (h *host) FillDisk(context.Context) (release func() error, _ error) {
	// The disk shrinks to leave little more free than the reserve, since filling all of it would take seconds.
	var disk syscall.Statfs_t
	scope := h.cluster.scope
	scope.Must(syscall.Statfs(h.disk, &disk))
	used := (disk.Blocks - disk.Bfree) * uint64(disk.Bsize)
	scope.Must(h.resizeDisk(min(used+diskReserve+16*unit, diskBytes)))
	file, err := os.Create(filepath.Join(h.disk, "filler"))
	scope.Must(err)

	chunk := make([]byte, 1<<20)
	fill := func() {
		for range diskBytes/len(chunk) + 1 {
			_, err := file.Write(chunk)
			if errors.Is(err, syscall.ENOSPC) {
				return
			}
			scope.Must(err)
		}
		scope.Fatalf("%s takes more than its size", h.disk)
	}
	fill()
	stop := scope.Background(func(ctx context.Context) { clock.Every(ctx, 20*time.Millisecond, fill) })
	return func() error {
		stop()
		return errors.Join(file.Close(), os.Remove(file.Name()), h.resizeDisk(diskBytes))
	}, nil
}

func (h *host) resizeDisk(bytes uint64) error {
	return netns.Run("mount", "--options-mode=ignore", "-o", fmt.Sprint("remount,size=", bytes), h.disk)
}
