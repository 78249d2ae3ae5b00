package hostmgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/units"
)

const (
	queuesDir      = "queues"
	damagedFile    = "damaged"
	definitionFile = "queue.bson"
	// measureEvery is short enough that the reserve outlasts what can be written between two measurements.
	measureEvery = 100 * time.Millisecond
)

// disk is the durable queues' share of the data directory: queues/ID/MEMBER/ for each replica, and queues/ID/queue.bson
// for the queue's last known definition. Only the reconciler uses saved and tombstonesApplied.
type disk struct {
	dir     *datadir.Dir
	reserve int64
	// lastFault and free are the results of the last measurement.
	lastFault atomic.Pointer[error]
	free      atomic.Int64
	// saved holds the definitions, by queue ID. They outlive a GCM that is restored from an old backup.
	saved map[string]*cluster.Queue
	// tombstonesApplied is the revision of the State up to which all tombstones have been applied.
	tombstonesApplied int64
}

func openDisk(dir *datadir.Dir, reserve int64) (*disk, error) {
	d := &disk{dir: dir, reserve: reserve, saved: map[string]*cluster.Queue{}}
	d.lastFault.Store(new(error))
	entries, err := dir.FS().List(filepath.Join(dir.Path(), queuesDir))
	if errors.Is(err, fs.ErrNotExist) {
		return d, nil
	}
	errs := []error{err}
	for id := range entries {
		errs = append(errs, vfs.RemoveTemporaries(dir.FS(), d.queuePath(id), definitionFile))
		q := new(cluster.Queue)
		data, err := vfs.ReadFile(dir.FS(), filepath.Join(d.queuePath(id), definitionFile))
		if err == nil {
			err = bsonproto.Unmarshal(data, q)
		}
		if err == nil {
			d.saved[q.ID] = q
		} else if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return d, errors.Join(errs...)
}

func (d *disk) queuePath(queueID string) string {
	return filepath.Join(d.dir.Path(), queuesDir, queueID)
}

func (d *disk) replicaPath(queueID string, member int64) string {
	return filepath.Join(d.queuePath(queueID), strconv.FormatInt(member, 10))
}

// replace writes a file atomically. On a full disk it uses the spare room.
func (d *disk) replace(path string, content []byte) error {
	return d.dir.Spare().RetryIfFull(func() error { return vfs.Replace(d.dir.FS(), path, content) })
}

// save stores a queue's definition, unless this revision is stored already.
func (d *disk) save(q *cluster.Queue) error {
	if old := d.saved[q.ID]; old != nil && old.Revision == q.Revision {
		return nil
	}
	if err := d.replace(filepath.Join(d.queuePath(q.ID), definitionFile), bsonproto.Marshal(q)); err != nil {
		return err
	}
	d.saved[q.ID] = q
	return nil
}

// orphans returns the saved definitions that state lacks.
func (d *disk) orphans(state *cluster.State) []*cluster.Queue {
	if state.Restored == 0 {
		return nil
	}
	var orphans []*cluster.Queue
	for _, q := range d.saved {
		if state.Lacks(q) {
			orphans = append(orphans, q)
		}
	}
	return orphans
}

// deleteData deletes the replica or the queue that a tombstone names. Nothing else deletes a replica.
func (d *disk) deleteData(t cluster.Tombstone) error {
	if !filepath.IsLocal(t.Queue) || filepath.Base(t.Queue) != t.Queue || t.Queue == "." {
		return fmt.Errorf("a tombstone names the queue %q", t.Queue)
	}
	if t.Member != 0 {
		if err := vfs.RemoveAll(d.dir.FS(), d.replicaPath(t.Queue, t.Member)); err != nil {
			return err
		}
		left, err := d.dir.FS().List(d.queuePath(t.Queue))
		if err != nil && !errors.Is(err, fs.ErrNotExist) || slices.Contains(slices.Collect(maps.Values(left)), vfs.IsDir) {
			return err // Without an error, another replica of the queue is still here.
		}
	}
	delete(d.saved, t.Queue)
	return vfs.RemoveAll(d.dir.FS(), d.queuePath(t.Queue))
}

// markDamaged keeps a replica from ever voting again. It is for damage that opening the replica would not show.
func (d *disk) markDamaged(dir string, damage error) error {
	return d.replace(filepath.Join(dir, damagedFile), []byte(damage.Error()))
}

// checkNotDamaged returns the damage that markDamaged has recorded, if any.
func (d *disk) checkNotDamaged(dir string) error {
	why, err := vfs.ReadFile(d.dir.FS(), filepath.Join(dir, damagedFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return cmp.Or(err, error(&commitlog.DamageError{File: dir, Cause: errors.New(string(why))}))
}

// measure notes whether the disk is down to its reserve, which is kept for trimming and elections.
func (d *disk) measure() {
	var fault error
	_, free, err := d.dir.FS().Usage(d.dir.Path())
	if err != nil {
		fault = fmt.Errorf("cannot measure the disk of %s: %w", d.dir.Path(), err)
		free = math.MaxInt64 // A follower then finds out by writing.
	}
	d.free.Store(free)
	if free < max(d.reserve, 1) {
		fault = fmt.Errorf("the disk of %s is full: under %s is free (--disk-reserve)", d.dir.Path(), units.FormatSize(d.reserve))
	}
	d.lastFault.Store(&fault)
}

// fault says why the disk can take no more messages, or returns nil.
func (d *disk) fault() error { return *d.lastFault.Load() }

// freeSpace has the replicas delete what retention allows, once a second for as long as the disk is full.
func (h *Host) freeSpace(ctx context.Context) {
	for clock.Sleep(ctx, time.Second) == nil {
		if h.disk.fault() == nil {
			continue
		}
		for _, c := range h.replicas() {
			if err := c.exchange.FreeSpace(); err != nil && !errors.Is(err, fs.ErrClosed) {
				h.config.Logger.Error("cannot tell what a replica may delete", "queue", c.queue, "cause", err)
			}
		}
	}
}

// adoptDir gives a replica the directory that it is salvaged or imported from. It can be repeated after a crash.
func (d *disk) adoptDir(from, to string) error {
	if err := d.dir.Spare().RetryIfFull(func() error { return d.dir.FS().Rename(from, to) }); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := vfs.RemoveAll(d.dir.FS(), filepath.Join(to, damagedFile)); err != nil {
		return err
	}
	return d.dir.FS().SyncDir(filepath.Dir(to))
}
