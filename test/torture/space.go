package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	// diskBytes holds a replica of every Exchange at its largest, and the reserve.
	diskBytes   = 256 << 20
	diskReserve = 24 << 20
)

// mountDisk gives the host a file system of its own, which ends with the run's mount namespace.
func (h *host) mountDisk() error {
	if err := os.Mkdir(h.disk, 0o700); err != nil {
		return err
	}
	return command("mount", "-t", "tmpfs", "-o", fmt.Sprint("mode=700,size=", diskBytes), "tmpfs", h.disk)
}

// unmountDisks can first copy each data directory to beside its disk.
func unmountDisks(dir string, keep bool) (err error) {
	for _, disk := range glob(dir, "*"+diskSuffix) {
		if keep {
			err = errors.Join(err, os.CopyFS(disk[:len(disk)-len(diskSuffix)], os.DirFS(filepath.Join(disk, dataDirName))))
		}
		err = errors.Join(err, command("umount", "--lazy", disk), os.Remove(disk))
	}
	return err
}

func (h *host) wipe() error { return os.RemoveAll(h.dataDir) }

// fillDisk is another program. It takes the disk's last byte, and then all that comes free, until
// release is called.
func (h *host) fillDisk(ctx context.Context) (release func() error, _ error) {
	file, err := os.Create(filepath.Join(h.disk, "filler"))
	if err != nil {
		return nil, err
	}
	if err := h.shrinkDisk(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	chunk := make([]byte, 1<<20)
	fill := func() error {
		for range diskBytes/len(chunk) + 1 {
			_, err := file.Write(chunk)
			if errors.Is(err, syscall.ENOSPC) {
				return nil
			}
			if err != nil {
				return err
			}
		}
		return fmt.Errorf("%s takes more than its size", h.disk)
	}
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	err = fill()
	go func() {
		for err == nil && pause(ctx, 20*time.Millisecond) {
			err = fill()
		}
		ended <- err
	}()
	return func() error {
		cancel()
		return errors.Join(<-ended, file.Close(), os.Remove(file.Name()), h.resizeDisk(diskBytes))
	}, nil
}

// shrinkDisk leaves a little more than the reserve, since to write all the rest would take seconds.
func (h *host) shrinkDisk() error {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(h.disk, &disk); err != nil {
		return err
	}
	used := (disk.Blocks - disk.Bfree) * uint64(disk.Bsize)
	return h.resizeDisk(min(used+diskReserve+largestPayload, diskBytes))
}

func (h *host) resizeDisk(bytes uint64) error {
	return command("mount", "--options-mode=ignore", "-o", fmt.Sprint("remount,size=", bytes), h.disk)
}

func whileFull(ctx context.Context, hosts []*host, do func() error) error {
	if len(hosts) == 0 {
		return do()
	}
	release, err := hosts[0].fillDisk(ctx)
	if err != nil {
		return err
	}
	log.Printf("  the disk of %s is full", hosts[0].name)
	return errors.Join(whileFull(ctx, hosts[1:], do), release())
}

// awaitRefusal is for when no Exchange has a majority with room.
func (l *load) awaitRefusal(ctx context.Context) error {
	before := l.givenUp()
	return await(ctx, "a publisher is told that its messages are not stored", func(context.Context) error {
		if l.givenUp() == before {
			return errors.New("none is")
		}
		return nil
	})
}

func (l *load) givenUp() (count int64) {
	for _, w := range l.writers {
		count += w.givenUp.Load()
	}
	return count
}
